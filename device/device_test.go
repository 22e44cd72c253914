package device_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/device"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const firstIP, secondIP = "203.0.113.9", "198.51.100.7"

var (
	cookieGuard      = device.Cookie{Name: "device", Limit: 3}
	fingerprintGuard = device.Fingerprint{Name: "fingerprint", Key: keyfunc.Header("X-Install"), Limit: 3}
	twoPerDay        = ratelimit.Window{Name: "rate", Key: keyfunc.Device, Limit: 2, Per: 24 * time.Hour}
	// echoDevice responds with the device that was counted.
	echoDevice = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, _ := decision.Key(r, keyfunc.Device)
		io.WriteString(w, value)
	})
)

// newChain builds a chain on a new instance.
func newChain(t testing.TB, b weirtest.Backend, name string, guards ...middleware.Guard) *middleware.Chain {
	t.Helper()
	return weirtest.NewChain(t, weirtest.NewEngineOn(t, b), name, guards...)
}

type deviceResponse struct {
	status         int
	device, cookie string
}

func getWithCookie(h http.Handler, addr, cookie string) deviceResponse {
	response := weirtest.Get(h, addr, "Cookie", cookie)
	issued, _, _ := strings.Cut(response.Header().Get("Set-Cookie"), ";")
	return deviceResponse{response.Code, response.Body.String(), issued}
}

func TestDeviceLimitIsIndependentOfAddress(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		page := newChain(t, b, "page", cookieGuard).Handler(echoDevice)
		api := newChain(t, b, "api", twoPerDay, cookieGuard).Handler(echoDevice)
		cookie, otherCookie := getWithCookie(page, firstIP, "").cookie, getWithCookie(page, firstIP, "").cookie
		for i, step := range []struct {
			addr, cookie string
			expected     int
		}{
			{firstIP, cookie, 200}, {secondIP, "a=b; " + cookie, 200}, {firstIP, cookie, 429}, {"192.0.2.1", cookie, 429},
			{firstIP, otherCookie, 200},
		} {
			if got := getWithCookie(api, step.addr, step.cookie); got.status != step.expected || got.cookie != "" {
				t.Fatalf("step %d: got %+v, expected %d and no new cookie", i, got, step.expected)
			}
		}
	})
}

func TestCookieLimitIsSharedByChainsAndInstances(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		handlers := []http.Handler{
			newChain(t, b, "a", cookieGuard).Handler(echoDevice), newChain(t, b, "b", cookieGuard).Handler(echoDevice),
		}
		for range 2 {
			cookieCount := weirtest.CountConcurrently(40, func(i int) bool {
				got := getWithCookie(handlers[i%2], firstIP, "")
				if got.status != http.StatusOK {
					t.Errorf("got %+v, expected status 200", got)
				}
				return got.cookie != ""
			})[true]
			if cookieCount != 3 || getWithCookie(handlers[0], secondIP, "").cookie == "" {
				t.Fatalf("one address got %d cookies, expected 3 and one for another address", cookieCount)
			}
			b.Clock.Advance(time.Hour)
		}
	})
}

func TestRequestsWithoutValidCookieShareCounter(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		api := newChain(t, b, "api", cookieGuard, twoPerDay).Handler(echoDevice)
		for i := range 10 {
			got := getWithCookie(api, firstIP, fmt.Sprint("weir_device=", i))
			if admitted := i < 2; (got.status == http.StatusOK) != admitted || (got.cookie != "") != admitted {
				t.Fatalf("request %d: got %+v", i, got)
			}
		}
	})
}

func TestForgedAndExpiredCookiesAreIgnored(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		page := newChain(t, b, "page", cookieGuard).Handler(echoDevice)
		first := getWithCookie(page, firstIP, "")
		deviceID := getWithCookie(page, firstIP, first.cookie).device
		if deviceID == first.device || strings.HasSuffix(first.cookie, deviceID) {
			t.Fatalf("the cookie %q yields the device %q", first.cookie, deviceID)
		}
		for i := len("weir_device="); i < len(first.cookie); i++ {
			forged := []byte(first.cookie)
			forged[i] ^= 1
			if got := getWithCookie(page, firstIP, string(forged)).device; got != first.device {
				t.Fatalf("%s was accepted as device %q", forged, got)
			}
			if got := getWithCookie(page, firstIP, string(forged)+"; "+first.cookie).device; got != deviceID {
				t.Fatalf("%s caused the valid cookie to be ignored", forged)
			}
		}
		b.Clock.Advance(30*24*time.Hour - time.Second)
		if got := getWithCookie(page, firstIP, first.cookie); got.device != deviceID {
			t.Fatalf("before expiry: %+v", got)
		}
		b.Clock.Advance(time.Second)
		if got := getWithCookie(page, firstIP, first.cookie); got.device != first.device || got.cookie == "" {
			t.Fatalf("after expiry: %+v", got)
		}
	})
}

func TestSeveralGuardsSetOneCookie(t *testing.T) {
	inner := newChain(t, weirtest.Backend{}, "inner", cookieGuard, device.Cookie{Name: "another"})
	nested := newChain(t, weirtest.Backend{}, "outer", cookieGuard).Handler(inner.Handler(echoDevice))
	for proto, secure := range map[string]string{"http": "", "https": " Secure;"} {
		got := weirtest.Get(nested, firstIP, "X-Forwarded-Proto", proto).Header()["Set-Cookie"]
		expected := "; Path=/; Max-Age=2592000; HttpOnly;" + secure + " SameSite=Lax"
		if len(got) != 1 || !strings.HasSuffix(got[0], expected) {
			t.Errorf("got %q, expected one cookie that ends in %q", got, expected)
		}
	}
}

func TestOutageAdmitsWithoutCookie(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		if b.Redis == nil {
			return
		}
		page := newChain(t, b, "page", cookieGuard).Handler(echoDevice)
		b.Redis.Kill()
		if got := getWithCookie(page, firstIP, ""); got.status != http.StatusOK || got.cookie != "" {
			t.Fatalf("got %+v", got)
		}
	})
}

func TestFingerprintLimitsDevicesPerAddress(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b, twoPerDay, fingerprintGuard)
		for i, step := range []struct {
			addr, id string
			expected int
		}{
			{firstIP, "a", 200}, {secondIP, "a", 200}, {firstIP, "a", 429},
			{firstIP, "b", 200}, {firstIP, "c", 200}, {firstIP, "d", 429}, {firstIP, "b", 200},
			{secondIP, "ip=" + firstIP, 200}, // does not charge the counter of firstIP
			{firstIP, "", 200}, {firstIP, "", 200}, {firstIP, "", 429},
		} {
			if got := weirtest.Get(s, step.addr, "X-Install", step.id); got.Code != step.expected {
				t.Fatalf("step %d: got %d %s, expected %d", i, got.Code, got.Body, step.expected)
			}
		}
		if err := s.Chain.Reset(t.Context(), middleware.Keys{keyfunc.IP: firstIP}); err != nil {
			t.Fatal(err)
		}
		weirtest.Get(s, firstIP, "X-Install", "d").AssertAdmitted(t)
	})
}

func TestJobSetsDeviceExplicitly(t *testing.T) {
	for _, key := range []keyfunc.Key{keyfunc.Device, device.Known} {
		limit := twoPerDay
		limit.Key = key
		chain := newChain(t, weirtest.Backend{}, "api", cookieGuard, limit)
		for i, keys := range []middleware.Keys{{keyfunc.Device: "d"}, {keyfunc.Device: "d", keyfunc.IP: firstIP}, {keyfunc.Device: "d"}} {
			permit, err := chain.Allow(t.Context(), middleware.Job{Keys: keys})
			if (err == nil) != (i < 2) {
				t.Fatalf("%v, job %d: %v", key, i, err)
			}
			if err == nil {
				permit.Done(nil)
			}
		}
	}
}

var onePerKnownDevice = ratelimit.Window{Name: "known", Key: device.Known, Limit: 1, Per: time.Hour}

func TestKnownSkipsAddressFallback(t *testing.T) {
	type guards = []middleware.Guard
	engine := weirtest.NewEngineOn(t, weirtest.Backend{})
	cookie := getWithCookie(weirtest.NewChain(t, engine, "page", cookieGuard).Handler(echoDevice), firstIP, "").cookie
	for name, test := range map[string]struct {
		outer, inner guards
		header       []string // identifies a device
	}{
		"cookie":                          {nil, guards{cookieGuard}, []string{"Cookie", cookie}},
		"fingerprint":                     {nil, guards{fingerprintGuard}, []string{"X-Install", "ip=" + firstIP}},
		"cookie in the outer chain":       {guards{cookieGuard}, nil, []string{"Cookie", cookie}},
		"cookie in both chains":           {guards{cookieGuard}, guards{cookieGuard}, []string{"Cookie", cookie}},
		"fallback in the outer chain":     {guards{cookieGuard}, guards{fingerprintGuard}, []string{"X-Install", "a"}},
		"fallback after a cookie's value": {nil, guards{cookieGuard, fingerprintGuard}, []string{"Cookie", cookie}},
	} {
		t.Run(name, func(t *testing.T) {
			h := weirtest.NewChain(t, engine, name, append(test.inner, onePerKnownDevice)...).Handler(weirtest.OK)
			if test.outer != nil {
				h = weirtest.NewChain(t, engine, "outer "+name, test.outer...).Handler(h)
			}
			for range 3 {
				weirtest.Get(h, firstIP).AssertAdmitted(t)
			}
			weirtest.Get(h, firstIP, test.header...).AssertAdmitted(t)
			weirtest.AssertRefusedBy(t, weirtest.Get(h, firstIP, test.header...), "known")
		})
	}
}

func TestKnownSkipsJobWithoutDevice(t *testing.T) {
	chain := newChain(t, weirtest.Backend{}, "api", cookieGuard, onePerKnownDevice)
	for range 3 {
		permit, err := chain.Allow(t.Context(), middleware.Job{Keys: middleware.Keys{keyfunc.IP: firstIP}})
		if err != nil {
			t.Fatal(err)
		}
		permit.Done(nil)
	}
}

func TestConfigErrorNamesField(t *testing.T) {
	for _, test := range []struct {
		field string
		guard middleware.Guard
	}{
		{"Key", twoPerDay},
		{"Key", device.Fingerprint{Name: "d"}},
		{"Limit", device.Cookie{Name: "d", Limit: -1}},
		{"Per", device.Cookie{Name: "d", Per: 60}},
		{"MaxAge", device.Cookie{Name: "d", MaxAge: 3600}},
		{"CookieName", device.Cookie{Name: "d", CookieName: "a b"}},
		{"Domain", device.Cookie{Name: "d", Domain: "https://example.com"}},
	} {
		weirtest.AssertFieldError(t, test.field, []middleware.Guard{test.guard})
	}
}

// newServeFunc returns a function that serves a request with a valid cookie, under a limit on key.
func newServeFunc(t testing.TB, key keyfunc.Key, guards ...middleware.Guard) func() {
	guards = append(guards, ratelimit.Window{Name: "rate", Key: key, Limit: 1 << 30, Per: time.Hour})
	h := newChain(t, weirtest.Backend{}, "api", guards...).Handler(weirtest.OK)
	r, w := weirtest.NewRequest(firstIP, "/", "", "Cookie", getWithCookie(h, firstIP, "").cookie), weirtest.DiscardWriter{}
	return func() { h.ServeHTTP(w, r) }
}

func TestCookieAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector allocates")
	}
	baseline := testing.AllocsPerRun(100, newServeFunc(t, keyfunc.IP))
	withCookie := testing.AllocsPerRun(100, newServeFunc(t, keyfunc.Device, cookieGuard))
	if withCookie > baseline+1 { // one more stores the second key value for the handler
		t.Errorf("got %v allocations, and %v without the guard", withCookie, baseline)
	}
}

func BenchmarkCookie(b *testing.B) {
	serveRequest := newServeFunc(b, keyfunc.Device, cookieGuard)
	for b.Loop() {
		serveRequest()
	}
}
