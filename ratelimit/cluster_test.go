package ratelimit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

// The user's counter may be on any shard, and its charge must be rolled back when the
// address's guard refuses.
func TestEveryGuardOnRedisCluster(t *testing.T) {
	t.Parallel()
	cluster, clock := redistest.StartCluster(t), testenv.NewClock(weirtest.StartTime)
	storeConfig := redisstore.Config{Prefix: "test", Clock: clock.Now, Timeout: 10 * time.Second}
	clusterStore := must(redisstore.New(cluster.Client(), storeConfig))
	engine := weirtest.NewEngine(t, middleware.Config{Store: clusterStore, Clock: clock.Now})

	window := newMinuteWindow(2)
	window.Key = userKey
	guardsByName := newCountingGuards(window)
	guardsByName["queue"] = ratelimit.Queue{Name: "g", Key: userKey, Limit: 1,
		Per: 10 * time.Millisecond, MaxWait: 10 * time.Millisecond}
	guardsByName["distinct"] = ratelimit.Distinct{Name: "g", Key: userKey, Of: planKey, Limit: 2, Per: time.Minute}
	guardsByName["concurrency"] = ratelimit.Concurrency{Name: "g", Key: userKey, Limit: 2}
	guardsByName["lock"] = ratelimit.Lock{Name: "g", Key: userKey}
	for name, guard := range guardsByName {
		limit := 2
		if name == "lock" {
			limit = 1
		}
		chain := weirtest.NewChain(t, engine, name, guard,
			ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 5 * limit, Per: time.Minute})
		for userIndex := range 10 {
			keys, admitted := middleware.Keys{keyfunc.IP: clientIP, userKey: fmt.Sprint(userIndex)}, 0
			for attempt := range 3 {
				keys[planKey] = fmt.Sprint(attempt)
				if permit, err := chain.Allow(t.Context(), middleware.Job{Keys: keys}); err == nil {
					defer permit.Done(nil)
					admitted++
				}
			}
			expected := limit
			if userIndex >= 5 {
				expected = 0
			}
			assertEqual(t, fmt.Sprint(name, ", admitted for user ", userIndex), admitted, expected)
			charged := must(chain.Inspect(t.Context(), keys))[0].Result().Used
			assertEqual(t, fmt.Sprint(name, ", charged to user ", userIndex), charged, int64(expected))
		}
	}
}
