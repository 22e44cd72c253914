package middleware_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

var (
	signatureGuard = antireplay.Signature{Name: "signed", Secrets: weirtest.Partners}
	phoneKey       = sms.Phone("phone", "CN")
)

func newDailyQuota(key keyfunc.Key, limit int) ratelimit.Quota {
	return ratelimit.Quota{Name: "daily", Key: key, Limit: limit, Period: ratelimit.Day, Zone: time.UTC}
}

func newTwoInstances(t *testing.T, b weirtest.Backend, next http.Handler, guards ...middleware.Guard) [2]http.Handler {
	t.Helper()
	return [2]http.Handler{
		weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", guards...).Handler(next),
		weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", guards...).Handler(next),
	}
}

func assertStatusCounts(t *testing.T, got, expected map[int]int) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(expected) {
		t.Errorf("the statuses are %v, expected %v", got, expected)
	}
}

func TestPromise1NeverMoreThanTheLimit(t *testing.T) {
	t.Run("in parallel, while another key's handler is blocked", func(t *testing.T) {
		weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
			handlerBlocked := make(chan struct{})
			h := newTwoInstances(t, b, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if addr, _ := decision.Key(r, keyfunc.IP); addr == otherIP {
					handlerBlocked <- struct{}{}
					<-handlerBlocked
				}
			}), newMinuteWindow("ip", keyfunc.IP, 10))
			go weirtest.Get(h[0], otherIP)
			<-handlerBlocked
			defer close(handlerBlocked)
			assertStatusCounts(t, weirtest.SendConcurrently(200, func(i int) weirtest.Response { return weirtest.Get(h[i%2], clientIP) }), map[int]int{200: 10, 429: 190})
		})
	})
	t.Run("across a window boundary", func(t *testing.T) {
		weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
			h := newTwoInstances(t, b, weirtest.OK, newMinuteWindow("ip", keyfunc.IP, 100))
			weirtest.Get(h[0], clientIP).AssertAdmitted(t)
			admitted := []time.Time{b.Clock.Now()}
			b.Clock.Advance(time.Minute * 97 / 100)
			for i := range 6000 {
				if weirtest.Get(h[i%2], clientIP).Code == http.StatusOK {
					admitted = append(admitted, b.Clock.Now())
				}
				b.Clock.Advance(time.Duration(1+i/150) * time.Millisecond)
			}
			for i := 100; i < len(admitted); i++ {
				if interval := admitted[i].Sub(admitted[i-100]); interval < time.Minute {
					t.Fatalf("101 requests passed in %v", interval)
				}
			}
			if len(admitted) < 200 {
				t.Errorf("only %d passed in two windows", len(admitted))
			}
		})
	})
}

func TestPromise2RefusalIsNotCharged(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngineOn(t, b)
		guards := []middleware.Guard{newMinuteWindow("ip", keyfunc.IP, 1), newDailyQuota(userKey, 1), newMinuteWindow("all", keyfunc.Global, 2)}
		for rotation := range guards {
			c := weirtest.NewChain(t, e, fmt.Sprint("order", rotation), slices.Concat(guards[rotation:], guards[:rotation])...)
			weirtest.Get(c.Handler(weirtest.OK), clientIP, "X-User", "mallory").AssertAdmitted(t)
			before := countKeys(e, b)
			for i := range 50 {
				weirtest.Get(c.Handler(weirtest.OK), clientIP, "X-User", fmt.Sprint("user", i)).AssertRetryAfter(t, "rate_limited", 60)
			}
			if after := countKeys(e, b); after != before {
				t.Errorf("refusals changed the store from %v keys to %v", before, after)
			}
			weirtest.Get(c.Handler(weirtest.OK), otherIP, "X-User", "user0").AssertAdmitted(t)
		}

		h := weirtest.NewChain(t, e, "partner", abuseBan, signatureGuard, newMinuteWindow("ip", keyfunc.IP, 1)).Handler(weirtest.OK)
		weirtest.Send(h, weirtest.NewSignedRequest(t, b, clientIP, "/", "1")()).AssertAdmitted(t)
		limited, banned := weirtest.NewSignedRequest(t, b, clientIP, "/", "2"), weirtest.NewSignedRequest(t, b, otherIP, "/", "3")
		weirtest.Send(h, limited()).AssertRetryAfter(t, "rate_limited", 60)
		if err := abuseBan.Ban(t.Context(), e, otherIP, time.Minute, "test"); err != nil {
			t.Fatal(err)
		}
		weirtest.Send(h, banned()).AssertRetryAfter(t, "banned", 60)
		b.Clock.Advance(time.Minute)
		if response := weirtest.Send(h, limited()); response.Code != http.StatusUnauthorized {
			t.Errorf("a limit's refusal did not consume the nonce: %d", response.Code)
		}
		weirtest.Send(h, banned()).AssertAdmitted(t)
	})
}

func countKeys(e *middleware.Engine, b weirtest.Backend) string {
	if b.Redis != nil {
		return b.Redis.Do("dbsize")
	}
	return fmt.Sprint(e.Status().Keys)
}

func TestPromise3RetryAfterIsAccurate(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngineOn(t, b)
		h := weirtest.NewChain(t, e, "two", newMinuteWindow("ip", keyfunc.IP, 2)).Handler(weirtest.OK)
		for range 2 {
			weirtest.Get(h, clientIP).AssertAdmitted(t)
			b.Clock.Advance(10 * time.Second)
		}
		weirtest.Get(h, clientIP).AssertRetryAfter(t, "rate_limited", 40)
		b.Clock.Advance(39800 * time.Millisecond)
		weirtest.Get(h, clientIP).AssertRetryAfter(t, "rate_limited", 1)

		c := weirtest.NewChain(t, e, "several", newMinuteWindow("minute", keyfunc.IP, 3), newDailyQuota(keyfunc.IP, 40),
			ratelimit.Window{Name: "hour", Key: keyfunc.IP, Limit: 10, Per: time.Hour},
			ratelimit.Bucket{Name: "bucket", Key: keyfunc.IP, Limit: 7, Per: time.Minute, Burst: 2})
		h, random, refusals := c.Handler(weirtest.OK), rand.New(rand.NewPCG(3, 3)), 0
		for range 300 {
			b.Clock.Advance(time.Duration(random.Int64N(int64(10 * time.Second))).Truncate(time.Millisecond))
			if response := weirtest.Get(h, clientIP); response.Code != http.StatusOK {
				refusals++
				b.Clock.Advance(time.Duration(response.RetryAfter-1) * time.Second)
				if early := weirtest.Get(h, clientIP); early.RetryAfter != 1 {
					t.Fatalf("one second early, the response is %d %s", early.Code, early.Body)
				}
				b.Clock.Advance(time.Second)
				weirtest.Get(h, clientIP).AssertAdmitted(t)
			}
		}
		if refusals < 50 {
			t.Errorf("only %d requests were refused", refusals)
		}

		costly := newMinuteWindow("costly", keyfunc.IP, 5)
		costly.Costs.Func = func(*http.Request) int { return 6 }
		response := weirtest.Get(weirtest.NewChain(t, e, "never", costly).Handler(weirtest.OK), clientIP).AssertStatus(t, 429, "too_costly")
		if retryAfter, sent := response.Header()["Retry-After"]; sent {
			t.Errorf("a permanent refusal has Retry-After %v", retryAfter)
		}
	})
}

func TestPromise4GuardAndHandlerReadSameValue(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var counted, decoded string
		h := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "sms", signatureGuard, newMinuteWindow("phone", phoneKey, 1)).Handler(
			http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				var body struct{ Phone string }
				if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
					t.Error(err)
				}
				counted, _ = decision.Key(r, phoneKey)
				decoded = body.Phone
			}))
		post := func(path, body string) weirtest.Response {
			return weirtest.Send(h, weirtest.NewSignedRequest(t, b, clientIP, path, body, "Content-Type", "application/json")())
		}
		post("/", `{"Phone":"138 0013 8000"}`).AssertAdmitted(t)
		if counted != "+8613800138000" || decoded != "138 0013 8000" {
			t.Errorf("the key value is %q, and the handler decoded %q", counted, decoded)
		}
		post("/", `{"phone":"13900139000","PHONE":"13800138000"}`).AssertStatus(t, 400, "invalid_key")
		post("/?phone=13900139000", `{"phone":"13800138000"}`).AssertStatus(t, 400, "invalid_key")
		post("/", `{}`).AssertStatus(t, 400, "missing_key")
		post("/", `{"phone":""}`).AssertStatus(t, 400, "missing_key")
	})
}

func TestPromise5NoForgedAddressOrClaim(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngine(t, middleware.Config{Store: b.Open(), Clock: b.Clock.Now, TrustedProxies: []string{"192.0.2.1"}})
		h := weirtest.NewChain(t, e, "address", newMinuteWindow("ip", keyfunc.IP, 1)).Handler(weirtest.OK)
		weirtest.Get(h, clientIP).AssertAdmitted(t)
		for _, name := range []string{"X-Forwarded-For", "X-Real-IP", "True-Client-IP"} {
			weirtest.Get(h, clientIP, name, otherIP).AssertRetryAfter(t, "rate_limited", 60)
		}
		weirtest.Get(h, "192.0.2.1", "X-Forwarded-For", otherIP+", "+clientIP).AssertRetryAfter(t, "rate_limited", 60)
		weirtest.Get(h, "192.0.2.1", "X-Forwarded-For", otherIP).AssertAdmitted(t)

		subject := keyfunc.JWT(keyfunc.JWTConfig{Algorithms: []string{"HS256"}, Key: weirtest.Secret}).Claim("sub")
		h = weirtest.NewChain(t, e, "claim", newMinuteWindow("user", subject, 1)).Handler(weirtest.OK)
		newBearerToken := func(key []byte) string {
			token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, jwt.MapClaims{"sub": "alice", "exp": 1 << 33}).SignedString(key)
			if err != nil {
				t.Fatal(err)
			}
			return "Bearer " + token
		}
		weirtest.Get(h, otherIP, "Authorization", newBearerToken([]byte("a guess"))).AssertStatus(t, 401, "invalid_token")
		weirtest.Get(h, clientIP, "Authorization", newBearerToken(weirtest.Secret)).AssertAdmitted(t)
	})
}

func TestPromise6OnlyRepeatedViolationsCauseBan(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngineOn(t, b)
		sensitiveBan := ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 2}
		fast := weirtest.NewChain(t, e, "fast", sensitiveBan, ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 1, Per: time.Second}).Handler(weirtest.OK)
		slow := weirtest.NewChain(t, e, "slow", sensitiveBan, newDailyQuota(keyfunc.IP, 1)).Handler(weirtest.OK)
		capped := weirtest.NewChain(t, e, "capped", sensitiveBan, newDailyQuota(keyfunc.Global, 1)).Handler(weirtest.OK)

		// A batch client, which another route has refused until tomorrow.
		weirtest.Get(slow, clientIP).AssertAdmitted(t)
		weirtest.Get(slow, clientIP).AssertRetryAfter(t, "quota_exceeded", 86400)
		for range 100 {
			weirtest.Get(fast, clientIP).AssertAdmitted(t)
			weirtest.Get(fast, clientIP).AssertRetryAfter(t, "rate_limited", 1)
			b.Clock.Advance(time.Second)
		}
		// A page that sends 50 requests at once, and a client that keeps retrying a shared limit.
		assertStatusCounts(t, weirtest.SendConcurrently(50, func(int) weirtest.Response { return weirtest.Get(fast, clientIP) }), map[int]int{200: 1, 429: 49})
		weirtest.Get(capped, otherIP).AssertAdmitted(t)
		for range 20 {
			b.Clock.Advance(time.Second)
			weirtest.Get(capped, clientIP).AssertStatus(t, 429, "quota_exceeded")
		}
		weirtest.Get(fast, clientIP).AssertAdmitted(t)
		// The burst was one strike, and this is the second.
		weirtest.Get(slow, clientIP).AssertStatus(t, 429, "banned")
		weirtest.Get(fast, otherIP).AssertAdmitted(t)

		// Each bad signature is a strike, at any position of the ban guard in the chain.
		byHeader := ban.Escalating{Name: "sender", Key: userKey, Strikes: 3}
		partner := weirtest.NewChain(t, e, "partner", signatureGuard, byHeader).Handler(weirtest.OK)
		for _, status := range []int{401, 401, 429} {
			forged := weirtest.NewSignedRequest(t, b, otherIP, "/", "a", "X-User", "mallory")()
			forged.RequestURI += "?x"
			if response := weirtest.Send(partner, forged); response.Code != status {
				t.Errorf("a bad signature got %s, expected %d", response.Body, status)
			}
		}
		weirtest.Send(partner, weirtest.NewSignedRequest(t, b, otherIP, "/", "a", "X-User", "acme")()).AssertAdmitted(t)

		// A replay is a strike against the sending address, not against the signer.
		bySigner := ban.Escalating{Name: "signer", Key: antireplay.Signer, Strikes: 1}
		partner = weirtest.NewChain(t, e, "replayed", sensitiveBan, bySigner, signatureGuard).Handler(weirtest.OK)
		captured := weirtest.NewSignedRequest(t, b, "192.0.2.66", "/", "a")
		weirtest.Send(partner, captured()).AssertAdmitted(t)
		weirtest.Send(partner, captured()).AssertStatus(t, 401, "replayed")
		weirtest.Send(partner, captured()).AssertRetryAfter(t, "banned", 60)
		weirtest.Send(partner, weirtest.NewSignedRequest(t, b, otherIP, "/", "a")()).AssertAdmitted(t)
	})
}

func TestPromise7SignedRequestRunsAtMostOnce(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h := newTwoInstances(t, b, weirtest.OK, signatureGuard)
		request := weirtest.NewSignedRequest(t, b, clientIP, "/pay", "100")
		assertStatusCounts(t, weirtest.SendConcurrently(50, func(i int) weirtest.Response { return weirtest.Send(h[i%2], request()) }), map[int]int{200: 1, 401: 49})
		otherChain := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "elsewhere", antireplay.Signature{Name: "x", Secrets: weirtest.Partners, MaxAge: 15 * time.Minute})
		for range 60 {
			b.Clock.Advance(20 * time.Second)
			for _, handler := range []http.Handler{h[0], otherChain.Handler(weirtest.OK)} {
				if response := weirtest.Send(handler, request()); response.Code != http.StatusUnauthorized {
					t.Fatalf("after %v a replay got %d", b.Clock.Now().Sub(weirtest.StartTime), response.Code)
				}
			}
		}
	})
}

func TestPromise8EverythingIsBounded(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e, _, log := newFaultyEngine(t, b)
		const number, token = "13800138000", "a-long-secret-token"
		h := weirtest.NewChain(t, e, "api", ban.Escalating{Name: "abuse", Key: userKey, Strikes: 1}, signatureGuard,
			newMinuteWindow("user", userKey, 1), newDailyQuota(phoneKey, 1)).Handler(weirtest.OK)
		post := func(body, name string) weirtest.Response {
			return weirtest.Send(h, weirtest.NewSignedRequest(t, b, clientIP, "/"+number, body, "X-User", name, "Content-Type", "application/json")())
		}
		body := `{"phone":"` + number + `"}`
		post(body, token).AssertAdmitted(t)
		post(body, token).AssertStatus(t, 429, "quota_exceeded")
		post(body, token).AssertStatus(t, 429, "banned")
		post(body, strings.Repeat("x", 500_000)).AssertStatus(t, 400, "invalid_key")
		post(body+strings.Repeat(" ", 1<<20), "alice").AssertStatus(t, 413, "body_too_large")

		var exposed strings.Builder
		exposed.WriteString(log.String())
		if b.Redis != nil {
			rdb := b.Redis.Client()
			for _, key := range rdb.Keys(t.Context(), "*").Val() {
				if rdb.PTTL(t.Context(), key).Val() < 0 && !strings.Contains(key, "since") || len(key) > 100 {
					t.Errorf("the key %q is long or never expires", key)
				}
				exposed.WriteString(key + rdb.Get(t.Context(), key).Val())
			}
		}
		if all := exposed.String(); strings.Contains(all, number) || strings.Contains(all, token) || !strings.Contains(all, "…oken") {
			t.Errorf("the log and the store hold %q", all)
		}
	})
}

func TestPromise9StoreFailureHasDefinedOutcome(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e, s, log := newFaultyEngine(t, b)
		limits := weirtest.NewChain(t, e, "limits", abuseBan, newMinuteWindow("ip", keyfunc.IP, 1))
		quota := weirtest.NewChain(t, e, "quota", newMinuteWindow("ip", keyfunc.IP, 9), newDailyQuota(keyfunc.IP, 1))
		shadowQuota := weirtest.NewChain(t, e, "shadow", newMinuteWindow("ip", keyfunc.IP, 9), middleware.Shadow(newDailyQuota(keyfunc.IP, 1)))
		partner := weirtest.NewChain(t, e, "partner", signatureGuard)
		get := func(c *middleware.Chain, addr string) weirtest.Response {
			return weirtest.Get(c.Handler(weirtest.OK), addr)
		}

		canceledCtx, cancel := context.WithCancel(t.Context())
		cancel()
		weirtest.Send(limits.Handler(weirtest.OK), weirtest.NewRequest("192.0.2.9", "/", "").WithContext(canceledCtx))
		if status := e.Status(); status.Outage || status.StoreErrors > 0 {
			t.Errorf("after a client disconnected, the status is %+v", status)
		}
		if err := abuseBan.Ban(t.Context(), e, otherIP, time.Hour, "test"); err != nil {
			t.Fatal(err)
		}
		get(limits, otherIP).AssertRetryAfter(t, "banned", 3600)

		s.Failing.Store(true)
		b.Clock.Advance(time.Minute)
		get(limits, otherIP).AssertRetryAfter(t, "banned", 3540)
		get(limits, clientIP).AssertAdmitted(t)
		get(limits, clientIP).AssertRetryAfter(t, "rate_limited", 60)
		get(shadowQuota, clientIP).AssertAdmitted(t)
		if response := get(quota, clientIP).AssertStatus(t, 503, "store_unavailable"); response.Rule != "daily" || response.RetryAfter != 1 {
			t.Errorf("got %s", response.Body)
		}
		quota.SetFailureMode(middleware.FailLocal)
		get(quota, clientIP).AssertAdmitted(t)
		get(quota, clientIP).AssertStatus(t, 429, "quota_exceeded")
		limits.SetFailureMode(middleware.FailOpen)
		get(limits, clientIP).AssertAdmitted(t)
		limits.SetFailureMode(middleware.FailClosed)
		get(limits, clientIP).AssertStatus(t, 503, "store_unavailable")
		for mode, status := range map[middleware.FailureMode]int{middleware.FailDefault: 503, middleware.FailLocal: 503, middleware.FailOpen: 200} {
			partner.SetFailureMode(mode)
			if response := weirtest.Send(partner.Handler(weirtest.OK), weirtest.NewSignedRequest(t, b, clientIP, "/", "")()); response.Code != status {
				t.Errorf("in mode %v a signed request got %d", mode, response.Code)
			}
		}

		s.Failing.Store(false)
		b.Clock.Advance(time.Second)
		for range 3 {
			get(shadowQuota, clientIP).AssertAdmitted(t)
		}
		if text := log.String(); strings.Count(text, "store is failing") != 1 || strings.Count(text, "has recovered") != 1 || e.Status().Outage {
			t.Errorf("the log is\n%s", text)
		}
	})
}

func TestPromise10ConfigErrorsFailAtStartup(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngine(t, middleware.Config{Store: b.Open()})
		validGuard := newMinuteWindow("g", keyfunc.IP, 1)
		invalidGuards := map[string][]middleware.Guard{
			`guard "g": Limit must be`:        {newMinuteWindow("g", keyfunc.IP, 0)},
			`guard "g": Per must be`:          {ratelimit.Window{Name: "g", Key: keyfunc.IP, Limit: 1, Per: 60}},
			`guard "g": Key is not set`:       {newMinuteWindow("g", keyfunc.Key{}, 1)},
			`guard "g": Key needs signer`:     {newMinuteWindow("g", antireplay.Signer, 1)},
			`guard "g": Name is used`:         {validGuard, validGuard},
			`guard "g": Secrets`:              {antireplay.Signature{Name: "g", Secrets: antireplay.StaticSecrets{"acme": nil}}},
			`guard "g": Skip has no`:          {middleware.Skip(validGuard, nil)},
			`guard 2: Name is not set`:        {validGuard, newMinuteWindow("", keyfunc.IP, 1)},
			`guard 2: the guard is nil`:       {validGuard, nil},
			`guard "a\n": Name "a\n" must be`: {newMinuteWindow("a\n", keyfunc.IP, 1)},
		}
		if b.Redis != nil {
			invalidGuards[`guard "g": Key is `+phoneKey.String()] = []middleware.Guard{newMinuteWindow("g", phoneKey, 1)}
		}
		for expected, guards := range invalidGuards {
			if _, err := e.Chain("api", guards...); err == nil || !strings.Contains(err.Error(), `chain "api", `+expected) {
				t.Errorf("got %v, expected %s", err, expected)
			}
		}
		for field, c := range map[string]middleware.Config{
			"Secret": {Secret: []byte("short")}, "TrustedProxies": {TrustedProxies: []string{"10.0.0.0/33"}},
			"IPv6Prefix": {IPv6Prefix: 129}, "Headers": {Headers: 9},
		} {
			if _, err := middleware.New(c); err == nil || !strings.Contains(err.Error(), field) {
				t.Errorf("a bad %s returned %v", field, err)
			}
		}
	})
}
