package policy_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

func newLimitPolicy(limit int) string {
	return fmt.Sprintf("chains:\n  api:\n    - window: {name: ip, key: ip, limit: %d, per: 1h}\nroutes:\n  - {match: /, chain: api}\n", limit)
}

func TestConcurrentReloadsKeepRequestsAndCounters(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		const limit, reloadCount, workerCount = 1_000_000, 1000, 4
		p := parsePolicyOn(t, weirtest.NewEngineOn(t, b), newLimitPolicy(limit))
		var served atomic.Int64
		app := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) })
		work := make(chan http.Handler, workerCount)
		var wg sync.WaitGroup
		for range workerCount {
			wg.Go(func() {
				for h := range work {
					sendRequest(h, "/")
				}
			})
		}
		handlers := []http.Handler{newPolicyHandler(t, p, app), mountChain(t, p, "api", app)}
		for i := range reloadCount {
			for j := range workerCount {
				work <- handlers[j%2]
			}
			if err := p.Update([]byte(newLimitPolicy(limit + reloadCount - 1 - i))); err != nil {
				t.Error(err)
			}
			if i%10 == 0 && p.Update([]byte(newLimitPolicy(-1))) == nil {
				t.Error("an invalid policy was loaded")
			}
		}
		close(work)
		wg.Wait()
		remaining := sendRequest(handlers[0], "/").Header().Get("X-RateLimit-Remaining")
		if sent := int64(reloadCount*workerCount + 1); served.Load() != sent || remaining != fmt.Sprint(limit-sent) {
			t.Errorf("of %d requests %d were served, and %s of %d remain", sent, served.Load(), remaining, limit)
		}
	})
}

func TestBanSurvivesChainRename(t *testing.T) {
	const text = "chains: {%s: [{ban: {name: abuse, key: ip, strikes: 1}}]}\nroutes: [{match: /, chain: %[1]s}]"
	p := parsePolicy(t, fmt.Sprintf(text, "old"))
	h := newPolicyHandler(t, p, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { decision.Strike(r, "test") }))
	sendRequest(h, "/").AssertAdmitted(t)
	requireNoError(t, p.Update(fmt.Appendf(nil, text, "new")))
	sendRequest(h, "/").AssertStatus(t, 429, "banned")
}

func TestFailedReloadChangesNothing(t *testing.T) {
	const validPolicy = `routes: [{match: /, chain: api}]
chains:
  signed: [{device_cookie: {name: d}}, {window: {name: w, key: device, limit: 1, per: 1h}}]
  api:
    - window:
        name: ip
        key: ip
        per: 1h
        limit: 120
`
	log := &weirtest.Log{}
	engine := weirtest.NewEngine(t, middleware.Config{Logger: log.Logger()})
	var reported error
	p, err := policy.Parse(engine, []byte(validPolicy), policy.Config{OnReload: func(err error) { reported = err }})
	requireNoError(t, err)
	h, chains := newPolicyHandler(t, p, weirtest.OK), engine.Chains()
	mountChain(t, p, "signed", weirtest.OK)
	for text, expected := range map[string]string{
		"":                                       "empty",
		"# nothing\n":                            "empty",
		validPolicy[:20]:                         "not valid YAML",
		validPolicy[:len(validPolicy)-2]:         "appears truncated",
		strings.TrimSuffix(validPolicy, "120\n"): "limit has no value",
		strings.Replace(validPolicy, "signed", "other", 1):                                                     `"signed" is missing`,
		strings.Replace(validPolicy, "routes", "x-routes", 1):                                                  "routes are missing",
		strings.Replace(validPolicy, "{device_cookie: {name: d}}, ", "", 1):                                    "no guard provides",
		"trusted_hops: 1\n" + validPolicy + "  more: [{lock: {name: l}}]\n":                                    "key is not set",
		validPolicy + "  more: {shadow: true, guards: [{challenge: {name: c, verifier: image}}]}\n  empty: []": "no guards",
	} {
		if err := p.Update([]byte(text)); err == nil || !strings.Contains(err.Error(), expected) || reported == nil || reported.Error() != err.Error() {
			t.Fatalf("%q resulted in %v and reported %v, expected %q", text, err, reported, expected)
		}
		if got := sendRequest(h, "/").Header().Get("X-RateLimit-Limit"); got != "120" || engine.Source().TrustedHops != 0 || !slices.Equal(engine.Chains(), chains) {
			t.Fatalf("after %q the limit is %s, and the chains are %v", text, got, engine.Chains())
		}
	}
	if !strings.Contains(log.String(), "the previous one remains active") {
		t.Errorf("the log has %q", log)
	}
	if requireNoError(t, p.Update([]byte(validPolicy))); reported != nil {
		t.Errorf("a valid reload reported %v", reported)
	}
}

func TestEndMarkerDetectsEveryTruncation(t *testing.T) {
	text := newLimitPolicy(5) + "  - {match: /more, chain: none}\n...\n"
	p := parsePolicy(t, text)
	for n := range len(text) - 1 {
		if p.Update([]byte(text[:n])) == nil {
			t.Errorf("loaded %q", text[:n])
		}
	}
	requireNoError(t, p.Update([]byte(newLimitPolicy(6)+"...")))
}

func TestOverridesAreAppliedOnlyWhenFileChangesThem(t *testing.T) {
	formatPolicy := func(overrides string, limit int) []byte {
		return fmt.Appendf(nil, "chains: {api: {%s guards: [{window: {name: w, key: ip, limit: %d, per: 1h}}]}}", overrides, limit)
	}
	p := parsePolicy(t, string(formatPolicy("shadow: true, failure_mode: open,", 1)))
	assertOverrides := func(when string, shadow bool, mode middleware.FailureMode) {
		t.Helper()
		if got, _ := p.Chain("api").FailureMode(); got != mode || p.Chain("api").Shadow() != shadow {
			t.Errorf("%s: shadow is %v and the mode %v", when, p.Chain("api").Shadow(), got)
		}
	}
	assertOverrides("initially", true, middleware.FailOpen)
	p.Chain("api").SetShadow(false)
	p.Chain("api").SetFailureMode(middleware.FailClosed)
	requireNoError(t, p.Update(formatPolicy("shadow: true, failure_mode: open,", 2)))
	assertOverrides("after an unrelated change", false, middleware.FailClosed)
	requireNoError(t, p.Update(formatPolicy("", 2)))
	assertOverrides("after their removal", false, middleware.FailLocal)
	requireNoError(t, p.Update(formatPolicy("shadow: true, failure_mode: closed,", 2)))
	assertOverrides("after they are added again", true, middleware.FailClosed)
	requireNoError(t, p.Update([]byte("chains: {other: [breaker: {name: b}]}")))
	requireNoError(t, p.Update(formatPolicy("", 2)))
	assertOverrides("after the chain is removed and added again", false, middleware.FailLocal)
}

func TestOpenBreakerSurvivesUnrelatedChange(t *testing.T) {
	formatPolicy := func(failures, limit int) []byte {
		return fmt.Appendf(nil, "chains: {api: [{breaker: {name: b, failures: %d, cooldown: 1h}}, {window: {name: w, key: ip, limit: %d, per: 1h}}]}", failures, limit)
	}
	p := parsePolicy(t, string(formatPolicy(1, 50)))
	h := mountChain(t, p, "api", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	sendRequest(h, "/").AssertStatus(t, 502, "")
	requireNoError(t, p.Update(formatPolicy(1, 60)))
	sendRequest(h, "/").AssertStatus(t, 503, "breaker_open")
	requireNoError(t, p.Update(formatPolicy(2, 60)))
	sendRequest(h, "/").AssertStatus(t, 502, "")
}

func TestSourceSettingsDefaultToEngineConfig(t *testing.T) {
	engine := weirtest.NewEngine(t, middleware.Config{TrustedProxies: []string{"10.0.0.0/8"}, ClientIPHeader: "X-Real-IP"})
	p := parsePolicyOn(t, engine, newLimitPolicy(1))
	for _, c := range [][2]string{
		{"", "[10.0.0.0/8] 0 X-Real-IP 0"},
		{"max_body: 2MiB", "[10.0.0.0/8] 0 X-Real-IP 2097152"},
		{"trusted_hops: 2", "[] 2 X-Real-IP 0"},
		{"trusted_proxies: 192.0.2.1\nclient_ip_header: Forwarded", "[192.0.2.1] 0 Forwarded 0"},
		{"", "[10.0.0.0/8] 0 X-Real-IP 0"},
	} {
		requireNoError(t, p.Update([]byte(newLimitPolicy(1)+c[0])))
		s := engine.Source()
		if got := fmt.Sprint(s.TrustedProxies, " ", s.TrustedHops, " ", s.ClientIPHeader, " ", s.MaxBody); got != c[1] || !reflect.DeepEqual(p.Source().TrustedProxies, s.TrustedProxies) {
			t.Errorf("%q resulted in %s, expected %s", c[0], got, c[1])
		}
	}
}

func TestListsUseIPv6PrefixFromFile(t *testing.T) {
	p := parsePolicy(t, "ipv6_prefix: 48\nchains: {api: [{deny: {name: d, key: ip, values: ['2001:db8:1:2::1']}}]}")
	weirtest.Get(mountChain(t, p, "api", weirtest.OK), "[2001:db8:1:9::1]").AssertStatus(t, 403, "denied")
}
