package decision_test

import (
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
)

const clientIP = "203.0.113.9"

func newWindow(name string, count ratelimit.Count) ratelimit.Window {
	return ratelimit.Window{Name: name, Key: keyfunc.IP, Limit: 1000, Per: time.Hour, Count: count}
}

func newHandler(f func(*http.Request)) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { f(r) })
}

func TestCallsOutsideChainHaveNoEffect(t *testing.T) {
	r := weirtest.NewRequest(clientIP, "/", "")
	decision.Refund(r)
	decision.Refund(r, "ip")
	decision.SetCost(r, "ip", 5)
	decision.Fail(r)
	decision.Succeed(r)
	decision.Strike(r, "early")
	if d, ok := decision.Of(r); ok || d.Chain != nil {
		t.Errorf("Of returned %+v, %v", d, ok)
	}
	if value, ok := decision.Key(r, keyfunc.IP); ok || value != "" {
		t.Errorf("Key returned %q, %v", value, ok)
	}
	if addr, ok := decision.Addr(r); ok || addr.IsValid() {
		t.Errorf("Addr returned %v, %v", addr, ok)
	}

	h := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api",
		ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 1}, newWindow("ip", ratelimit.Successes)).Handler(weirtest.OK)
	weirtest.Send(h, r).AssertAdmitted(t)
	if remaining := weirtest.Send(h, r).AssertAdmitted(t).Header().Get("X-RateLimit-Remaining"); remaining != "998" {
		t.Errorf("reports made outside the chain had an effect: %s remaining", remaining)
	}
}

func TestHandlerReadsDecisionAndKeyValues(t *testing.T) {
	c := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", newWindow("ip", ratelimit.All))
	weirtest.Get(c.Handler(newHandler(func(r *http.Request) {
		d, _ := decision.Of(r)
		network, _ := decision.Key(r, keyfunc.IP)
		addr, _ := decision.Addr(r)
		if d.Chain != c || d.Remaining != 999 || network != "2001:db8::/64" || addr.String() != "2001:db8::1" {
			t.Errorf("got %+v for %s in %s", d, addr, network)
		}
		if value, ok := decision.Key(r, keyfunc.Route); ok {
			t.Errorf("a key that no guard uses is %q", value)
		}
	})), "[2001:db8::1]").AssertAdmitted(t)
}

func TestReportsApplyToNamedGuards(t *testing.T) {
	for name, c := range map[string]struct {
		report func(*http.Request)
		used   [3]int64 // strikes, all, failures
	}{
		"nothing":         {func(*http.Request) {}, [3]int64{0, 1, 0}},
		"Refund":          {func(r *http.Request) { decision.Fail(r); decision.Refund(r) }, [3]int64{0, 0, 0}},
		"Refund by name":  {func(r *http.Request) { decision.Fail(r); decision.Refund(r, "all") }, [3]int64{0, 0, 1}},
		"SetCost":         {func(r *http.Request) { decision.SetCost(r, "all", 7) }, [3]int64{0, 7, 0}},
		"a negative cost": {func(r *http.Request) { decision.SetCost(r, "all", -7) }, [3]int64{0, 0, 0}},
		"Fail":            {decision.Fail, [3]int64{0, 1, 1}},
		"Succeed":         {func(r *http.Request) { decision.Fail(r); decision.Succeed(r) }, [3]int64{0, 1, 0}},
		"Strike":          {func(r *http.Request) { decision.Strike(r, "probing") }, [3]int64{1, 1, 0}},
	} {
		chain := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api",
			ban.Escalating{Name: "abuse", Key: keyfunc.IP}, newWindow("all", ratelimit.All), newWindow("failures", ratelimit.Failures))
		weirtest.Get(chain.Handler(newHandler(c.report)), clientIP).AssertAdmitted(t)
		counts, err := chain.Inspect(t.Context(), middleware.Keys{keyfunc.IP: clientIP})
		if err != nil {
			t.Fatal(err)
		}
		for i, expected := range c.used {
			if got := counts[i].Used(); got != expected {
				t.Errorf("%s: %s has %d, expected %d", name, counts[i].Guard(), got, expected)
			}
		}
	}
}

func TestUnknownGuardIsLoggedAtABoundedRate(t *testing.T) {
	log, now := new(weirtest.Log), time.Now()
	e := weirtest.NewEngine(t, middleware.Config{Logger: log.Logger(), Clock: func() time.Time { return now }})
	outer, inner := weirtest.NewChain(t, e, "outer", newWindow("outer", ratelimit.All)), weirtest.NewChain(t, e, "inner", newWindow("points", ratelimit.All))
	serve := func(f func(*http.Request)) {
		weirtest.Get(outer.Handler(inner.Handler(newHandler(f))), clientIP).AssertAdmitted(t)
	}

	serve(func(r *http.Request) { decision.SetCost(r, "points", 2); decision.Refund(r, "outer") })
	if log.String() != "" {
		t.Fatalf("known guards were logged:\n%s", log)
	}
	for range 100 {
		serve(func(r *http.Request) { decision.SetCost(r, "pionts", 2); decision.Refund(r, "outer", "otuer") })
	}
	if got := log.String(); strings.Count(got, "guard=pionts") != 10 || strings.Count(got, "guard=otuer") != 10 {
		t.Errorf("the log is\n%s", got)
	}
}
