package middleware

import (
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/store"
)

// A Count describes a counter: the state of one key value under one guard.
type Count struct {
	owner    *ruleState
	op       *store.Op
	inactive bool // the counter refuses nothing at present, even if it is at its limit
}

// Guard returns the guard's name.
func (c Count) Guard() string { return c.owner.rule.Name }

// Chain returns the name of the chain that owns the counter.
func (c Count) Chain() string { return c.owner.rule.owner.Name() }

// Kind returns the store primitive. It is zero for a deny list.
func (c Count) Kind() store.Kind { return c.op.Meter.Kind }

// Key returns the key's value, masked unless it is loggable.
func (c Count) Key() string {
	if c.owner.keyValue == "" {
		return ""
	}
	return c.owner.rule.Key.Mask(c.owner.keyValue)
}

// ID distinguishes counters whose masked keys are equal.
func (c Count) ID() store.ID { return c.op.ID }

// Traits describes the guard's key.
func (c Count) Traits() keyfunc.Traits { return c.owner.rule.Key.Traits() }

// Shared reports whether all clients share the counter.
func (c Count) Shared() bool { return c.op.Meter.Shared }

// Shadow reports whether the guard is in shadow mode.
func (c Count) Shadow() bool { return c.owner.shadow }

// Limit returns the limit, which may be [store.NoLimit]. For a ban it is the number
// of strikes that starts one.
func (c Count) Limit() int64 { return c.op.Limit }

// Used returns the charged amount. For a ban it is the number of strikes, or the
// ban level while the client is banned.
func (c Count) Used() int64 { return c.op.Used }

// Remaining returns the unused part of the limit, which is never negative.
func (c Count) Remaining() int64 {
	if c.Kind() == store.Ban && c.Refusing() {
		return 0
	}
	return max(c.Limit()-c.Used(), 0)
}

// RetryAfter returns the delay until the guard admits this key. It is 0 if the
// guard admits it now, or if waiting does not help.
func (c Count) RetryAfter() time.Duration {
	if c.inactive {
		return 0
	}
	return c.op.Wait
}

// Result returns the store's complete result.
func (c Count) Result() store.Result { return c.op.Result }

// Refusing reports whether the guard refuses this key, or would outside shadow mode.
func (c Count) Refusing() bool { return c.op.Verdict != store.Fits && !c.inactive }

// Per returns the limit's period.
func (c Count) Per() time.Duration { return c.op.Meter.Per }
