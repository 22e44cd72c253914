package testenv

import (
	"sync/atomic"
	"time"
)

// A Clock is a fake clock that changes only through Advance and Set. It is safe for concurrent use.
type Clock struct {
	start   time.Time
	elapsed atomic.Int64
}

// NewClock returns a clock that is set to start.
func NewClock(start time.Time) *Clock { return &Clock{start: start} }

// Now returns the clock's current time.
func (c *Clock) Now() time.Time { return c.start.Add(time.Duration(c.elapsed.Load())) }

// Advance moves the clock by d, which may be negative.
func (c *Clock) Advance(d time.Duration) { c.elapsed.Add(int64(d)) }

// Set moves the clock to t.
func (c *Clock) Set(t time.Time) { c.elapsed.Store(int64(t.Sub(c.start))) }
