package captcha

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

var errTotalTries = errors.New("the failed calls to the captcha provider in the last minute have reached TotalTries")

// A verifyLimiter limits the calls to a provider, which cost money and which any client can
// cause. A call is charged in advance and refunded if it succeeds, so calls in flight count too.
type verifyLimiter struct {
	engine                   *middleware.Engine
	addressMeter, totalMeter store.Meter
	addressLimit, totalLimit int64
}

func newVerifyLimiter(c Challenge, setup middleware.Setup) *verifyLimiter {
	newMeter := func(name string, shared bool) store.Meter {
		return store.Meter{Space: store.SpaceOf(store.Window, setup.Chain, c.Name, name),
			Name: c.Name, Kind: store.Window, Per: time.Minute, Shared: shared}
	}
	return &verifyLimiter{engine: setup.Engine, addressLimit: int64(c.Tries), totalLimit: int64(c.TotalTries),
		addressMeter: newMeter("tries", false), totalMeter: newMeter("total tries", true)}
}

// chargeCall returns the charges for one call, or nil after refusing r.
func (l *verifyLimiter) chargeCall(ctx context.Context, r *middleware.Request) []store.Op {
	addr, _ := r.Key(optionalIP)
	ops := []store.Op{
		{Meter: &l.addressMeter, ID: l.engine.ID(addr), Limit: l.addressLimit, Cost: 1},
		{Meter: &l.totalMeter, ID: l.engine.ID(""), Limit: l.totalLimit, Cost: 1},
	}
	_, err := l.engine.Apply(ctx, ops)
	retryDelay := max(ops[0].Wait, ops[1].Wait)
	switch {
	case err != nil:
		r.Refuse(middleware.Unavailable("store_unavailable", err))
	case ops[0].Verdict != store.Fits:
		r.Refuse(middleware.Refusal{Status: http.StatusTooManyRequests, Code: "rate_limited",
			Detail: "too many answers to the captcha have failed", RetryAfter: retryDelay})
	case ops[1].Verdict != store.Fits:
		refusal := middleware.Unavailable("captcha_unavailable", errTotalTries)
		refusal.RetryAfter = retryDelay
		r.Refuse(refusal)
	default:
		return ops
	}
	return nil
}

func (l *verifyLimiter) refundCall(ctx context.Context, charges []store.Op) {
	for i := range charges {
		charges[i] = charges[i].Adjusted(-1)
	}
	_, _ = l.engine.Apply(ctx, charges) // after a failure, the charges expire within a minute
}
