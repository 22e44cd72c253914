// Package script holds the Lua script that applies ops inside Redis, and the formats of its keys,
// argument and reply. It does no I/O. docs/redis-format.md describes the stored keys and values.
package script

import "github.com/weir/weir/store"

// Kinds and op types that the script has in addition to those of package store.
const (
	KindEpoch        = store.Ban + 1   // reads or initializes a group's nonce epoch
	KindRemoteResult = store.Ban + 2   // a violation in another script; Limit is its verdict and Cost its retry delay
	OpCheckOnly      = store.Reset + 1 // a Take that is not charged
	OpIndexBan       = store.Reset + 2 // adds the key named by Reason to the ban index, until Deadlines[0]
)

// A Call is a list of ops that the script applies atomically.
type Call struct {
	Ops   []Op
	Group int // selects the server
	// SingleKey gives the call its own script run, without an epoch key or a ban
	// index. A Cluster accepts only one key per script for a slot that is migrating.
	SingleKey bool
	Reply     ReplyHeader
}

// An Op is a copy of a [store.Op], so the caller may return while its call is in flight.
type Op struct {
	store.Op
	Kind  store.Kind
	Group int
	Index int        // in the slice passed to Apply, or -1 to discard the result
	Epoch store.Time // the group's nonce epoch, in a SingleKey call
}

// NewOp copies op, which is at index in the slice passed to Apply.
func NewOp(op *store.Op, index int) Op {
	return Op{Op: *op, Kind: op.Meter.Kind, Group: GroupOf(&op.ID), Index: index}
}

// NeedsEpoch reports whether the verdict depends on the group's nonce epoch.
func (op *Op) NeedsEpoch() bool {
	return op.Kind == store.Counter && op.IssuedAt != 0 && (op.Type <= store.Peek || op.Type == OpCheckOnly)
}

// IsCharged reports whether op is a Take that was charged.
func (op *Op) IsCharged() bool { return op.Type == store.Take && op.Charged > 0 }

// MaxBatchWeight bounds the total Weight of a [Batch], so that a script run takes about a millisecond.
// It also lets a key index fit in one byte, with epoch keys and ban indexes, and an offset in two.
const MaxBatchWeight = 255 - 2*GroupCount

// Weight returns the number of ops. A ban counts twice because of its strings.
func (c *Call) Weight() int {
	weight := len(c.Ops)
	for i := range c.Ops {
		weight += int(flagIf(c.Ops[i].Kind == store.Ban, 1))
	}
	return weight
}
