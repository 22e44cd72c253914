package ratelimit

import (
	"cmp"
	"math/bits"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Bucket is a token bucket: it holds Burst tokens and refills evenly at Limit tokens
// per Per. An interval of length Per can therefore admit Burst + Limit requests.
type Bucket struct {
	Name  string
	Key   keyfunc.Key
	Limit int
	Per   time.Duration
	// Burst is the bucket's capacity. The default is Limit. For a tier it is scaled by the tier's limit.
	Burst int
	// WarmUp, if set, is the time in which a cold key's rate rises from a third to the full rate.
	// A cold key has no burst. A key is cold if it is new, or its bucket has been full for WarmUp.
	WarmUp time.Duration

	// Tiers and the following fields are as in [Window].
	Tiers             Tiers
	Cost              int
	Costs             Costs
	Count             Count
	FailureStatuses   []int
	Hidden, NoStrikes bool
}

// Compile implements [middleware.Guard].
func (g Bucket) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, spec, err := Window{
		Name: g.Name, Key: g.Key, Limit: g.Limit, Per: g.Per, Tiers: g.Tiers, Cost: g.Cost, Costs: g.Costs,
		Count: g.Count, FailureStatuses: g.FailureStatuses, Hidden: g.Hidden, NoStrikes: g.NoStrikes,
	}.compileRule(s, store.Bucket)
	rule.Meter.WarmUp = g.WarmUp

	defaultBurst := int64(cmp.Or(g.Burst, g.Limit))
	rule.Check = func(r *middleware.Request) {
		limit, cost := spec.resolveLimitAndCost(r)
		burst := defaultBurst
		if limit != spec.defaultLimit {
			burst = max(mulDiv(defaultBurst, limit, spec.defaultLimit), min(limit, 1))
		}
		r.Take(burst, cost).Rate = max(limit, 1)
	}
	err = cmp.Or(err, validate.Duration("Per", g.Per, time.Millisecond, store.MaxDuration),
		validate.Range("Burst", g.Burst, 0, maxGuardLimit), validate.Duration("WarmUp", g.WarmUp, 0, store.MaxDuration),
		spec.validateCosts("Burst", defaultBurst))
	if err == nil && mulDiv(defaultBurst, g.Per.Milliseconds(), spec.defaultLimit) > store.MaxDuration.Milliseconds() {
		err = middleware.Invalid("Burst", "must refill within 10 years, got %d at a rate of %d per %v", defaultBurst, g.Limit, g.Per)
	}
	return rule, err
}

// mulDiv returns n*multiplier/divisor, rounded down and capped at maxGuardLimit.
func mulDiv(n, multiplier, divisor int64) int64 {
	hi, lo := bits.Mul64(uint64(n), uint64(multiplier))
	if hi >= uint64(divisor) {
		return maxGuardLimit
	}
	quotient, _ := bits.Div64(hi, lo, uint64(divisor))
	return int64(min(quotient, maxGuardLimit))
}
