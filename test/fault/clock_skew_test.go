package fault_test

import (
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

const clientIP = "203.0.113.9"

// skewedInstances has three instances, whose clocks are behind, equal to and ahead of the store's.
type skewedInstances []http.Handler

func newSkewedInstances(t *testing.T, openStore func() store.Store, now func() time.Time, guards ...middleware.Guard) skewedInstances {
	var instances skewedInstances
	for _, skew := range []time.Duration{-7 * time.Minute, 0, 11 * time.Minute} {
		clock := func() time.Time { return now().Add(skew) }
		engine := weirtest.NewEngine(t, middleware.Config{Store: openStore(), Secret: weirtest.Secret, Clock: clock})
		instances = append(instances, weirtest.NewChain(t, engine, "api", guards...).Handler(weirtest.OK))
	}
	return instances
}

func (instances skewedInstances) assertAllAdmit(t *testing.T, reset time.Time) {
	t.Helper()
	for i, h := range instances {
		got := weirtest.Get(h, clientIP).AssertAdmitted(t).Header().Get("X-RateLimit-Reset")
		if expected := strconv.FormatInt(reset.Unix(), 10); got != expected {
			t.Errorf("instance %d: X-RateLimit-Reset is %s, expected %s", i, got, expected)
		}
	}
}

func (instances skewedInstances) assertAllRefuse(t *testing.T, problemCode string, seconds int) {
	t.Helper()
	for _, h := range instances {
		weirtest.Get(h, clientIP).AssertRetryAfter(t, problemCode, seconds)
	}
}

// Each limit is exhausted two minutes before midnight, when the fast clock is already
// in the next day. It resets at midnight, when the slow clock is still in the previous day.
func TestSkewedInstancesAgreeOnLimits(t *testing.T) {
	for name, tc := range map[string]struct {
		guard       middleware.Guard
		problemCode string
		period      time.Duration
	}{
		"window": {ratelimit.Window{Name: "g", Key: keyfunc.IP, Limit: 3, Per: 2 * time.Minute}, "rate_limited", 2 * time.Minute},
		"fixed":  {ratelimit.Fixed{Name: "g", Key: keyfunc.IP, Limit: 3, Per: 4 * time.Minute}, "rate_limited", 4 * time.Minute},
		"quota":  {ratelimit.Quota{Name: "g", Key: keyfunc.IP, Limit: 3, Period: ratelimit.Day}, "quota_exceeded", 24 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
				midnight := weirtest.StartTime.Add(24 * time.Hour)
				b.Clock.Set(midnight.Add(-2 * time.Minute))
				instances := newSkewedInstances(t, b.Open, b.Clock.Now, tc.guard)
				instances.assertAllAdmit(t, midnight)
				instances.assertAllRefuse(t, tc.problemCode, 120)
				b.Clock.Set(midnight.Add(-time.Second))
				instances.assertAllRefuse(t, tc.problemCode, 1)
				b.Clock.Set(midnight)
				instances.assertAllAdmit(t, midnight.Add(tc.period))
				instances.assertAllRefuse(t, tc.problemCode, int(tc.period.Seconds()))
			})
		})
	}
}

func TestSkewedInstancesAgreeOnBans(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 2, Base: 5 * time.Minute}
		window := ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 3, Per: time.Minute}
		instances := newSkewedInstances(t, b.Open, b.Clock.Now, abuse, window)
		for _, banDuration := range []time.Duration{5 * time.Minute, 10 * time.Minute} {
			instances.assertAllAdmit(t, b.Clock.Now().Add(time.Minute))
			// The first refusal creates a retry record. Each of the other two adds a strike.
			for _, h := range instances {
				b.Clock.Advance(time.Second)
				weirtest.Get(h, clientIP)
			}
			b.Clock.Advance(time.Second)
			instances.assertAllRefuse(t, "banned", int(banDuration.Seconds())-1)
			b.Clock.Advance(banDuration - 2*time.Second)
			instances.assertAllRefuse(t, "banned", 1)
			b.Clock.Advance(time.Second)
		}
	})
}

func TestSkewedInstancesAgreeOnSignatures(t *testing.T) {
	signature := antireplay.Signature{Name: "signed", Secrets: weirtest.Partners}
	instances := newSkewedInstances(t, startRedisWithServerClock(t), time.Now, signature)
	for _, first := range instances {
		header := signOrder(t)
		weirtest.Send(first, newOrderRequest(header)).AssertAdmitted(t)
		for i, h := range instances {
			if response := weirtest.Send(h, newOrderRequest(header)); response.Code != http.StatusUnauthorized {
				t.Errorf("instance %d responded to a replay with %d, expected 401", i, response.Code)
			}
		}
	}
}

// startRedisWithServerClock starts Redis, and returns a function that opens a store on it.
// Unlike those of [weirtest.ForEachStore], the stores use the server's clock.
func startRedisWithServerClock(t *testing.T) func() store.Store {
	server := redistest.Start(t)
	return func() store.Store {
		redisStore, err := redisstore.New(server.Client(), redisstore.Config{Timeout: 10 * time.Second})
		if err != nil {
			t.Fatal(err)
		}
		return redisStore
	}
}

func TestSkewedInstancesUseRedisClock(t *testing.T) {
	window := ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 1, Per: 5 * time.Minute}
	instances := newSkewedInstances(t, startRedisWithServerClock(t), time.Now, window)

	start := time.Now()
	weirtest.Get(instances[0], clientIP).AssertAdmitted(t)
	for i, h := range instances {
		retryAfter := weirtest.Get(h, clientIP).AssertStatus(t, http.StatusTooManyRequests, "rate_limited").RetryAfter
		if retryAfter > 300 || float64(retryAfter) < 300-time.Since(start).Seconds() {
			t.Errorf("instance %d: retry_after is %d, expected about 300", i, retryAfter)
		}
	}
}
