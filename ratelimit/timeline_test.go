package ratelimit_test

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// A step sets the clock to offset after the start, and sends query once for each
// space-separated response in expected. See assertResponses for the format.
type step struct{ offset, query, expected string }

func runSteps(t *testing.T, guard middleware.Guard, steps ...step) {
	t.Helper()
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h := newChainOn(t, b, guard).Handler(queryHandler)
		for _, step := range steps {
			t.Log("at", step.offset)
			b.Clock.Set(weirtest.StartTime.Add(must(time.ParseDuration(step.offset))))
			assertResponses(t, h, step.query, strings.Fields(step.expected)...)
		}
	})
}

func TestRetryAfterIsExpiryOfOldestCharge(t *testing.T) {
	runSteps(t, newMinuteWindow(2), step{"0s", "", "200"}, step{"10s", "", "200"},
		step{"20s", "", "429/40"}, step{"59.8s", "", "429/1"}, step{"60s", "", "200 429/10"})
}

func TestFixedWindowsEndOnMultiplesOfPer(t *testing.T) {
	runSteps(t, ratelimit.Fixed(newMinuteWindow(2)), step{"59s", "", "200 200 429/1"}, step{"60s", "", "200 200 429/60"})
}

func TestBucketKeepsStateUntilRefilled(t *testing.T) {
	runSteps(t, ratelimit.Bucket{Name: "g", Key: keyfunc.IP, Limit: 1, Per: 10 * time.Second},
		step{"0s", "", "200"}, step{"2s", "", "429/8"}, step{"4s", "", "429/6"}, step{"6s", "", "429/4"}, step{"8s", "", "429/2"},
		step{"10s", "", "200"}, step{"12s", "", "429/8"}, step{"14s", "", "429/6"},
		step{"16s", "", "429/4"}, step{"18s", "", "429/2"})
}

func TestCostAboveBurstIsRefusedWithoutRetryAfter(t *testing.T) {
	runSteps(t, ratelimit.Bucket{Name: "g", Key: keyfunc.IP, Limit: 100, Per: time.Hour, Burst: 5,
		Costs: ratelimit.Costs{Func: getQueryCost}},
		step{"0s", "cost=6", "429"}, step{"0s", "cost=5", "200 429/180"})
}

func TestDistinctCountsValuesNotRequests(t *testing.T) {
	runSteps(t, ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: userKey, Limit: 2, Per: time.Minute},
		step{"0s", "user=a", "200 200 200"}, step{"10s", "user=b", "200"}, step{"20s", "user=c", "429/40"},
		step{"30s", "user=a", "200"}, step{"30s", "user=c", "429/40"}, step{"30s", "", "400"}, step{"70s", "user=c", "200"})
}

func TestDistinctRefundRemovesOnlyWhatTheRequestAdded(t *testing.T) {
	runSteps(t, ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: userKey, Limit: 1, Per: time.Minute, Count: ratelimit.Failures},
		step{"0s", "user=a", "200"}, step{"1s", "user=b&do=401", "401"},
		step{"2s", "user=b", "200"}, step{"3s", "user=c", "429/59"})
}

func TestDistinctSkipsRequestWithoutOptionalValue(t *testing.T) {
	runSteps(t, ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: userKey.Optional(), Limit: 1, Per: time.Minute},
		step{"0s", "user=a", "200"}, step{"0s", "", "200 200"}, step{"0s", "user=b", "429/60"})
}

func TestWarmUpIncreasesRateOfColdKey(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		bucket := ratelimit.Bucket{Name: "g", Key: keyfunc.IP, Limit: 30, Per: time.Minute, WarmUp: 3 * time.Minute}
		h := newChainOn(t, b, bucket).Handler(queryHandler)
		assertEqual(t, "a cold burst", countAdmitted(h, "", 10), 1)
		var admittedByMinute [4]int
		for second := range 240 {
			b.Clock.Advance(time.Second)
			admittedByMinute[second/60] += countAdmitted(h, "", 1)
		}
		if m := admittedByMinute; m[0] < 10 || m[0] > 13 || m[1] <= m[0] || m[2] <= m[1] || m[3] < 29 || m[3] > 30 {
			t.Errorf("admitted in each minute: %v, expected an increase from 10 to 30", m)
		}
		b.Clock.Advance(time.Minute + time.Second)
		assertEqual(t, "a warm burst", countAdmitted(h, "", 40), 30)
		b.Clock.Advance(5 * time.Minute)
		assertEqual(t, "a burst after an idle period", countAdmitted(h, "", 10), 1)
	})
}

// newCountingGuards returns each rate limit that refuses without a delay, with the
// settings of window. With a stopped clock they all behave identically.
func newCountingGuards(window ratelimit.Window) map[string]middleware.Guard {
	return map[string]middleware.Guard{
		"window": window,
		"fixed":  ratelimit.Fixed(window),
		"bucket": ratelimit.Bucket{Name: window.Name, Key: window.Key, Limit: window.Limit, Per: window.Per,
			Tiers: window.Tiers, Cost: window.Cost, Costs: window.Costs, Count: window.Count,
			FailureStatuses: window.FailureStatuses, Hidden: window.Hidden, NoStrikes: window.NoStrikes},
		"quota": ratelimit.Quota{Name: window.Name, Key: window.Key, Limit: window.Limit, Period: ratelimit.Hour,
			Tiers: window.Tiers, Cost: window.Cost, Costs: window.Costs, Count: window.Count,
			FailureStatuses: window.FailureStatuses, Hidden: window.Hidden, NoStrikes: window.NoStrikes},
	}
}

// forEachCountingGuard runs test for each of newCountingGuards, on both stores. Each
// call of buildChain creates one more instance.
func forEachCountingGuard(t *testing.T, window ratelimit.Window,
	test func(t *testing.T, b weirtest.Backend, buildChain chainBuilder)) {
	t.Helper()
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for name, guard := range newCountingGuards(window) {
			t.Run(name, func(t *testing.T) {
				b.Clock.Set(weirtest.StartTime)
				test(t, b, func(extraGuards ...middleware.Guard) *middleware.Chain {
					engine := weirtest.NewEngineOn(t, b)
					return weirtest.NewChain(t, engine, name, append(guardList{guard}, extraGuards...)...)
				})
			})
		}
	})
}

type chainBuilder = func(...middleware.Guard) *middleware.Chain

func TestStoppedClockAdmitsExactlyLimit(t *testing.T) {
	forEachCountingGuard(t, newMinuteWindow(5), func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		assertEqual(t, "admitted", countAdmitted(buildChain().Handler(queryHandler), "", 20), 5)
	})
}

func TestClockSteppingBackAdmitsNothingExtra(t *testing.T) {
	forEachCountingGuard(t, newMinuteWindow(5), func(t *testing.T, b weirtest.Backend, buildChain chainBuilder) {
		h := buildChain().Handler(queryHandler)
		assertEqual(t, "admitted", countAdmitted(h, "", 5), 5)
		b.Clock.Advance(-time.Minute)
		assertEqual(t, "admitted a minute earlier", countAdmitted(h, "", 3), 0)
		b.Clock.Advance(time.Minute)
		assertEqual(t, "admitted back at the start", countAdmitted(h, "", 3), 0)
	})
}

func TestParallelRequestsOverTwoInstances(t *testing.T) {
	window := newMinuteWindow(10)
	window.Key = userKey
	forEachCountingGuard(t, window, func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		chains := []*middleware.Chain{buildChain(), buildChain()}
		started, release := make(chan bool), make(chan bool)
		defer close(release)
		blockingHandler := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { close(started); <-release })
		go sendQuery(chains[0].Handler(blockingHandler), "user=slow")
		<-started
		statuses := weirtest.CountConcurrently(200, func(i int) int {
			return sendQuery(chains[i%2].Handler(queryHandler), "user=a").Code
		})
		assertEqual(t, "admitted", statuses[200], 10)
		assertEqual(t, "refused", statuses[429], 190)
	})
}

func TestRouteRefusalIsNotChargedToGroup(t *testing.T) {
	forEachCountingGuard(t, newMinuteWindow(10), func(t *testing.T, _ weirtest.Backend, buildChain chainBuilder) {
		group := buildChain()
		routeLimit := ratelimit.Window{Name: "route", Key: keyfunc.IP, Limit: 3, Per: time.Minute}
		route := must(group.With(group.Name()+" route", routeLimit))
		assertEqual(t, "admitted on the route", countAdmitted(route.Handler(queryHandler), "", 5), 3)
		assertEqual(t, "remaining in the group", countAdmitted(group.Handler(queryHandler), "", 10), 7)
	})
}

func TestRefundAppliesOnceToItsOwnCharge(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		chain := newChainOn(t, b, ratelimit.Fixed(newMinuteWindow(5)))
		b.Clock.Advance(59 * time.Second)
		admitted := 0
		sendQuery(chain.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			b.Clock.Advance(2 * time.Second)
			admitted = countAdmitted(chain.Handler(queryHandler), "", 2)
			decision.Refund(r)
			decision.Refund(r, "g")
		})), "")
		assertEqual(t, "admitted in the second minute", admitted+countAdmitted(chain.Handler(queryHandler), "", 10), 5)
	})
}

func TestCountersSurviveChangedLimitAndPer(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		assertResponses(t, newChainOn(t, b, newMinuteWindow(3)).Handler(queryHandler), "", "200", "200", "200")
		b.Clock.Advance(10 * time.Second)
		raisedLimitHandler := newChainOn(t, b, newMinuteWindow(5)).Handler(queryHandler)
		header := sendQuery(raisedLimitHandler, "").Header()
		assertEqual(t, "headers", header.Get("X-RateLimit-Remaining")+" of "+header.Get("X-RateLimit-Limit"), "1 of 5")
		assertResponses(t, newChainOn(t, b, newMinuteWindow(1)).Handler(queryHandler), "", "429/60")

		longerWindow := newMinuteWindow(4)
		longerWindow.Per = 2 * time.Minute
		h := newChainOn(t, b, longerWindow).Handler(queryHandler)
		assertResponses(t, h, "", "429/110")
		b.Clock.Advance(109 * time.Second)
		assertResponses(t, h, "", "429/1")
		b.Clock.Advance(time.Second)
		assertResponses(t, h, "", "200")
	})
}

func TestLimitHoldsAcrossMinuteBoundary(t *testing.T) {
	defer slog.SetLogLoggerLevel(slog.SetLogLoggerLevel(slog.LevelError))
	synctest.Test(t, func(t *testing.T) {
		h := ratelimit.Limit(100, time.Minute, keyfunc.IP)(queryHandler)
		assertResponses(t, h, "", "200")
		time.Sleep(58200 * time.Millisecond)
		admitted := 0
		for range 600 {
			admitted += countAdmitted(h, "", 5)
			time.Sleep(100 * time.Millisecond)
		}
		assertEqual(t, "admitted in the next minute", admitted, 100)
	})
}
