package ratelimit_test

import (
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// assertCharges checks the amount that stays charged after each query.
func assertCharges(t *testing.T, window ratelimit.Window, expectedCharges map[string]int64) {
	t.Helper()
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		chain := buildChain()
		for query, expected := range expectedCharges {
			sendQuery(chain.Handler(queryHandler), query)
			assertEqual(t, "charged for ?"+query, getUsage(t, chain), expected)
			if err := chain.Reset(t.Context(), clientKeys); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestFinalCostIsCharged(t *testing.T) {
	window := newMinuteWindow(20)
	window.Cost, window.Costs.Func = 2, getQueryCost
	assertCharges(t, window, map[string]int64{
		"": 2, "cost=7": 7, "cost=20": 20, "cost=21": 0, "do=500": 2,
		"cost=7&setcost=3": 3, "cost=7&setcost=30": 30, "setcost=0": 0, "setcost=-4": 0, "setcost=9&do=refund": 0,
		"do=refund": 0, "disconnect&do=refund": 2, "do=refund&disconnectlast": 2,
		"setcost=1&disconnect": 2, "setcost=5&disconnect": 5,
	})
}

func TestNegativeAndHugeCostsAreRefused(t *testing.T) {
	window := newMinuteWindow(20)
	window.Costs.Func = getQueryCost
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		chain := buildChain()
		for _, query := range []string{"cost=-1", "cost=-9223372036854775808", "cost=9223372036854775807"} {
			assertResponses(t, chain.Handler(queryHandler), query, "429")
		}
		_, err := chain.Wait(t.Context(), middleware.Job{Keys: clientKeys, Cost: math.MaxInt64})
		if refusal, ok := errors.AsType[*middleware.Refusal](err); !ok || refusal.Code != "too_costly" {
			t.Errorf("job: got %v, expected too_costly", err)
		}
		sendQuery(chain.Handler(queryHandler), "setcost=9223372036854775807")
		assertEqual(t, "admitted after a huge final cost", countAdmitted(chain.Handler(queryHandler), "", 1), 0)
	})
}

func TestCostByRoute(t *testing.T) {
	window := newMinuteWindow(50)
	window.Costs = ratelimit.Costs{Key: keyfunc.Route, Values: map[string]int{"/export/{id}": 20}}
	chain, router := newChain(t, window), chi.NewRouter()
	router.Use(chain.Handler)
	router.Get("/export/{id}", queryHandler)
	router.Get("/lookup", queryHandler)
	for _, path := range []string{"/export/7", "/lookup"} {
		router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	assertEqual(t, "used", getUsage(t, chain), 21)
}

func TestRouteTablesMatchEquallyOnServeMuxAndChi(t *testing.T) {
	table := map[string]int{"/export": 20, "/orders": 2, "POST /orders": 5, "GET /search": 7}
	mux, router := http.NewServeMux(), chi.NewRouter()
	for _, pattern := range []string{"GET example.com/export", "GET /orders", "POST  /orders", "/search", "GET /lookup"} {
		mux.Handle(pattern, queryHandler)
		_, path, _ := strings.Cut(pattern, "/")
		router.Handle("/"+path, queryHandler)
	}
	const defaultValue = 1
	costs, tiers, overrides := newMinuteWindow(50), newMinuteWindow(defaultValue), newMinuteWindow(defaultValue)
	costs.Costs = ratelimit.Costs{Key: keyfunc.Route, Values: table}
	tiers.Tiers = ratelimit.Tiers{Key: keyfunc.Route, Limits: table}
	overrides.Key, overrides.Tiers = keyfunc.Route, ratelimit.Tiers{Overrides: table}
	for request, expected := range map[string]int{"GET /export": 20, "HEAD /export": 20, "GET /orders": 2, "POST /orders": 5,
		"GET /search": 7, "HEAD /search": 7, "POST /search": defaultValue,
		"GET /lookup": defaultValue, "GET /nowhere": defaultValue} {
		method, path, _ := strings.Cut(request, " ")
		for name, h := range map[string]http.Handler{"ServeMux": mux, "chi": router} {
			getHeader := func(guard ratelimit.Window, name string) string {
				return weirtest.Send(newChain(t, guard).Handler(h), httptest.NewRequest(method, path, nil)).Header().Get(name)
			}
			assertEqual(t, name+", remaining after "+request, getHeader(costs, "X-RateLimit-Remaining"), strconv.Itoa(50-expected))
			assertEqual(t, name+", tier of "+request, getHeader(tiers, "X-RateLimit-Limit"), strconv.Itoa(expected))
			assertEqual(t, name+", override of "+request, getHeader(overrides, "X-RateLimit-Limit"), strconv.Itoa(expected))
		}
	}
}

func TestCountingByOutcome(t *testing.T) {
	window := newMinuteWindow(5)
	window.Count = ratelimit.Failures
	assertCharges(t, window, map[string]int64{"": 0, "do=302": 0, "do=401": 1, "do=500": 1, "do=panic": 1,
		"do=fail": 1, "do=succeed+404": 0, "disconnect": 1, "do=refund+401": 0, "setcost=3&do=401": 3})
	window.FailureStatuses = []int{302, 401}
	assertCharges(t, window, map[string]int64{"": 0, "do=302": 1, "do=401": 1, "do=500": 0, "do=fail": 1,
		"do=succeed+302": 0})
	window.Count, window.FailureStatuses = ratelimit.Successes, nil
	assertCharges(t, window, map[string]int64{"": 1, "do=502": 0, "do=panic": 0, "do=fail": 0,
		"disconnect&do=502": 1})
}

func TestConcurrentFailuresCannotExceedLimit(t *testing.T) {
	window := newMinuteWindow(5)
	window.Count = ratelimit.Failures
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		h := buildChain().Handler(queryHandler)
		statuses := weirtest.CountConcurrently(100, func(int) int { return sendQuery(h, "sleep=5ms&do=401").Code })
		assertEqual(t, "admitted failures", statuses[401], 5)
	})
}

func TestTiersSelectLimit(t *testing.T) {
	window := newMinuteWindow(2)
	window.Key = userKey
	window.Tiers = ratelimit.Tiers{Key: planKey, Limits: map[string]int{"pro": 6, "suspended": 0},
		Overrides: map[string]int{"acme": 9}}
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		h := buildChain().Handler(queryHandler)
		for query, expected := range map[string]int{
			"user=guest": 2, "user=a&plan=unlisted": 2, "user=b&plan=pro": 6, "user=acme&plan=pro": 9,
		} {
			assertEqual(t, query, countAdmitted(h, query, 12), expected)
		}
		assertEqual(t, "after an upgrade", countAdmitted(h, "user=guest&plan=pro", 12), 4)
		assertResponses(t, h, "user=c&plan=suspended", "429")
		assertEqual(t, "code for a limit of 0", sendQuery(h, "user=c&plan=suspended").ProblemCode, "no_allowance")
		assertResponses(t, h, "user=c&plan=suspended&plan=pro", "400")
	})
}

func TestComputedLimitOfZeroOrLessAdmitsNothing(t *testing.T) {
	window := newMinuteWindow(2)
	window.Tiers.Func = func(r *http.Request, _ string) int { return getQueryInt(r, "limit") }
	guardsByName := newCountingGuards(window)
	guardsByName["queue"] = ratelimit.Queue{Name: "g", Key: window.Key, Limit: 1, Per: time.Second,
		MaxWait: time.Second, Tiers: window.Tiers}
	guardsByName["concurrency"] = ratelimit.Concurrency{Name: "g", Key: window.Key, Limit: 1, Tiers: window.Tiers}
	guardsByName["distinct"] = ratelimit.Distinct{Name: "g", Key: window.Key, Of: userKey, Limit: 1,
		Per: time.Minute, Tiers: window.Tiers}
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for name, guard := range guardsByName {
			t.Run(name, func(t *testing.T) {
				h := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), name, guard).Handler(queryHandler)
				assertResponses(t, h, "user=a&limit=1", "200")
				assertResponses(t, h, "user=a&limit=0", "429")
				assertResponses(t, h, "user=a&limit=-1", "429")
				assertResponses(t, h, "user=a&limit=9223372036854775807", "200")
			})
		}
	})
}

func TestOverrideKeyIsNormalized(t *testing.T) {
	window := newMinuteWindow(1)
	window.Tiers.Overrides = map[string]int{"::ffff:192.0.2.1": 3}
	assertEqual(t, "admitted", countAdmitted(newChain(t, window).Handler(queryHandler), "", 5), 3)
}

func TestHiddenGuardIsOmittedFromHeaders(t *testing.T) {
	window := newMinuteWindow(1)
	window.Hidden = true
	for name, guard := range newCountingGuards(window) {
		h := newChain(t, guard).Handler(queryHandler)
		for range 2 {
			assertEqual(t, name, sendQuery(h, "").Header().Get("X-RateLimit-Remaining"), "")
		}
	}
}

func TestStrikesByGuardType(t *testing.T) {
	causesBan := func(guard middleware.Guard) bool {
		clock := testenv.NewClock(weirtest.StartTime)
		chain := newChainOn(t, weirtest.Backend{Clock: clock}, guard, ban.Escalating{Name: "ban", Key: keyfunc.IP, Strikes: 2})
		for range 5 {
			if permit, err := chain.Allow(t.Context(), middleware.Job{Keys: clientKeys}); err == nil {
				defer permit.Done(nil)
			} else if err.(*middleware.Refusal).Code == "banned" { //nolint:errorlint // never wrapped
				return true
			}
			clock.Advance(time.Second)
		}
		return false
	}
	window := newMinuteWindow(1)
	for name, guard := range newCountingGuards(window) {
		assertEqual(t, name, causesBan(guard), true)
	}
	window.NoStrikes = true
	guardsWithoutStrikes := newCountingGuards(window)
	guardsWithoutStrikes["concurrency"] = ratelimit.Concurrency{Name: "g", Key: keyfunc.IP, Limit: 1}
	guardsWithoutStrikes["lock"] = ratelimit.Lock{Name: "g", Key: keyfunc.IP}
	guardsWithoutStrikes["adaptive"] = ratelimit.Adaptive{Name: "g", Max: 1}
	for name, guard := range guardsWithoutStrikes {
		assertEqual(t, name, causesBan(guard), false)
	}
}

func TestAllowListExemptsFromLimitsButNotQuotaOrLock(t *testing.T) {
	allow := ban.Allow{Name: "office", Ranges: []string{"192.0.2.0/24"}}
	for name, guard := range newCountingGuards(newMinuteWindow(1)) {
		expected := 3
		if name == "quota" {
			expected = 1
		}
		engine := weirtest.NewEngine(t, middleware.Config{Clock: testenv.NewClock(weirtest.StartTime).Now})
		assertEqual(t, name, countAdmitted(weirtest.NewChain(t, engine, "test", allow, guard).Handler(queryHandler), "", 3), expected)
	}
	chain := newChain(t, allow, ratelimit.Lock{Name: "g", Key: keyfunc.IP})
	defer must(chain.Allow(t.Context(), middleware.Job{Keys: clientKeys})).Done(nil)
	assertResponses(t, chain.Handler(queryHandler), "", "409/1")
}

func TestJobsAndRequestsShareCounters(t *testing.T) {
	window := newMinuteWindow(10)
	window.Count, window.FailureStatuses = ratelimit.Failures, []int{401}
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		chain := buildChain()
		must(chain.Allow(t.Context(), middleware.Job{Keys: clientKeys, Cost: 4})).Done(nil)
		must(chain.Allow(t.Context(), middleware.Job{Keys: clientKeys, Cost: 9})).Done(errors.New("failed"))
		assertEqual(t, "sum of two inspections", getUsage(t, chain)+getUsage(t, chain), 18)
		assertResponses(t, chain.Handler(queryHandler), "do=401", "401")
		assertEqual(t, "admitted", countAdmitted(chain.Handler(queryHandler), "", 1), 0)
		assertEqual(t, "GiveBack error", chain.GiveBack(t.Context(), clientKeys, "g", 3), nil)
		assertEqual(t, "used", getUsage(t, chain), 7)
	})
}

func TestInspectAndResetDistinctByItsKeyAlone(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		chain := newChainOn(t, b, ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: userKey, Limit: 1, Per: time.Minute})
		assertResponses(t, chain.Handler(queryHandler), "user=a", "200")
		assertEqual(t, "used", getUsage(t, chain), 1)
		assertEqual(t, "reset", chain.Reset(t.Context(), clientKeys), nil)
		assertResponses(t, chain.Handler(queryHandler), "user=b", "200")
	})
}

func TestCountingGuardAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector allocates")
	}
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	var w http.ResponseWriter = weirtest.DiscardWriter{}
	for name, guard := range newCountingGuards(newMinuteWindow(1e6)) {
		h := newChain(t, guard).Handler(http.HandlerFunc(func(got http.ResponseWriter, _ *http.Request) {
			if _, ok := got.(weirtest.DiscardWriter); !ok {
				t.Fatalf("%s wraps the writer", name)
			}
		}))
		// The engine allocates the handler's copy of the request and a header value.
		if n := testing.AllocsPerRun(1000, func() { h.ServeHTTP(w, req) }); n > 2 {
			t.Errorf("%s: %v allocations, expected at most 2", name, n)
		}
	}
}
