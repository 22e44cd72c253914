package ratelimit

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const (
	defaultLease = 15 * time.Second
	minLease     = 100 * time.Millisecond
)

// Concurrency admits at most Limit requests in flight for each key, across instances.
// Its refusals add no strikes, and have a Retry-After of one second.
type Concurrency struct {
	Name string
	Key  keyfunc.Key
	// Limit is the number of slots, at most 10,000. A request occupies as many as its cost.
	Limit int
	// Lease is how long a slot stays occupied after its instance has crashed. It is renewed
	// for as long as the request runs. The default is 15 seconds.
	Lease time.Duration

	// Tiers and the following fields are as in [Window].
	Tiers Tiers
	Cost  int
	Costs Costs
}

// Compile implements [middleware.Guard].
func (g Concurrency) Compile(s middleware.Setup) (middleware.Rule, error) {
	g.Lease = cmp.Or(g.Lease, defaultLease)
	rule, spec, err := Window{
		Name: g.Name, Key: g.Key, Limit: g.Limit, Per: g.Lease, Tiers: g.Tiers, Cost: g.Cost, Costs: g.Costs,
		Hidden: true, NoStrikes: true,
	}.compileRule(s, store.Set)
	rule.Meter.Class, rule.Watch = store.ClassQuota, true

	rule.Check = func(r *middleware.Request) { r.Take(spec.resolveLimitAndCost(r)).Member = rand.Uint64() }
	rule.BuildRefusal = withBusyRefusal(http.StatusTooManyRequests, "too_many_in_flight", "too many concurrent requests")
	rule.OnCharged = func(r *middleware.Request, op *store.Op) { startRenewal(r, op, nil) }
	rule.Settle = func(r *middleware.Request, op *store.Op, _ middleware.Outcome) {
		if op.Charged > 0 {
			r.Add(op.Adjusted(-op.Charged))
		}
	}
	return rule, cmp.Or(err, validate.Duration("Lease", g.Lease, minLease, store.MaxDuration))
}

// withBusyRefusal returns the BuildRefusal of a guard with leases. It caps the retry delay,
// because op.Wait is the time until a lease expires, and most are released much sooner.
func withBusyRefusal(status int, code, detail string) func(*store.Op, *middleware.Refusal) {
	return func(op *store.Op, refusal *middleware.Refusal) {
		if op.Verdict == store.Exceeded {
			refusal.Status, refusal.Code, refusal.Detail = status, code, detail
			refusal.RetryAfter = min(op.Wait, time.Second)
		}
	}
}

// ErrLockLost is the [context.Cause] of a request whose [Lock] another request may now hold.
var ErrLockLost = errors.New("weir: the lock was lost")

// Lock admits one request at a time for each key, such as a coupon, across instances,
// and refuses the others with a 409. An allow list does not exempt a request from it,
// and it refuses with a 503 while the store is down.
//
// If the lease cannot be renewed, the request's context is canceled with [ErrLockLost]
// before the lease expires. A paused process, or a Redis failover or restart, can still
// let two requests overlap, so also enforce uniqueness with a database index.
//
// Like a limit, a lock belongs to its chain. Routes that must exclude each other
// share the chain, or extend it with [middleware.Chain.With].
type Lock struct {
	Name string
	Key  keyfunc.Key
	// Lease is as in [Concurrency].
	Lease time.Duration
}

// Compile implements [middleware.Guard].
func (g Lock) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, err := Concurrency{Name: g.Name, Key: g.Key, Limit: 1, Lease: g.Lease}.Compile(s)
	rule.Failure, rule.Exemptible = middleware.FailClosed, false

	rule.Check = func(r *middleware.Request) { r.Take(1, 1).Member = rand.Uint64() } // ignores Job.Cost
	rule.BuildRefusal = withBusyRefusal(http.StatusConflict, "locked", "another request holds the lock")
	rule.OnCharged = func(r *middleware.Request, op *store.Op) { startRenewal(r, op, attachLockContext(r)) }
	return rule, err
}
