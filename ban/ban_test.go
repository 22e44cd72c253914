package ban_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

const (
	clientIP = "203.0.113.9"
	otherIP  = "198.51.100.7"
)

var (
	tokenKey     = keyfunc.Header("X-Token")
	onePerMinute = ratelimit.Window{Name: "once", Key: keyfunc.IP, Limit: 1, Per: time.Minute}
	// strikeHandler reports a strike for every request.
	strikeHandler = http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { decision.Strike(r, "honeypot") })
)

func TestBanDurationDoublesUpToMaxAndResetsAfterForget(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b, ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 2})
		s.Handler = strikeHandler
		assertNextBanLasts := func(minutes int) {
			t.Helper()
			weirtest.Get(s, clientIP).AssertAdmitted(t)
			weirtest.Get(s, clientIP).AssertAdmitted(t)
			for range 3 { // requests during a ban cause no strikes, and do not extend it
				weirtest.Get(s, clientIP).AssertRetryAfter(t, "banned", minutes*60)
			}
			b.Clock.Advance(time.Duration(minutes) * time.Minute)
		}
		for _, minutes := range []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 1440, 1440} {
			assertNextBanLasts(minutes)
		}
		b.Clock.Advance(24*time.Hour - time.Second)
		assertNextBanLasts(1440)
		b.Clock.Advance(24 * time.Hour)
		assertNextBanLasts(1)
	})
}

func TestBanIsEngineWideAndListed(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngineOn(t, b)
		byAddress := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
		byToken := ban.Escalating{Name: "tokens", Key: tokenKey.Optional(), Strikes: 1}
		api := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", byAddress, byToken).Handler(weirtest.OK)

		honeypot := weirtest.NewChain(t, e, "honeypot", byToken).Handler(strikeHandler)
		weirtest.Get(honeypot, otherIP, "X-Token", "a-long-secret-token").AssertAdmitted(t)
		weirtest.Get(api, otherIP, "X-Token", "a-long-secret-token").AssertRetryAfter(t, "banned", 60)
		if err := byAddress.Ban(t.Context(), e, "2001:DB8::1", time.Hour, "manual"); err != nil {
			t.Fatal(err)
		}
		weirtest.Get(api, "[2001:db8::2]").AssertRetryAfter(t, "banned", 3600)

		got := map[string]bool{}
		for cursor := ""; ; {
			page, next, err := ban.List(t.Context(), e, cursor)
			if err != nil {
				t.Fatal(err)
			}
			for _, r := range page {
				got[fmt.Sprintln(r.Name, r.Sender, r.Reason, r.Level, r.Until.Sub(weirtest.StartTime))] = true
				if err := r.Unban(t.Context(), e); err != nil {
					t.Fatal(err)
				}
			}
			if cursor = next; cursor == "" {
				break
			}
		}
		if len(got) != 2 || !got["abuse 2001:db8::/64 manual 1 1h0m0s\n"] || !got["tokens …oken honeypot 1 1m0s\n"] {
			t.Errorf("List returned %v", got)
		}
		weirtest.Get(api, "[2001:db8::2]", "X-Token", "a-long-secret-token").AssertAdmitted(t)
	})
}

func TestAllowAndDenyLists(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", onePerMinute,
			ratelimit.Quota{Name: "daily", Key: keyfunc.IP, Limit: 3, Period: ratelimit.Day, Zone: time.UTC},
			ban.Allow{Name: "office", Ranges: []string{"10.0.0.0/8"}, Key: tokenKey, Values: []string{"monitor"}},
			ban.Deny{Name: "blocked", Ranges: []string{" 10.6.6.0/24\r", "2001:db8::1"},
				Key: tokenKey.Optional(), Values: []string{"stolen"}},
		).Handler(weirtest.OK)
		for range 3 {
			weirtest.Get(h, "10.1.2.3").AssertAdmitted(t)
			weirtest.Get(h, otherIP, "X-Token", "monitor").AssertAdmitted(t)
		}
		if response := weirtest.Get(h, "10.1.2.3"); response.Rule != "daily" {
			t.Errorf("the allow list exempted a request from a quota: %d %s", response.Code, response.Body)
		}
		weirtest.Get(h, "10.6.6.6").AssertStatus(t, 403, "denied")
		weirtest.Get(h, "[::ffff:10.6.6.6]").AssertStatus(t, 403, "denied")
		weirtest.Get(h, "[2001:db8::1]").AssertStatus(t, 403, "denied")
		weirtest.Get(h, "[2001:db8::2]").AssertAdmitted(t)
		weirtest.Get(h, clientIP, "X-Token", "stolen").AssertStatus(t, 403, "denied")
		weirtest.Get(h, clientIP).AssertAdmitted(t)
		weirtest.Get(h, clientIP).AssertRetryAfter(t, "rate_limited", 60)
	})
}

func TestListedRouteMatchesWithoutMethod(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /old", weirtest.OK)
	mux.Handle("GET /health", weirtest.OK)
	h := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", onePerMinute,
		ban.Deny{Name: "closed", Key: keyfunc.Route, Values: []string{"/old"}},
		ban.Allow{Name: "probes", Key: keyfunc.Route, Values: []string{"/health"}}).Handler(mux)
	for range 2 {
		weirtest.Send(h, weirtest.NewRequest(clientIP, "/old", "")).AssertStatus(t, 403, "denied")
		weirtest.Send(h, weirtest.NewRequest(clientIP, "/health", "")).AssertAdmitted(t)
	}
}

func TestConfigErrors(t *testing.T) {
	e, phone := weirtest.NewEngine(t, middleware.Config{}), sms.Phone("phone", "CN")
	for expected, g := range map[string]middleware.Guard{
		"Key is not set":          ban.Escalating{Name: "g"},
		"Key is route, which all": ban.Escalating{Name: "g", Key: keyfunc.Route},
		"Key is " + phone.String() + ", which an attacker": ban.Escalating{Name: "g", Key: phone},
		"Strikes must be":                            ban.Escalating{Name: "g", Key: keyfunc.IP, Strikes: -1},
		"Within must be":                             ban.Escalating{Name: "g", Key: keyfunc.IP, Within: 600},
		"Max is 1s, less than":                       ban.Escalating{Name: "g", Key: keyfunc.IP, Base: time.Minute, Max: time.Second},
		`Ranges has an invalid entry: "10.0.0.0/33"`: ban.Deny{Name: "g", Ranges: []string{"10.0.0.0/33"}},
		"Values has an invalid entry at position 2":  ban.Allow{Name: "g", Key: tokenKey, Values: []string{"a", ""}},
	} {
		if _, err := e.Chain("api", g); err == nil || !strings.Contains(err.Error(), `chain "api", guard "g": `+expected) {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
	account := keyfunc.Normalize(keyfunc.Field("user"), keyfunc.FoldAccount)
	for key, isValid := range map[keyfunc.Key]bool{
		account: false, keyfunc.Path("id"): false, keyfunc.First(tokenKey, account): false,
		keyfunc.Join(account, keyfunc.Route): false, keyfunc.Join(account, tokenKey.Optional()): false,
		keyfunc.Join(account, keyfunc.IP): true, tokenKey: true,
	} {
		if _, err := e.Chain("api", ban.Escalating{Name: "g", Key: key}); (err == nil) != isValid {
			t.Errorf("a ban on %v: got %v", key, err)
		}
	}
	if err := (ban.Escalating{Name: "g", Key: keyfunc.IP}).Ban(t.Context(), e, "nobody", time.Hour, ""); err == nil {
		t.Error("Ban accepted an invalid address")
	}
}
