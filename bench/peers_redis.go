package main

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	throttledredis "github.com/throttled/throttled/v2/store/goredisstore.v9"
	ulule "github.com/ulule/limiter/v3"
	ululeredis "github.com/ulule/limiter/v3/drivers/store/redis"
)

// A clientMode is one configuration of the go-redis client that a peer uses.
type clientMode struct {
	nameSuffix   string
	autoPipeline bool
	options      *redis.AutoPipelineOptions // nil for the defaults
}

var (
	plain      = clientMode{}
	pipelined  = clientMode{", auto-pipelined", true, nil}
	twoBatches = clientMode{", auto-pipelined, 2 batches", true, &redis.AutoPipelineOptions{MaxConcurrentBatches: 2, Unordered: true}}
	fullDuplex = clientMode{", auto-pipelined, full duplex", true, &redis.AutoPipelineOptions{FullDuplex: true}}
)

// A redisPeer is a library that enforces one rule through a go-redis client.
type redisPeer struct {
	name      string
	buildRule func(*fixture, redis.UniversalClient, rule) middlewareFunc
}

// withClients returns one limiter per mode. The rules of a limiter share one client.
func (p redisPeer) withClients(modes ...clientMode) (limiters []limiter) {
	for _, mode := range modes {
		limiters = append(limiters, limiter{p.name + mode.nameSuffix, func(f *fixture, rules ...rule) middlewareFunc {
			client := f.newRedisClient()
			if mode.autoPipeline {
				pipelinedClient, err := client.AutoPipelineWithOptions(mode.options)
				requireNoError(f, err)
				client = pipelinedClient
			}
			return newPeer(p.name, func(f *fixture, r rule) middlewareFunc { return p.buildRule(f, client, r) }).build(f, rules...)
		}})
	}
	return limiters
}

var ululeRedis = redisPeer{"ulule", func(f *fixture, client redis.UniversalClient, r rule) middlewareFunc {
	store, err := ululeredis.NewStoreWithOptions(client, ulule.StoreOptions{Prefix: r.key.name})
	requireNoError(f, err)
	return newUlule(store, r)
}}

var throttledRedis = redisPeer{"throttled", func(f *fixture, client redis.UniversalClient, r rule) middlewareFunc {
	store, err := throttledredis.NewCtx(client, r.key.name+":")
	requireNoError(f, err)
	return newThrottled(f, store, r)
}}

var redisRate = redisPeer{"redis_rate", func(_ *fixture, client redis.UniversalClient, r rule) middlewareFunc {
	l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: r.limit, Burst: r.limit, Period: r.per}
	return newMinimalMiddleware(r, func(ctx context.Context, key string) (verdict, error) {
		result, err := l.Allow(ctx, key, limit)
		if err != nil {
			return verdict{}, err
		}
		return verdict{result.Allowed > 0, int64(result.Remaining), result.ResetAfter}, nil
	})
}}

// sortedSetScript is the common exact sliding window, with one member per request.
var sortedSetScript = redis.NewScript(`
local now, window, limit = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
redis.call("ZREMRANGEBYSCORE", KEYS[1], 0, now - window)
local remaining = limit - redis.call("ZCARD", KEYS[1])
if remaining > 0 then
	redis.call("ZADD", KEYS[1], now, ARGV[4])
	redis.call("PEXPIRE", KEYS[1], window)
end
return remaining`)

var sortedSet = redisPeer{"sorted set", func(f *fixture, client redis.UniversalClient, r rule) middlewareFunc {
	requireNoError(f, sortedSetScript.Load(context.Background(), client).Err())
	return newMinimalMiddleware(r, func(ctx context.Context, key string) (verdict, error) {
		remaining, err := sortedSetScript.Run(ctx, client, []string{key},
			time.Now().UnixMilli(), r.per.Milliseconds(), r.limit, strconv.FormatUint(rand.Uint64(), 36)).Int64()
		return verdict{remaining > 0, max(remaining-1, 0), r.per}, err
	})
}}

type verdict struct {
	admitted   bool
	remaining  int64
	resetAfter time.Duration
}

// newMinimalMiddleware adapts a peer that has no middleware of its own. Values
// of different keys never collide, so the Redis keys need no prefix.
func newMinimalMiddleware(r rule, checkLimit func(ctx context.Context, key string) (verdict, error)) middlewareFunc {
	limitText := strconv.Itoa(r.limit)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			v, err := checkLimit(req.Context(), r.key.extract(req))
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			header, resetText := w.Header(), strconv.Itoa(int(v.resetAfter.Seconds()))
			header.Set("X-Ratelimit-Limit", limitText)
			header.Set("X-Ratelimit-Remaining", strconv.FormatInt(v.remaining, 10))
			header.Set("X-Ratelimit-Reset", resetText)
			if !v.admitted {
				header.Set("Retry-After", resetText)
				http.Error(w, "Too Many Requests", http.StatusTooManyRequests)
				return
			}
			next.ServeHTTP(w, req)
		})
	}
}
