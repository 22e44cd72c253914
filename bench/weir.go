package main

import (
	"net/http"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

const weirName = "weir"

var secret = []byte("a secret that only the benchmark uses")

// newChain builds weir's middleware from guards, on the fixture's backend.
func (f *fixture) newChain(guards ...middleware.Guard) middlewareFunc {
	if f.redisAddrs == nil {
		s, err := memstore.New(memstore.Config{MaxKeys: f.maxKeys, Clock: f.clock})
		requireNoError(f, err)
		f.store = s
	} else {
		s, err := redisstore.New(f.newRedisClient(), redisstore.Config{Prefix: "bench", Clock: f.clock})
		requireNoError(f, err)
		f.store = &countingStore{Store: s}
	}
	engine, err := middleware.New(middleware.Config{Store: f.store, Secret: secret})
	requireNoError(f, err)
	f.Cleanup(func() { engine.Close() })
	chain, err := engine.Chain("api", guards...)
	requireNoError(f, err)
	return chain.Handler
}

// newWeirLimiter returns weir with one guard per rule, and a handler that reads each decision.
func newWeirLimiter(newGuard func(rule) middleware.Guard) limiter {
	return limiter{weirName, func(f *fixture, rules ...rule) middlewareFunc {
		var guards []middleware.Guard
		for _, r := range rules {
			guards = append(guards, newGuard(r))
		}
		chain := f.newChain(guards...)
		return func(next http.Handler) http.Handler { return chain(readDecision(next)) }
	}}
}

// readDecision calls decision.Of, as an application's handler does, and then
// next. It responds with 500 if the request has no decision.
func readDecision(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, ok := decision.Of(r); !ok {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func newWindow(r rule) middleware.Guard {
	return ratelimit.Window{Name: r.key.name, Key: r.key.weirKey, Limit: r.limit, Per: r.per}
}

func newFixed(r rule) middleware.Guard {
	return ratelimit.Fixed{Name: r.key.name, Key: r.key.weirKey, Limit: r.limit, Per: r.per}
}

func newBucket(r rule) middleware.Guard {
	return ratelimit.Bucket{Name: r.key.name, Key: r.key.weirKey, Limit: r.limit, Per: r.per}
}
