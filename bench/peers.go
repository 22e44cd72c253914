package main

import (
	"context"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/httplimit"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	throttledmem "github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	"github.com/ulule/limiter/v3/drivers/middleware/stdlib"
	ululemem "github.com/ulule/limiter/v3/drivers/store/memory"

	"github.com/weir/weir/keyfunc"
)

// A rule is one rate limit, with the parameters that all libraries support.
type rule struct {
	key   ruleKey
	limit int
	per   time.Duration
}

// A ruleKey is the request attribute that a rule counts by.
type ruleKey struct {
	name    string
	weirKey keyfunc.Key
	// extract is the peers' key function. It does not allocate and, unlike weirKey, validates nothing.
	extract func(*http.Request) string
}

var (
	byAddress = ruleKey{"address", keyfunc.IP, func(r *http.Request) string {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		return host
	}}
	byUser  = ruleKey{"user", keyfunc.Header(userHeader), func(r *http.Request) string { return r.Header[userHeader][0] }}
	byRoute = ruleKey{"route", keyfunc.Route, func(r *http.Request) string { return r.Pattern }}
)

func (k ruleKey) extractWithError(r *http.Request) (string, error) { return k.extract(r), nil }

// A limiter is a library that builds middleware from rules.
type limiter struct {
	name  string
	build func(*fixture, ...rule) middlewareFunc
}

// newPeer returns a limiter that nests one middleware per rule, which is how
// the peers (the libraries other than weir) enforce several rules.
func newPeer(name string, buildRule func(*fixture, rule) middlewareFunc) limiter {
	return limiter{name, func(f *fixture, rules ...rule) middlewareFunc {
		return func(next http.Handler) http.Handler {
			for _, r := range slices.Backward(rules) {
				next = buildRule(f, r)(next)
			}
			return next
		}
	}}
}

var unguarded = newPeer("unguarded", func(*fixture, rule) middlewareFunc {
	return func(next http.Handler) http.Handler { return next }
})

var httprateInMemory = newPeer("httprate", func(_ *fixture, r rule) middlewareFunc {
	l := httprate.NewRateLimiter(r.limit, r.per)
	// This is equivalent to l.Handler, without its copy of the key.
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if !l.RespondOnLimit(w, req, r.key.extract(req)) {
				next.ServeHTTP(w, req)
			}
		})
	}
})

var ululeInMemory = newPeer("ulule", func(_ *fixture, r rule) middlewareFunc { return newUlule(ululemem.NewStore(), r) })

func newUlule(store ulule.Store, r rule) middlewareFunc {
	l := ulule.New(store, ulule.Rate{Limit: int64(r.limit), Period: r.per})
	return stdlib.NewMiddleware(l, stdlib.WithKeyGetter(r.key.extract)).Handler
}

var sethvargoInMemory = newPeer("sethvargo", func(f *fixture, r rule) middlewareFunc {
	store, err := memorystore.New(&memorystore.Config{Tokens: uint64(r.limit), Interval: r.per})
	requireNoError(f, err)
	f.Cleanup(func() { requireNoError(f, store.Close(context.Background())) })
	m, err := httplimit.NewMiddleware(store, r.key.extractWithError)
	requireNoError(f, err)
	return m.Handle
})

var throttledInMemory = newPeer("throttled", func(f *fixture, r rule) middlewareFunc {
	// With maxKeys 0 the store never evicts, and is faster and smaller.
	store, err := throttledmem.NewCtx(0)
	requireNoError(f, err)
	return newThrottled(f, store, r)
})

func newThrottled(f *fixture, store throttled.GCRAStoreCtx, r rule) middlewareFunc {
	quota := throttled.RateQuota{MaxRate: throttled.PerDuration(r.limit, r.per), MaxBurst: r.limit - 1}
	l, err := throttled.NewGCRARateLimiterCtx(store, quota)
	requireNoError(f, err)
	l.SetMaxCASAttemptsLimit(math.MaxInt) // with the default, a contended key causes errors
	return (&throttled.HTTPRateLimiterCtx{RateLimiter: l, VaryBy: &throttled.VaryBy{Custom: r.key.extract}}).RateLimit
}
