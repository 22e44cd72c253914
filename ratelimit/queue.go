package ratelimit

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const minDelayMicros = 50 // a timer would overshoot a shorter delay many times over

// Queue is a leaky bucket: it delays requests to a constant rate of Limit per Per, and
// refuses those that would wait longer than MaxWait. A request's cost delays later requests.
// If a client disconnects while waiting, its time slot is not reused. Refusals add no strikes.
type Queue struct {
	Name  string
	Key   keyfunc.Key
	Limit int
	Per   time.Duration
	// MaxWait is the maximum delay, and must be at least Per/Limit. A waiting request
	// holds its connection and its goroutine.
	MaxWait time.Duration

	// Tiers and the following fields are as in [Window].
	Tiers           Tiers
	Cost            int
	Costs           Costs
	Count           Count
	FailureStatuses []int
	Hidden          bool
}

// Compile implements [middleware.Guard].
func (g Queue) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, spec, err := Window{
		Name: g.Name, Key: g.Key, Limit: g.Limit, Per: g.Per, Tiers: g.Tiers, Cost: g.Cost, Costs: g.Costs,
		Count: g.Count, FailureStatuses: g.FailureStatuses, Hidden: g.Hidden, NoStrikes: true,
	}.compileRule(s, store.Bucket)
	err = cmp.Or(err, validate.Duration("Per", g.Per, time.Millisecond, store.MaxDuration),
		validate.Duration("MaxWait", g.MaxWait, time.Microsecond, store.MaxDuration))
	if err != nil {
		return rule, err
	}

	perMicros, maxWaitMicros := g.Per.Microseconds(), g.MaxWait.Microseconds()
	getMaxBacklog := func(limit int64) int64 { return mulDiv(maxWaitMicros, limit, perMicros) } // drains within MaxWait
	rule.Check = func(r *middleware.Request) {
		limit, cost := spec.resolveLimitAndCost(r)
		r.Take(min(getMaxBacklog(limit)+min(cost, limit), maxGuardLimit), cost).Rate = max(limit, 1)
	}
	// The request waits until only its own cost remains in the bucket.
	rule.OnCharged = func(r *middleware.Request, op *store.Op) {
		if mulDiv(max(op.Used-op.Cost, 0), perMicros, op.Rate) >= minDelayMicros {
			r.Delay(op.Reset - store.Time(mulDiv(op.Cost, perMicros, op.Rate)))
		}
	}
	rule.BuildRefusal = withRefusalCode("queue_full", "too many requests are waiting")
	if getMaxBacklog(spec.defaultLimit) == 0 {
		return rule, middleware.Invalid("MaxWait", "must be at least Per/Limit (%v), got %v", g.Per/time.Duration(g.Limit), g.MaxWait)
	}
	return rule, spec.validateCosts("the queue's capacity", getMaxBacklog(spec.defaultLimit)+spec.defaultLimit)
}
