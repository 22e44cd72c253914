package ratelimit_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/ratelimit"
)

// clientTimeout is how long a simulated client waits before it disconnects.
const clientTimeout = time.Second

// newWorkerPool returns a backend whose workers process requests in FIFO order, even if the
// client has disconnected. The service time is from 0.5 to 1.5 times meanServiceTime.
func newWorkerPool(workers int, meanServiceTime time.Duration) http.Handler {
	var mu sync.Mutex
	random, idleAt := rand.New(rand.NewPCG(1, 1)), make([]time.Time, workers)
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		mu.Lock()
		nextWorker := 0
		for i := range idleAt {
			if idleAt[i].Before(idleAt[nextWorker]) {
				nextWorker = i
			}
		}
		serviceTime := meanServiceTime/2 + time.Duration(random.Int64N(int64(meanServiceTime)))
		doneAt := time.Now().Add(max(time.Until(idleAt[nextWorker]), 0) + serviceTime)
		idleAt[nextWorker] = doneAt
		mu.Unlock()
		waitForResponse(r, time.Until(doneAt))
	})
}

// waitForResponse returns after latency, or when the client disconnects.
func waitForResponse(r *http.Request, latency time.Duration) {
	select {
	case <-time.After(latency):
	case <-r.Context().Done():
	}
}

// newContendedBackend returns a backend that shares its cores among all requests in flight.
// Each additional request per core adds 10% of contention overhead.
func newContendedBackend(cores int64, serviceTime time.Duration) http.Handler {
	var inFlight atomic.Int64
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		n := max(inFlight.Add(1), cores)
		defer inFlight.Add(-1)
		waitForResponse(r, time.Duration(float64(serviceTime)*float64(n)/float64(cores)*(1+float64(n-cores)/float64(10*cores))))
	})
}

// generateLoad sends requests at Poisson-distributed times for duration. It returns the rates
// per second of successful responses within clientTimeout (goodput) and of shed requests.
func generateLoad(h http.Handler, perSecond float64, duration time.Duration) (goodput, shedRate float64) {
	var successCount, shedCount atomic.Int64
	var wg sync.WaitGroup
	random, req := rand.New(rand.NewPCG(2, 2)), httptest.NewRequest(http.MethodGet, "/", nil)
	for end := time.Now().Add(duration); time.Now().Before(end); {
		wg.Go(func() {
			ctx, disconnect := context.WithCancel(context.Background())
			defer time.AfterFunc(clientTimeout, disconnect).Stop()
			w := httptest.NewRecorder()
			h.ServeHTTP(w, req.WithContext(ctx))
			if w.Code == http.StatusServiceUnavailable {
				shedCount.Add(1)
			} else if w.Code == http.StatusOK && ctx.Err() == nil && !time.Now().After(end) {
				successCount.Add(1)
			}
		})
		time.Sleep(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
	}
	wg.Wait()
	return float64(successCount.Load()) / duration.Seconds(), float64(shedCount.Load()) / duration.Seconds()
}

// This test logs the results that docs/overload.md lists.
func TestOverloadAtFiveTimesCapacity(t *testing.T) {
	duration := time.Minute
	if override := os.Getenv("WEIR_OVERLOAD"); override != "" {
		duration = must(time.ParseDuration(override))
	}
	for _, testCase := range []struct {
		name       string
		capacity   float64
		newBackend func() http.Handler
	}{
		{"10 workers", 200, func() http.Handler { return newWorkerPool(10, 50*time.Millisecond) }},
		{"10 cores", 200, func() http.Handler { return newContendedBackend(10, 50*time.Millisecond) }},
		{"4 slow workers", 40, func() http.Handler { return newWorkerPool(4, 100*time.Millisecond) }},
	} {
		capacity, newBackend := testCase.capacity, testCase.newBackend
		t.Run(testCase.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				runScenario := func(h http.Handler) (goodputPercent, shedAfter float64) {
					_, shedBefore := generateLoad(h, capacity/2, 10*time.Second)
					assertEqual(t, "shed at half of capacity", shedBefore, 0)
					goodput, _ := generateLoad(h, 5*capacity, duration)
					generateLoad(h, capacity/2, 10*time.Second)
					_, shedAfter = generateLoad(h, capacity/2, 10*time.Second)
					return 100 * goodput / capacity, shedAfter
				}
				unguarded, _ := runScenario(newBackend())
				guarded, shedAfter := runScenario(newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(newBackend()))
				t.Logf("goodput over %v: %.1f%% of capacity unguarded, %.1f%% guarded", duration, unguarded, guarded)
				if guarded < 80 || unguarded > 10 {
					t.Error("expected at least 80% guarded and at most 10% unguarded")
				}
				assertEqual(t, "shed after the overload", shedAfter, 0)
			})
		})
	}
}

func TestAdaptiveShedsNothingFromHealthyBackend(t *testing.T) {
	for _, load := range []struct {
		perSecond float64
		latency   time.Duration
	}{{5, 10 * time.Millisecond}, {300, 200 * time.Millisecond}, {20, 600 * time.Millisecond}} {
		t.Run(fmt.Sprint(load), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(newWorkerPool(500, load.latency))
				_, shedRate := generateLoad(h, load.perSecond, 30*time.Second)
				assertEqual(t, "shed", shedRate, 0)
			})
		})
	}
}

func TestAdaptiveRecoversFromStartingInAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(newWorkerPool(4, 100*time.Millisecond))
		if goodput, _ := generateLoad(h, 200, time.Minute); goodput < 0.8*40 {
			t.Errorf("goodput is %.0f per second, expected at least 80%% of 40", goodput)
		}
	})
}

func TestAdaptiveAdmitsHighConcurrencyWithVariableLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(3, 3))
		h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			mu.Lock()
			latency := min(900, 200*random.ExpFloat64()*random.ExpFloat64())
			mu.Unlock()
			time.Sleep(time.Duration(latency * float64(time.Millisecond)))
		}))
		generateLoad(h, 2000, 6*time.Second)
		_, shedRate := generateLoad(h, 2000, 10*time.Second)
		assertEqual(t, "shed with about 350 in flight", shedRate, 0)
	})
}

func TestAdaptiveIgnoresEarlyDisconnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(queryHandler)
		countAdmitted(h, "sleep=200ms", 200)
		countAdmitted(h, "sleep=150ms&disconnect&do=500", 500)
		statuses := weirtest.CountConcurrently(100, func(int) int { return sendQuery(h, "sleep=200ms").Code })
		assertEqual(t, "admitted", statuses[200], 100)
	})
}

func TestAdaptiveAdmitsBurstAfterLowConcurrency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(queryHandler)
		countAdmitted(h, "sleep=10ms", 5000)
		statuses := weirtest.CountConcurrently(100, func(int) int { return sendQuery(h, "sleep=10ms").Code })
		assertEqual(t, "admitted", statuses[200], 100)
	})
}

func TestAdaptiveShedsAsErrorsRise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var status atomic.Int64
		h := newChain(t, ratelimit.Adaptive{Name: "g"}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(int(status.Load()))
		}))
		status.Store(http.StatusUnauthorized)
		_, shedRate := generateLoad(h, 100, 20*time.Second)
		assertEqual(t, "shed after client errors", shedRate, 0)

		status.Store(http.StatusBadGateway)
		generateLoad(h, 100, 20*time.Second)
		if _, shedRate = generateLoad(h, 100, 10*time.Second); shedRate < 70 {
			t.Errorf("shed %.0f of 100 per second while every request fails, expected at least 70", shedRate)
		}
		status.Store(http.StatusOK)
		generateLoad(h, 100, 15*time.Second)
		_, shedRate = generateLoad(h, 100, 5*time.Second)
		assertEqual(t, "shed after recovery", shedRate, 0)
	})
}

func TestShedRequestIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain := newChain(t, newMinuteWindow(10), ratelimit.Adaptive{Name: "load", Max: 1})
		h := chain.Handler(queryHandler)
		go sendQuery(h, "sleep=1s")
		synctest.Wait()
		assertResponses(t, h, "", "503/1", "503/1")
		assertEqual(t, "code", sendQuery(h, "").ProblemCode, "overloaded")
		assertEqual(t, "used", getUsage(t, chain), 1)
		time.Sleep(2 * time.Second)
		assertResponses(t, h, "do=panic", "500")
		assertResponses(t, h, "", "200")
	})
}
