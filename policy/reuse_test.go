package policy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/ratelimit"
)

// onceGuard admits one request, and keeps that state in its rule's closure.
type onceGuard struct {
	Name   string
	Ranges []string // not addresses, unlike the field of a deny list
}

func (g onceGuard) Compile(middleware.Setup) (middleware.Rule, error) {
	used := false
	return middleware.Rule{Name: g.Name, Check: func(r *middleware.Request) {
		if used {
			r.Refuse(middleware.Refusal{Status: http.StatusServiceUnavailable, Code: "used"})
		}
		used = true
	}}, nil
}

// compileRecorder wraps a guard, and appends its name to names on each compilation.
type compileRecorder struct {
	guard middleware.Guard
	names *[]string
}

func (g compileRecorder) Unwrap() middleware.Guard { return g.guard }

func (g compileRecorder) Compile(setup middleware.Setup) (middleware.Rule, error) {
	rule, err := g.guard.Compile(setup)
	*g.names = append(*g.names, rule.Name)
	return rule, err
}

func newRecordingConfig(compiledNames *[]string) policy.Config {
	return policy.Config{
		WrapGuard: func(g middleware.Guard) middleware.Guard { return compileRecorder{g, compiledNames} },
		Values: map[string]any{
			"never": func(*http.Request) bool { return false },
			"one":   func(*http.Request) int { return 1 },
			"two":   func(*http.Request) int { return 2 },
		},
	}
}

func TestInMemoryStateSurvivesReloadUntilGuardChanges(t *testing.T) {
	for name, c := range map[string]struct{ guard, changedGuard, code string }{
		"built-in":           {"breaker: {name: b, failures: 1}", "breaker: {name: b, failures: 2}", "breaker_open"},
		"registered pointer": {"custom_breaker", "custom_breaker: {failures: 2}", "breaker_open"},
		"pointer with field": {"custom_breaker: {cooldown: 2h}", "custom_breaker: {cooldown: 3h}", "breaker_open"},
		"closure":            {"once: {name: o, ranges: a-z}", "once: {name: o, ranges: a-y}", "used"},
	} {
		for _, wrapGuard := range []func(middleware.Guard) middleware.Guard{nil, newRecordingConfig(new([]string)).WrapGuard} {
			t.Run(fmt.Sprintf("%s, wrapped=%v", name, wrapGuard != nil), func(t *testing.T) {
				formatPolicy := func(guard string, limit int) []byte {
					return fmt.Appendf(nil, "chains: {api: [%s, window: {name: w, key: ip, limit: %d, per: 1h}]}", guard, limit)
				}
				p, err := policy.Parse(weirtest.NewEngine(t, middleware.Config{}), formatPolicy(c.guard, 50), policy.Config{
					WrapGuard: wrapGuard,
					Guards: map[string]middleware.Guard{
						"custom_breaker": &ratelimit.Breaker{Name: "b", Failures: 1, Cooldown: time.Hour},
						"once":           onceGuard{},
					},
				})
				requireNoError(t, err)
				h := mountChain(t, p, "api", weirtest.ScriptedHandler)
				sendRequest(h, "/", "Do", "502").AssertStatus(t, 502, "")
				if p.Update(formatPolicy(c.changedGuard, -1)) == nil {
					t.Fatal("an invalid policy was loaded")
				}
				for _, limit := range []int{50, 60, 70} {
					requireNoError(t, p.Update(formatPolicy(c.guard, limit)))
					sendRequest(h, "/").AssertStatus(t, 503, c.code)
				}
				requireNoError(t, p.Update(formatPolicy(c.changedGuard, 70)))
				sendRequest(h, "/").AssertAdmitted(t)
			})
		}
	}
}

func TestReloadCompilesOnlyChangedGuards(t *testing.T) {
	const adaptive, breaker = "    - adaptive: {name: adaptive}\n", "    - breaker: {name: breaker, failures: 1000, cooldown: 1m}\n"
	const original = `
x-rate: &rate {limit: 5, per: 1m}
tokens: {app: {algorithms: HS256, key: {env: WEIR_TEST_JWT_KEY}, issuer: shop}}
keys: {user: {header: X-User}, client: {first: [user, ip]}, phone: {phone: to, region: CN}}
chains:
  api:
` + adaptive + breaker + `    - deny: {name: deny, ranges: {file: deny.txt}}
    - window: {<<: *rate, name: client, key: client}
    - window: {name: claim, key: ip, limit: 9, per: 1h, tiers: {key: {claim: plan}, limits: {a: 1, b: 2}}}
    - bucket: {name: phone, key: phone, limit: 9, per: 1h, costs: {func: one}}
  events:
    - webhook: {name: webhook, scheme: github, secrets: {file: secret.txt}}
  partner:
    - signature: {name: signature, scheme: plain, secrets: {acme: {env: WEIR_TEST_SECRET}}}
`
	// Each case replaces a substring in the policy, in its files and in its variables.
	for name, c := range map[string]struct{ old, new, expected string }{
		"nothing":           {"", "", ""},
		"comment":           {"chains:", "# note\nchains: # note", ""},
		"block style":       {"{name: adaptive}", "\n        name: 'adaptive'\n        x-note: text", ""},
		"field order":       {"name: breaker, failures: 1000", "failures: 1000, name: breaker", ""},
		"map order":         {"{a: 1, b: 2}", "{b: 2, a: 1}", ""},
		"scalar format":     {"1000, cooldown: 1m", "'1_000', cooldown: 60s", ""},
		"explicit zero":     {"name: client,", "name: client, hidden: false,", ""},
		"inlined anchor":    {"<<: *rate", "per: 1m, limit: 5", ""},
		"inlined key":       {"key: client", "key: {first: [{header: x-user}, ip]}", ""},
		"guard order":       {adaptive + breaker, breaker + adaptive, ""},
		"modifiers":         {"name: breaker,", "name: breaker, shadow: true, skip: never,", ""},
		"list comment":      {"# list", "# edited", ""},
		"unrelated setting": {"chains:", "trusted_hops: 1\nchains:", ""},

		"added guard":      {adaptive, "    - lock: {name: new, key: user}\n" + adaptive, "new"},
		"field":            {"failures: 1000", "failures: 999", "breaker"},
		"map value":        {"{a: 1, b: 2}", "{a: 2, b: 1}", "claim"},
		"anchor":           {"limit: 5", "limit: 6", "client"},
		"list file":        {"198.51.100.1", "198.51.100.2", "deny"},
		"secret file":      {"webhook-secret", "rotated-secret", "webhook"},
		"secret variable":  {"signing-secret", "rotated-secret", "signature"},
		"scheme":           {"scheme: plain", "scheme: rfc9421", "signature"},
		"nested key":       {"X-User", "X-Account", "client"},
		"optional key":     {"X-User", "X-User, optional: true", "client"},
		"normalizer":       {"X-User", "X-User, normalize: email", "client"},
		"region":           {"region: CN", "region: US", "phone"},
		"token field":      {"issuer: shop", "issuer: other", "claim"},
		"token key":        {"token-secret", "other-secret", "claim"},
		"registered value": {"func: one", "func: two", "phone"},
	} {
		t.Run(name, func(t *testing.T) {
			directory := t.TempDir()
			writeInputs := func(transform func(string) string) string {
				t.Setenv("WEIR_TEST_SECRET", transform("signing-secret"+secret))
				t.Setenv("WEIR_TEST_JWT_KEY", transform("token-secret"+secret))
				writeFile(t, filepath.Join(directory, "secret.txt"), transform("webhook-secret"+secret))
				writeFile(t, filepath.Join(directory, "deny.txt"), transform("198.51.100.1 # list"))
				return writeFile(t, filepath.Join(directory, "weir.yaml"), transform(original))
			}
			var compiledNames []string
			p, err := policy.Load(weirtest.NewEngine(t, middleware.Config{}), writeInputs(strings.Clone), newRecordingConfig(&compiledNames))
			requireNoError(t, err)
			changed := c.old == ""
			writeInputs(func(text string) string {
				changed = changed || strings.Contains(text, c.old)
				return strings.Replace(text, c.old, c.new, 1)
			})
			compiledNames = nil
			requireNoError(t, p.Reload())
			if got := strings.Join(compiledNames, " "); got != c.expected || !changed {
				t.Errorf("compiled %q, expected %q; input changed: %v", got, c.expected, changed)
			}
		})
	}
}

func TestPresetGuardsAreReusedAndRecompiledTogether(t *testing.T) {
	const text = "chains: {send: [sms: {region: CN, daily_budget: %d}, breaker: {name: b}]}"
	var compiledNames []string
	p, err := policy.Parse(weirtest.NewEngine(t, middleware.Config{}), fmt.Appendf(nil, text, 100), newRecordingConfig(&compiledNames))
	requireNoError(t, err)
	presetNames, description := slices.Clone(compiledNames[:len(compiledNames)-1]), describePolicy(p)
	compiledNames = nil
	if requireNoError(t, p.Update(fmt.Appendf(nil, text, 100))); compiledNames != nil || describePolicy(p) != description {
		t.Errorf("an unchanged reload compiled %v, and resulted in\n%s", compiledNames, describePolicy(p))
	}
	if requireNoError(t, p.Update(fmt.Appendf(nil, text, 200))); len(presetNames) < 2 || !slices.Equal(compiledNames, presetNames) {
		t.Errorf("compiled %v, expected %v", compiledNames, presetNames)
	}
}

func TestModifiersApplyToReusedGuard(t *testing.T) {
	const text = "chains: {api: [once: {name: o, %s}]}"
	p, err := policy.Parse(weirtest.NewEngine(t, middleware.Config{}), fmt.Appendf(nil, text, ""), policy.Config{
		Guards: map[string]middleware.Guard{"once": onceGuard{}},
		Values: map[string]any{"always": func(*http.Request) bool { return true }},
	})
	requireNoError(t, err)
	h := mountChain(t, p, "api", weirtest.OK)
	sendRequest(h, "/").AssertAdmitted(t)
	for _, modifier := range []string{"shadow: true", "skip: always"} {
		requireNoError(t, p.Update(fmt.Appendf(nil, text, modifier)))
		sendRequest(h, "/").AssertAdmitted(t)
		requireNoError(t, p.Update(fmt.Appendf(nil, text, "")))
		sendRequest(h, "/").AssertStatus(t, 503, "used")
	}
}

func TestReusedAndRecompiledGuardsShareKeysAndTokens(t *testing.T) {
	const text = `
tokens: {app: {algorithms: HS256, key_func: counting}}
chains:
  api:
    - window: {name: reused, key: [ip, {claim: sub, normalize: account}], limit: 9, per: 1h}
    - window: {name: changed, key: [ip, {claim: sub, normalize: account}], limit: %d, per: 1h}
    - window: {name: other-claim, key: {claim: %s}, limit: 9, per: 1h}`
	verificationCount := 0
	p, err := policy.Parse(weirtest.NewEngine(t, middleware.Config{}), fmt.Appendf(nil, text, 10, "org"), policy.Config{Values: map[string]any{
		"counting": jwt.Keyfunc(func(*jwt.Token) (any, error) { verificationCount++; return []byte(secret), nil }),
	}})
	requireNoError(t, err)
	claims := jwt.MapClaims{"sub": "7", "org": "a", "team": "b", "exp": time.Now().Add(time.Hour).Unix()}
	token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(secret))
	requireNoError(t, err)
	h, original := mountChain(t, p, "api", weirtest.OK), findGuard(p, "api", "reused").Key
	for i, claim := range []string{"org", "team", "org"} {
		requireNoError(t, p.Update(fmt.Appendf(nil, text, 11+i, claim)))
		if keys := []keyfunc.Key{findGuard(p, "api", "reused").Key, findGuard(p, "api", "changed").Key}; keys[0] != original || keys[1] != original {
			t.Errorf("reload %d: the keys are %#v, expected %#v", i, keys, original)
		}
		if sendRequest(h, "/", "Authorization", "Bearer "+token).AssertAdmitted(t); verificationCount != i+1 {
			t.Errorf("%d requests caused %d token verifications", i+1, verificationCount)
		}
	}
}

func TestServedCaptchaIsVerifierOfItsGuards(t *testing.T) {
	const text = `
chains:
  a: [challenge: {name: c, verifier: {image: {digits: %[1]d}}}]
  b: [challenge: {name: c, verifier: {image: {digits: %[1]d}}, tries: %[2]d}]`
	engine := weirtest.NewEngine(t, middleware.Config{})
	p := parsePolicyOn(t, engine, fmt.Sprintf(text, 4, 1))
	getVerifier := func(chain string) *image.Captcha {
		return findGuard(p, chain, "c").Guard.(captcha.Challenge).Verifier.(*image.Captcha)
	}
	for _, step := range []struct {
		digits, tries int
		reused        bool
	}{{4, 1, true}, {4, 2, true}, {5, 2, false}, {5, 3, true}} {
		previous := getVerifier("a")
		requireNoError(t, p.Update(fmt.Appendf(nil, text, step.digits, step.tries)))
		if a, b := getVerifier("a"), getVerifier("b"); a != b || (a == previous) != step.reused {
			t.Fatalf("%+v: the verifiers are %p and %p, and were %p", step, a, b, previous)
		}
		assertListedChains(t, engine, "a", "b", "captcha-image")
		for _, chain := range []string{"a", "b"} {
			h := p.Captchas(mountChain(t, p, chain, weirtest.OK))
			var puzzle image.Puzzle
			requireNoError(t, json.Unmarshal(sendRequest(h, "/captcha/image").AssertAdmitted(t).Body.Bytes(), &puzzle))
			if puzzle.Digits != step.digits {
				t.Errorf("%+v: the puzzle has %d digits", step, puzzle.Digits)
			}
			answer := "captcha_id=" + puzzle.ID + "&captcha_answer=" + getVerifier(chain).Solution(puzzle.ID)
			weirtest.Send(h, weirtest.NewRequest(clientIP, "POST /", answer, "Content-Type", "application/x-www-form-urlencoded")).AssertAdmitted(t)
		}
	}
}

func TestCaptchaChainIsListedOnlyWhileInUse(t *testing.T) {
	const withoutCaptcha, withCaptcha = "chains:\n  api: [breaker: {name: b}]\n", "chains:\n  api: [challenge: {name: c, verifier: altcha}]\n"
	const invalidChain = "  invalid: [lock: {name: l}]\n"
	engine := weirtest.NewEngine(t, middleware.Config{})
	if _, err := policy.Parse(engine, []byte(withCaptcha+invalidChain), policy.Config{}); err == nil {
		t.Fatal("an invalid policy was loaded")
	}
	assertListedChains(t, engine)
	p := parsePolicyOn(t, engine, withoutCaptcha)
	for i, step := range []struct {
		text           string
		isValid, inUse bool
	}{
		{withCaptcha + invalidChain, false, false},
		{withCaptcha, true, true},
		{withCaptcha, true, true},
		{withoutCaptcha + invalidChain, false, true},
		{withoutCaptcha, true, false},
		{withCaptcha, true, true},
	} {
		if err := p.Update([]byte(step.text)); (err == nil) != step.isValid {
			t.Fatalf("step %d returned %v", i, err)
		}
		if isServed := sendRequest(p.Captchas(http.NotFoundHandler()), "/captcha/altcha").Code == http.StatusOK; isServed != step.inUse {
			t.Errorf("step %d: the captcha is served: %v", i, isServed)
		}
		if step.inUse {
			assertListedChains(t, engine, "api", "captcha-altcha")
		} else {
			assertListedChains(t, engine, "api")
		}
	}
}

func TestWrapGuardSharesCaptchaButDoesNotServeIt(t *testing.T) {
	const text = "chains: {a: [challenge: {name: c, verifier: image}], b: [challenge: {name: c, verifier: image, tries: %d}]}"
	p, err := policy.Parse(weirtest.NewEngine(t, middleware.Config{}), fmt.Appendf(nil, text, 1), newRecordingConfig(new([]string)))
	requireNoError(t, err)
	requireNoError(t, p.Update(fmt.Appendf(nil, text, 2)))
	if a, b := findGuard(p, "a", "c").Guard.(captcha.Challenge), findGuard(p, "b", "c").Guard.(captcha.Challenge); a.Verifier != b.Verifier {
		t.Errorf("the verifiers are %p and %p", a.Verifier, b.Verifier)
	}
	sendRequest(p.Captchas(http.NotFoundHandler()), "/captcha/image").AssertStatus(t, 404, "")
}

func TestPolicyWithOnlyExemptRoutesUnlistsChains(t *testing.T) {
	engine := weirtest.NewEngine(t, middleware.Config{})
	p := parsePolicyOn(t, engine, newLimitPolicy(1))
	requireNoError(t, p.Update([]byte("trusted_hops: 1\nroutes: [{match: /, chain: none}]")))
	assertListedChains(t, engine)
	if !reflect.DeepEqual(engine.Source(), p.Source()) {
		t.Errorf("the engine has the settings %+v, and the policy %+v", engine.Source(), p.Source())
	}
}
