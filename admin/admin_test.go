package admin_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

const banRequestBody = `{"sender": "` + clientIP + `", "duration": "1h"}`

func TestInvalidConfigReturnsError(t *testing.T) {
	engine := weirtest.NewInstance(t, middleware.Config{}).Engine
	if _, err := admin.New(engine, admin.Config{}); err == nil || !strings.Contains(err.Error(), "Authorize") {
		t.Errorf("without Authorize: %v", err)
	}
	for _, tooShort := range []string{"", "fifteen letters"} {
		if _, err := admin.Password(engine, tooShort); err == nil {
			t.Errorf("the password %q was accepted", tooShort)
		}
	}
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	h := newFixture(t, middleware.Config{}).handler
	contentTypes := map[string]string{"/": "text/html", "/api/overview": "application/json", "/api/typo": "application/problem+json"}
	for _, prefix := range []string{"", "/admin", "/api/admin", "/ops/v1/weir"} {
		router, mux, stripped := chi.NewRouter(), http.NewServeMux(), http.NewServeMux()
		router.Mount(prefix+"/", h)
		mux.Handle(prefix+"/", h)
		stripped.Handle(prefix+"/", http.StripPrefix(prefix, h))
		for _, mounted := range []http.Handler{router, mux, stripped} {
			for path, expected := range contentTypes {
				w := weirtest.Send(mounted, newAdminRequest(prefix+path, ""))
				if !strings.HasPrefix(w.Header().Get("Content-Type"), expected) {
					t.Errorf("%T at %s: got %d %v, expected %s", mounted, prefix+path, w.Code, w.Header(), expected)
				}
			}
		}
	}
}

func TestUnauthorizedRequestsAreRefused(t *testing.T) {
	instance := weirtest.NewInstance(t, middleware.Config{})
	api := instance.NewChain("api", abuseBan)
	for _, refusal := range []error{errors.New("a secret cause"), &middleware.Refusal{}} {
		h, err := admin.New(instance.Engine, admin.Config{Authorize: func(*http.Request) (string, error) { return "ops", refusal }})
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range []*http.Request{
			newAdminRequest("/", ""), newAdminRequest("/api/overview", ""),
			newAdminRequest("/api/bans", ""), newAdminRequest("/api/ban", banRequestBody),
		} {
			if w := weirtest.Send(h, r); w.Code != http.StatusForbidden || strings.Contains(w.Body.String(), "secret") {
				t.Errorf("%s: %d %s", r.URL, w.Code, w.Body)
			}
		}
	}
	if weirtest.SendRepeatedly(api, 1, clientIP, "/") != http.StatusOK {
		t.Error("the ban was imposed")
	}
}

func TestWrongPasswordsAreLimitedPerAddress(t *testing.T) {
	clock := testenv.NewClock(weirtest.StartTime)
	f := newFixture(t, middleware.Config{Clock: clock.Now, TrustedProxies: []string{"192.0.2.1"}})
	signIn := func(addr, guess string) int {
		req := newAdminRequest("/", "")
		req.Header.Set("X-Forwarded-For", addr)
		if req.SetBasicAuth("ops", guess); guess == "" {
			req.Header.Del("Authorization")
		}
		return weirtest.Send(f.handler, req).Code
	}
	for range 20 {
		if a, b := signIn(attackerIP, ""), signIn(attackerIP, password); a != http.StatusUnauthorized || b != http.StatusOK {
			t.Fatalf("a missing and a correct password must not count as failures: got %d and %d", a, b)
		}
	}
	statuses := weirtest.CountConcurrently(50, func(int) int { return signIn(attackerIP, password+"!") })
	attackerStatus, otherStatus := signIn(attackerIP, password), signIn(clientIP, password)
	if statuses[http.StatusUnauthorized] != 10 || attackerStatus != http.StatusTooManyRequests || otherStatus != http.StatusOK {
		t.Errorf("wrong passwords got %v; then the attacker got %d, and another address %d", statuses, attackerStatus, otherStatus)
	}
	f.assertLoggedOnce(`too many wrong passwords" client=` + attackerIP)
	if clock.Advance(10 * time.Minute); signIn(attackerIP, password) != http.StatusOK {
		t.Error("still refused after 10 minutes")
	}
}

func TestCrossOriginChangesAreRefused(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	api := f.NewChain("api", abuseBan)
	for _, c := range []struct {
		header, value string
		expected      int
	}{
		{"Sec-Fetch-Site", "cross-site", http.StatusForbidden},
		{"Sec-Fetch-Site", "same-site", http.StatusForbidden},
		{"Origin", "https://other.example", http.StatusForbidden},
		{"Origin", "null", http.StatusForbidden},
		{"Content-Type", "text/plain", http.StatusUnsupportedMediaType},
		{"Content-Type", "", http.StatusUnsupportedMediaType},
	} {
		req := newAdminRequest("/api/ban", banRequestBody)
		req.Header.Set(c.header, c.value)
		if w := weirtest.Send(f.handler, req); w.Code != c.expected {
			t.Errorf("%s: %s: got %d, expected %d", c.header, c.value, w.Code, c.expected)
		}
	}
	req := newAdminRequest("/api/ban", banRequestBody)
	if req.Method = http.MethodGet; weirtest.Send(f.handler, req).Code != http.StatusMethodNotAllowed {
		t.Error("a GET was accepted")
	}
	f.assertStatus(api, clientIP, "/", http.StatusOK)

	policy := weirtest.Send(f.handler, newAdminRequest("/", "")).Header().Get("Content-Security-Policy")
	if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") ||
		strings.Contains(policy, "unsafe") {
		t.Errorf("Content-Security-Policy is %s", policy)
	}
}

func TestInvalidInputErrorNamesCause(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	f.NewChain("api", abuseBan)
	for _, c := range []struct{ endpoint, body, cause string }{
		{"ban", `{"sender": "nobody", "duration": "1h"}`, "not an address"},
		{"ban", `{"sender": "203.0.113.0/24", "duration": "1h"}`, "deny list"},
		{"ban", `{"duration": "1h"}`, "sender"},
		{"ban", `{"sender": "203.0.113.9", "duration": "60"}`, "duration"},
		{"ban", `{"sender": "203.0.113.9", "duration": "-1h"}`, "duration"},
		{"ban", `{"sender": "203.0.113.9", "duration": "1h", "reason": "` + strings.Repeat("x", 121) + `"}`, "at most 120"},
		{"ban", `{"name": "typo", "sender": "203.0.113.9", "duration": "1h"}`, "typo"},
		{"ban", `{"sendr": "203.0.113.9"}`, "sendr"},
		{"ban", `{"sender": "` + strings.Repeat("x", 1<<20) + `"}`, "too large"},
		{"unban", `{"name": "abuse", "id": "abcd"}`, "id"},
		{"lookup", `{"values": []}`, "1 to 4"},
		{"lookup", `{"values": ["a", "b", "c", "d", "e"]}`, "1 to 4"},
		{"reset", `{"values": ["a"], "id": "x"}`, "no counter"},
		{"switch", `{"chain": "api"}`, "shadow"},
		{"switch", `{"chain": "typo", "shadow": true}`, "typo"},
		{"switch", `{"chain": "api", "shadow": true, "failure_mode": "invalid-mode"}`, "invalid-mode"},
		{"overview?minutes=61", "", "1 to 60"},
	} {
		w := weirtest.Send(f.handler, newAdminRequest("/api/"+c.endpoint, c.body))
		if w.Code/100 != 4 || !strings.Contains(w.Body.String(), c.cause) {
			t.Errorf("%s %.80s: got %d %s, expected %q", c.endpoint, c.body, w.Code, w.Body, c.cause)
		}
	}
	if lines := f.Log.FindLines("admin"); lines != nil {
		t.Errorf("changes were made: %q", lines)
	}
}

func TestOverridesPersistAcrossChainRebuild(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	weirtest.SendRepeatedly(f.NewChain("api", newHourlyWindow("ip", keyfunc.IP, 1)), 1, clientIP, "/")
	f.callAPI("switch", `{"chain": "api", "shadow": true}`)
	f.callAPI("switch", `{"chain": "api", "failure_mode": "closed"}`)
	f.assertLoggedOnce(`admin: switch" operator=ops client=192.0.2.1 chain=api shadow=true`)
	f.assertLoggedOnce(`chain=api failure_mode=closed`)

	api := f.NewChain("api", newHourlyWindow("ip", keyfunc.IP, 1))
	f.assertStatus(api, clientIP, "/", http.StatusOK)
	if got := f.callAPI("overview", "").body; !strings.Contains(got, `"shadow":true,"failure_mode":"closed","failure_mode_switched":true`) {
		t.Errorf("got %s", got)
	}
	f.callAPI("switch", `{"chain": "api", "shadow": false, "failure_mode": "default"}`)
	f.assertStatus(api, clientIP, "/", http.StatusTooManyRequests)
	if mode, overridden := api.FailureMode(); mode != middleware.FailLocal || overridden {
		t.Errorf("the failure mode is %v, overridden: %v", mode, overridden)
	}
}
