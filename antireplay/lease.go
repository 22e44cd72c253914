package antireplay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const (
	// An event's state is the value of one counter, so that the store's capacity
	// for the result is reserved before the handler runs.
	eventRunning   = 1
	eventSucceeded = 2
	// retryInterval is the delay between attempts to record a success.
	retryInterval = 250 * time.Millisecond
)

// A lease keeps an event in the state eventRunning while its handler runs. If the
// store fails, the engine logs that, the lease expires, and the event can be retried.
type lease struct {
	ctx    context.Context
	engine *middleware.Engine
	ttl    time.Duration

	// mu is held during a renewal, so that it cannot overwrite the final state.
	mu      sync.Mutex
	charge  store.Op // its ChargeID is the lease's expiry time
	timer   *time.Timer
	stopped bool
}

func startLease(ctx context.Context, engine *middleware.Engine, charge *store.Op, ttl time.Duration) *lease {
	l := &lease{ctx: context.WithoutCancel(ctx), engine: engine, ttl: ttl, charge: *charge}
	l.charge.Shadow, l.charge.IssuedAt = false, 0
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(ttl/4, l.renew)
	return l
}

func (l *lease) renew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped {
		return
	}
	ops := l.newPutOps(eventRunning, l.ttl)
	if store.TimeOf(l.engine.Now()) >= l.charge.ChargeID {
		ops[0].Type = store.Take // the lease has expired, and another request may hold the event
	}
	if _, err := l.engine.Apply(l.ctx, ops); err == nil && ops[0].Verdict == store.Fits {
		l.charge.ChargeID = ops[0].Deadlines[0]
	}
	l.timer.Reset(l.ttl / 4)
}

// release ends the lease. The ChargeID prevents it from ending another request's lease.
func (l *lease) release() {
	l.stopRenewal()
	_, _ = l.engine.Apply(l.ctx, []store.Op{l.charge.Adjusted(-eventRunning)})
}

// markSucceeded stores the event's success for retention. If the store fails, it
// retries in the background for l.ttl, and then calls onFailure.
func (l *lease) markSucceeded(retention time.Duration, onFailure func(error)) {
	l.stopRenewal()
	ops, start := l.newPutOps(eventSucceeded, retention+time.Second), time.Now()
	var attempt func()
	attempt = func() {
		switch _, err := l.engine.Apply(l.ctx, slices.Clone(ops)); {
		case err == nil:
		case time.Since(start) < l.ttl:
			time.AfterFunc(retryInterval, attempt)
		default:
			onFailure(err)
		}
	}
	attempt()
}

func (l *lease) stopRenewal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.timer.Stop()
}

func (l *lease) newPutOps(state int64, ttl time.Duration) []store.Op {
	op := l.charge
	op.Type, op.Cost, op.Result = store.Put, state, store.Result{}
	op.Deadlines[0] = store.TimeOf(l.engine.Now().Add(ttl))
	return []store.Op{op}
}
