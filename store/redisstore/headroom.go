package redisstore

import (
	"hash/maphash"
	"sync/atomic"

	"github.com/weir/weir/store"
)

// minHeadroom is the number of further equal charges that a limit must allow to be in a headroomCache.
const minHeadroom = 256

// A headroomCache holds the Shared limits that were far from their maximum when last charged. Every request uses
// them, so a multiSlotCall saves a round trip by not peeking at them. A stale entry only causes a rollback.
type headroomCache struct {
	seed    maphash.Seed
	entries [256]atomic.Uint64
}

func (c *headroomCache) findEntry(op *store.Op) (entry *atomic.Uint64, hash uint64) {
	type charge struct {
		meter       *store.Meter
		id          store.ID
		limit, cost int64
	}
	hash = maphash.Comparable(c.seed, charge{op.Meter, op.ID, op.Limit, op.Cost})
	return &c.entries[hash%uint64(len(c.entries))], hash
}

func (c *headroomCache) hasHeadroom(op *store.Op) bool {
	if !op.Meter.Shared {
		return false
	}
	entry, hash := c.findEntry(op)
	return entry.Load() == hash
}

func (c *headroomCache) recordResult(op *store.Op) {
	if !op.Meter.Shared {
		return
	}
	if entry, hash := c.findEntry(op); op.Charged == 0 || op.Limit-op.Used < minHeadroom*op.Charged {
		entry.CompareAndSwap(hash, 0)
	} else {
		entry.Store(hash)
	}
}
