package ratelimit_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

var (
	ipLock     = ratelimit.Lock{Name: "g", Key: keyfunc.IP}
	singleSlot = ratelimit.Concurrency{Name: "g", Key: keyfunc.IP, Limit: 1}
)

func acquirePermit(t *testing.T, chain *middleware.Chain) *middleware.Permit {
	t.Helper()
	permit := must(chain.Allow(t.Context(), middleware.Job{Keys: clientKeys}))
	t.Cleanup(func() { permit.Done(nil) })
	return permit
}

// An unreliableStore is one instance's connection to a store. Its calls can fail or be delayed.
type unreliableStore struct {
	weirtest.FaultyStore
	nextCallDelay atomic.Int64
}

func (s *unreliableStore) Apply(ctx context.Context, ops []store.Op) (store.Time, error) {
	time.Sleep(time.Duration(s.nextCallDelay.Swap(0)))
	return s.FaultyStore.Apply(ctx, ops)
}

// newChainPair returns two instances on one store, and the first instance's connection to it.
func newChainPair(t *testing.T, guard middleware.Guard) (first, second *middleware.Chain, firstStore *unreliableStore) {
	t.Helper()
	sharedStore := must(memstore.New(memstore.Config{}))
	firstStore = &unreliableStore{FaultyStore: weirtest.FaultyStore{Store: sharedStore}}
	first = weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{Store: firstStore}), "test", guard)
	second = weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{Store: sharedStore}), "test", guard)
	return first, second, firstStore
}

func TestLockSerializesRequestsAcrossInstances(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var activeCount, overlapCount, conflictCount atomic.Int64
		claimCoupon := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			if activeCount.Add(1) > 1 {
				overlapCount.Add(1)
			}
			time.Sleep(200 * time.Microsecond)
			activeCount.Add(-1)
		})
		guard := ratelimit.Lock{Name: "coupon", Key: keyfunc.Field("coupon")}
		instances := []http.Handler{newChainOn(t, b, guard).Handler(claimCoupon), newChainOn(t, b, guard).Handler(claimCoupon)}
		statuses := weirtest.CountConcurrently(200, func(i int) int {
			for backoff := time.Millisecond; ; backoff = min(2*backoff, 50*time.Millisecond) {
				if status := sendQuery(instances[i%2], "coupon=SPRING").Code; status != http.StatusConflict {
					return status
				}
				conflictCount.Add(1)
				time.Sleep(backoff + time.Duration(i)*backoff/200)
			}
		})
		assertEqual(t, "admitted", statuses[200], 200)
		assertEqual(t, "overlaps", overlapCount.Load(), 0)
		assertEqual(t, "some requests conflicted", conflictCount.Load() > 0, true)
	})
}

func TestLeaseIsReleasedForEveryOutcome(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for _, guard := range (guardList{ipLock, singleSlot, middleware.Shadow(ipLock)}) {
			chain := newChainOn(t, b, guard)
			for _, query := range []string{"", "do=panic", "disconnect", "do=refund", "setcost=5", "do=500"} {
				sendQuery(chain.Handler(queryHandler), query)
				assertEqual(t, "held after ?"+query, getUsage(t, chain), 0)
			}
		}
	})
}

func TestLeaseIsRenewedDuringALongRequest(t *testing.T) {
	for expected, guard := range map[string]middleware.Guard{"409/1": ipLock, "429/1": singleSlot} {
		synctest.Test(t, func(t *testing.T) {
			first, second, _ := newChainPair(t, guard)
			go sendQuery(first.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				disconnectClient(r) // the handler continues after the disconnect
				time.Sleep(time.Hour)
			})), "")
			time.Sleep(time.Hour - time.Second)
			assertResponses(t, second.Handler(queryHandler), "", expected)
			time.Sleep(2 * time.Second)
			assertResponses(t, second.Handler(queryHandler), "", "200")
		})
	}
}

func TestLockCancelsContextBeforeLeaseExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, firstStore := newChainPair(t, ipLock)
		permit := acquirePermit(t, first)
		time.Sleep(time.Minute + time.Millisecond)
		firstStore.Failing.Store(true)
		time.Sleep(8 * time.Second)
		firstStore.Failing.Store(false)
		time.Sleep(time.Minute)
		assertEqual(t, "after a short outage", permit.Context().Err(), nil)

		firstStore.Failing.Store(true)
		<-permit.Context().Done()
		assertEqual(t, "cause", context.Cause(permit.Context()), ratelimit.ErrLockLost)
		assertResponses(t, first.Handler(queryHandler), "", "503/1")
		time.Sleep(3 * time.Second)
		assertResponses(t, second.Handler(queryHandler), "", "409/1")
		time.Sleep(time.Second)
		acquirePermit(t, second)

		firstStore.Failing.Store(false)
		permit.Done(nil)
		assertResponses(t, first.Handler(queryHandler), "", "409/1") // only the owner can release it
	})
}

func TestSlotOfDisconnectedInstanceExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, firstStore := newChainPair(t, singleSlot)
		permit := acquirePermit(t, first)
		firstStore.Failing.Store(true)
		time.Sleep(14 * time.Second)
		assertResponses(t, second.Handler(queryHandler), "", "429/1")
		time.Sleep(time.Second)
		assertResponses(t, second.Handler(queryHandler), "", "200")

		firstStore.Failing.Store(false)
		time.Sleep(time.Second)
		assertEqual(t, "in flight after reconnecting", getUsage(t, second), 1)
		assertEqual(t, "context error", permit.Context().Err(), nil)
	})
}

func TestRenewalAfterReleaseDoesNotReacquireLease(t *testing.T) {
	for _, guard := range (guardList{ipLock, singleSlot}) {
		synctest.Test(t, func(t *testing.T) {
			first, second, firstStore := newChainPair(t, guard)
			permit := acquirePermit(t, first)
			firstStore.nextCallDelay.Store(int64(time.Second))
			time.Sleep(4 * time.Second)
			permit.Done(nil)
			time.Sleep(time.Second)
			assertEqual(t, "held", getUsage(t, second), 0)
		})
	}
}

func TestShadowLockNeitherRefusesNorCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, firstStore := newChainPair(t, middleware.Shadow(ipLock))
		permit := acquirePermit(t, first)
		result, _ := decision.Of(acquirePermit(t, second).Request())
		assertEqual(t, "shadow refusals", len(result.Shadowed), 1)
		firstStore.Failing.Store(true)
		time.Sleep(time.Minute)
		assertEqual(t, "context", permit.Context().Err(), nil)
	})
}

func TestLeasesAndQuotasDuringRedisFailure(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	redisStore := must(redisstore.New(redis.Client(), redisstore.Config{Prefix: "test", Timeout: 5 * time.Second}))
	engine := weirtest.NewEngine(t, middleware.Config{Store: redisStore})
	shortLock := ipLock
	shortLock.Lease = 2 * time.Second
	lockChain := weirtest.NewChain(t, engine, "lock", shortLock)
	permit := acquirePermit(t, lockChain)
	time.Sleep(shortLock.Lease + 200*time.Millisecond)
	assertResponses(t, lockChain.Handler(queryHandler), "", "409/1")
	redis.Do("FLUSHALL")
	select {
	case <-permit.Context().Done():
		assertEqual(t, "cause", context.Cause(permit.Context()), ratelimit.ErrLockLost)
	case <-time.After(30 * time.Second):
		t.Error("the context was not canceled after the lock was deleted")
	}

	redis.Kill()
	assertResponses(t, lockChain.Handler(queryHandler), "", "503/1")
	assertResponses(t, weirtest.NewChain(t, engine, "quota", newQuota(ratelimit.Day, "UTC")).Handler(queryHandler), "", "503/1")
	concurrencyChain := weirtest.NewChain(t, engine, "concurrency", singleSlot)
	permit = acquirePermit(t, concurrencyChain)
	assertResponses(t, concurrencyChain.Handler(queryHandler), "", "429/1")
	permit.Done(nil)
	assertResponses(t, concurrencyChain.Handler(queryHandler), "", "200")
}
