package ratelimit_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// A modelRequest is a request in a simulated history.
type modelRequest struct {
	sentAt time.Time
	cost   int
	userID string
}

// A model reports whether next is admitted, given all the requests admitted before it.
type model func(history []modelRequest, next modelRequest) bool

// newWindowModel admits a request if the total cost in its window stays within limit.
func newWindowModel(limit int, inSameWindow func(earlier, now time.Time) bool) model {
	return func(history []modelRequest, next modelRequest) bool {
		totalCost := next.cost
		for _, request := range history {
			if inSameWindow(request.sentAt, next.sentAt) {
				totalCost += request.cost
			}
		}
		return totalCost <= limit
	}
}

// newBucketModel admits a request if no interval that ends with it costs more than burst plus the refill.
func newBucketModel(limit, burst int, per time.Duration) model {
	return func(history []modelRequest, next modelRequest) bool {
		totalCost := 0
		for _, request := range slices.Backward(append(slices.Clip(history), next)) {
			if totalCost += request.cost; time.Duration(totalCost-burst)*per > next.sentAt.Sub(request.sentAt)*time.Duration(limit) {
				return false
			}
		}
		return true
	}
}

func newDistinctModel(limit int, per time.Duration) model {
	return func(history []modelRequest, next modelRequest) bool {
		users := map[string]bool{next.userID: true}
		for _, request := range history {
			if next.sentAt.Sub(request.sentAt) < per {
				users[request.userID] = true
			}
		}
		return len(users) <= limit
	}
}

// runJob reports whether the job is admitted, and otherwise its retry delay.
func runJob(t *testing.T, chain *middleware.Chain, request modelRequest) (admitted bool, retryDelay time.Duration) {
	t.Helper()
	keys := middleware.Keys{keyfunc.IP: clientIP, userKey: request.userID}
	permit, err := chain.Allow(t.Context(), middleware.Job{Keys: keys, Cost: int64(request.cost)})
	if refusal, ok := errors.AsType[*middleware.Refusal](err); ok {
		return false, refusal.RetryAfter
	}
	must(permit, err).Done(nil)
	return true, 0
}

func TestGuardsAgreeWithNaiveModels(t *testing.T) {
	kolkata := must(time.LoadLocation("Asia/Kolkata"))
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for seed := range uint64(4) {
			random := rand.New(rand.NewPCG(seed, 5))
			limit, burst, per := 2+random.IntN(12), 2+random.IntN(12), time.Hour
			window := ratelimit.Window{Name: "g", Key: keyfunc.IP, Limit: limit, Per: per}
			for _, testCase := range []struct {
				name   string
				guard  middleware.Guard
				admits model
			}{
				{"window", window, newWindowModel(limit, func(a, b time.Time) bool { return b.Sub(a) < per })},
				{"fixed", ratelimit.Fixed(window),
					newWindowModel(limit, func(a, b time.Time) bool { return a.Truncate(per).Equal(b.Truncate(per)) })},
				{"quota", ratelimit.Quota{Name: "g", Key: window.Key, Limit: limit, Period: ratelimit.Hour, Zone: kolkata},
					newWindowModel(limit, func(a, b time.Time) bool {
						return a.In(kolkata).Format("01-02 15") == b.In(kolkata).Format("01-02 15")
					})},
				{"bucket", ratelimit.Bucket{Name: "g", Key: window.Key, Limit: limit, Per: per, Burst: burst},
					newBucketModel(limit, burst, per)},
				{"distinct", ratelimit.Distinct{Name: "g", Key: window.Key, Of: userKey, Limit: limit, Per: per},
					newDistinctModel(limit, per)},
			} {
				name := testCase.name + strconv.FormatUint(seed, 10)
				chain := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), name, testCase.guard)
				var history []modelRequest
				for range 150 {
					b.Clock.Advance(time.Duration(random.IntN(3)*random.IntN(240)) * time.Second)
					next := modelRequest{b.Clock.Now(), 1 + random.IntN(3), strconv.Itoa(random.IntN(40))}
					isAdmittedAfter := func(d time.Duration) bool {
						return testCase.admits(history, modelRequest{next.sentAt.Add(d), next.cost, next.userID})
					}
					switch admitted, retryDelay := runJob(t, chain, next); {
					case admitted != isAdmittedAfter(0):
						t.Fatalf("%s: admitted is %v for %v after %v", name, admitted, next, history)
					case admitted:
						history = append(history, next)
					case retryDelay == 0 && isAdmittedAfter(1000*time.Hour),
						retryDelay > 0 && (!isAdmittedAfter(retryDelay) || isAdmittedAfter(retryDelay-time.Microsecond)):
						t.Fatalf("%s: %v is not the retry delay of %v after %v", name, retryDelay, next, history)
					}
				}
				if len(history) == 0 || len(history) == 150 {
					t.Errorf("%s admitted %d of 150, expected both admissions and refusals", name, len(history))
				}
			}
		}
	})
}

func TestBucketAgreesWithXTimeRate(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for seed := range uint64(5) {
			// With powers of two, the floating-point arithmetic of x/time/rate is exact.
			random := rand.New(rand.NewPCG(seed, 6))
			limit, burst := 1+random.IntN(20), 1+random.IntN(20)
			reference := rate.NewLimiter(rate.Limit(limit)/1024, burst)
			chain := newChainOn(t, b, ratelimit.Bucket{Name: strconv.FormatUint(seed, 10), Key: keyfunc.IP,
				Limit: limit, Per: 1024 * time.Second, Burst: burst})
			for i := range 400 {
				b.Clock.Advance(time.Duration(random.IntN(2)*random.IntN(4096/limit)) * time.Second)
				next := modelRequest{b.Clock.Now(), 1 + random.IntN(4), "a"}
				if admitted, _ := runJob(t, chain, next); admitted != reference.AllowN(next.sentAt, next.cost) {
					t.Fatalf("seed %d, request %d: admitted is %v, unlike x/time/rate", seed, i, admitted)
				}
			}
		}
	})
}

func TestQueueAgreesWithANaiveModel(t *testing.T) {
	const interval, maxWait = 100 * time.Millisecond, 700 * time.Millisecond
	synctest.Test(t, func(t *testing.T) {
		chain := newChain(t, ratelimit.Queue{Name: "g", Key: keyfunc.IP, Limit: 10, Per: time.Second, MaxWait: maxWait})
		random := rand.New(rand.NewPCG(7, 7))
		var nextSlotAt time.Time
		for i := range 1000 {
			time.Sleep(time.Duration(random.IntN(2)*random.IntN(700)) * time.Millisecond)
			next := modelRequest{time.Now(), 1 + random.IntN(3), "a"}
			delay := max(nextSlotAt.Sub(next.sentAt), 0)
			isWithinMaxWait := delay <= maxWait
			if isWithinMaxWait {
				nextSlotAt = next.sentAt.Add(delay + time.Duration(next.cost)*interval)
			}
			go func() {
				admitted, retryDelay := runJob(t, chain, next)
				elapsed := time.Since(next.sentAt)
				if admitted != isWithinMaxWait || admitted && elapsed != delay || !admitted && retryDelay != delay-maxWait {
					t.Errorf("request %d, expected delay %v: admitted is %v after %v, retry after %v",
						i, delay, admitted, elapsed, retryDelay)
				}
			}()
			synctest.Wait()
		}
		time.Sleep(time.Second)
	})
}

func TestConcurrencyAgreesWithANaiveModel(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		guard := ratelimit.Concurrency{Name: "g", Key: keyfunc.IP, Limit: 8, Lease: time.Hour}
		chains, random := []*middleware.Chain{newChainOn(t, b, guard), newChainOn(t, b, guard)}, rand.New(rand.NewPCG(8, 8))
		var permits [6]*middleware.Permit
		var costs [6]int64
		var totalCost int64
		for range 400 {
			b.Clock.Advance(time.Second)
			i, cost := random.IntN(len(permits)), 1+random.Int64N(4)
			if permits[i] != nil {
				permits[i].Done(nil)
				permits[i], totalCost = nil, totalCost-costs[i]
				continue
			}
			permit, err := chains[i%2].Allow(t.Context(), middleware.Job{Keys: clientKeys, Cost: cost})
			if (err == nil) != (totalCost+cost <= 8) {
				t.Fatalf("a cost of %d with %d in flight: %v", cost, totalCost, err)
			}
			if err == nil {
				defer permit.Done(nil)
				permits[i], costs[i], totalCost = permit, cost, totalCost+cost
			}
		}
	})
}
