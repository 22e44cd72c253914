package stats

import (
	"math/bits"
	"runtime"
	"sync/atomic"
)

const (
	cacheLineBytes = 64
	stripesPerCore = 8
	maxStripes     = 128
)

// A Counter is a striped counter: each stripe has its own cache line, so that cores do not contend.
type Counter struct{ stripes []stripe }

type stripe struct {
	n atomic.Uint64
	_ [cacheLineBytes - 8]byte
}

// NewCounter returns a counter whose number of stripes is a power of two.
func NewCounter() Counter {
	n := min(stripesPerCore<<bits.Len(uint(runtime.GOMAXPROCS(0)-1)), maxStripes)
	return Counter{make([]stripe, n)}
}

// Add adds n to the stripe selected by index, which is an event's Stripe, and returns that stripe's total.
func (c Counter) Add(index uint32, n uint64) uint64 {
	return c.stripes[int(index)&(len(c.stripes)-1)].n.Add(n)
}

// Load returns the total.
func (c Counter) Load() (total uint64) {
	for i := range c.stripes {
		total += c.stripes[i].n.Load()
	}
	return total
}

// Clear sets the counter to zero.
func (c Counter) Clear() {
	for i := range c.stripes {
		c.stripes[i].n.Store(0)
	}
}
