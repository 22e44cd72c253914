package ratelimit

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// A lease renews a request's member of a store.Set. It uses timers, not a goroutine,
// and most requests end before the first renewal.
//
// renewInterval is a quarter of the lease's duration. A lock that is not renewed for
// three intervals is reported lost, which leaves the handler one interval to stop.
type lease struct {
	store         store.Store
	chargedOp     store.Op
	renewInterval time.Duration
	onLockLost    func() // nil unless the lease is a lock

	mu                      sync.Mutex
	stopped                 bool
	renewTimer, expiryTimer *time.Timer
}

// startRenewal renews the lease that op acquired until the request ends. It calls
// onLockLost, if that is not nil, when the lease may be about to expire or has expired.
func startRenewal(r *middleware.Request, op *store.Op, onLockLost func()) {
	if op.Charged == 0 {
		return
	}
	op.ChargeID = 0 // a renewal would invalidate it, and Member already identifies the charge
	l := &lease{store: r.Store(), chargedOp: *op, renewInterval: op.Meter.Per / 4, onLockLost: onLockLost}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewTimer = time.AfterFunc(l.renewInterval, l.renewMember)
	if onLockLost != nil {
		l.expiryTimer = time.AfterFunc(3*l.renewInterval, onLockLost)
	}
	r.Defer(l.stopRenewal)
}

// attachLockContext gives the request a context that onLockLost cancels with [ErrLockLost].
func attachLockContext(r *middleware.Request) (onLockLost func()) {
	if r.Shadow() {
		return func() {}
	}
	ctx, cancel := context.WithCancelCause(r.HTTP().Context())
	r.SetHTTPRequest(r.HTTP().WithContext(ctx))
	r.Defer(func(middleware.Outcome) { cancel(nil) })
	return func() { cancel(ErrLockLost) }
}

func (l *lease) stopRenewal(middleware.Outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.renewTimer.Stop()
	if l.expiryTimer != nil {
		l.expiryTimer.Stop()
	}
}

func (l *lease) renewMember() {
	// An expired slot is added again, because its request is still in flight. An expired
	// lock is not, because it may have a new owner.
	ops := []store.Op{l.chargedOp.Adjusted(l.chargedOp.Charged)}
	if l.onLockLost != nil {
		ops[0].Type = store.Renew
	}
	// The handler may outlive the request's context. The store applies its own timeout.
	ctx, sentAt := context.Background(), time.Now()
	_, err := l.store.Apply(ctx, ops)
	if stopped := l.scheduleRenewal(sentAt, ops[0].Verdict, err); stopped && l.onLockLost == nil {
		// The renewal may have reached the store after the release, so release again.
		_, _ = l.store.Apply(ctx, []store.Op{l.chargedOp.Adjusted(-l.chargedOp.Charged)})
	}
}

// scheduleRenewal resets the timers according to a renewal's result, unless the request has ended.
func (l *lease) scheduleRenewal(sentAt time.Time, verdict store.Verdict, err error) (stopped bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.stopped:
	case err != nil:
		l.renewTimer.Reset(l.renewInterval / 4)
	case l.onLockLost == nil:
		l.renewTimer.Reset(l.renewInterval)
	case verdict == store.Expired:
		l.onLockLost()
	default:
		l.renewTimer.Reset(l.renewInterval)
		l.expiryTimer.Reset(3*l.renewInterval - time.Since(sentAt))
	}
	return l.stopped
}
