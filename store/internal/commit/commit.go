// Package commit decides which Takes of a call are charged and which bans are
// struck. It implements the rules specified on [store.Store.Apply].
package commit

import "github.com/weir/weir/store"

// Violations summarizes the Takes of one call that are not within their limits.
// The zero value has none. Pass every op to Record before calling other methods.
type Violations struct {
	found               bool // any Take, including Shadow ones
	refused             bool // a Take that is not Shadow
	banned              bool // a Ban that is not Shadow
	hardLimit           bool // a Take that is not Shadow, a Ban or Challengeable
	hardLimitWithShadow bool // like hardLimit, but including Shadow Takes
}

// Record adds op, whose Verdict must be set, if it is a violation. BanStarted is
// not one: it is a consequence of the call's violations.
func (v *Violations) Record(op *store.Op) {
	if op.Type != store.Take || op.Verdict == store.Fits || op.Verdict == store.BanStarted {
		return
	}
	isBan := op.Meter.Kind == store.Ban
	isHardLimit := !isBan && !op.Meter.Challengeable
	v.found, v.hardLimitWithShadow = true, v.hardLimitWithShadow || isHardLimit
	if !op.Shadow {
		v.refused, v.banned, v.hardLimit = true, v.banned || isBan, v.hardLimit || isHardLimit
	}
}

// Any reports whether a violation was recorded.
func (v *Violations) Any() bool { return v.found }

// ShouldCharge reports whether the Take op is charged. A store that has already
// charged op must refund it if the result is false.
func (v *Violations) ShouldCharge(op *store.Op) bool {
	switch {
	case op.Shadow:
		return !v.found
	case !v.refused:
		return true
	}
	return op.Meter.ChargeOnRefusal && op.Verdict == store.Fits && v.hardLimit && !v.banned
}

// CountsTowardBan reports whether op counts against banOp, the Take of a Ban in
// the same call. If so, op.Meter.Strike determines whether that is a strike.
func (v *Violations) CountsTowardBan(op, banOp *store.Op) bool {
	if op.Type != store.Take || op.Verdict != store.Exceeded || op.Meter.Strike == store.NoStrike ||
		op.Meter.Kind == store.Ban || v.banned {
		return false
	}
	if banOp.Shadow {
		return v.hardLimitWithShadow
	}
	return v.hardLimit && !op.Shadow
}
