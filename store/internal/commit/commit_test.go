package commit_test

import (
	"slices"
	"testing"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/internal/commit"
)

var (
	limit     = &store.Meter{Kind: store.Window, Strike: store.Always}
	sharedCap = &store.Meter{Kind: store.Window, Strike: store.NoStrike}
	challenge = &store.Meter{Kind: store.Window, Strike: store.IfIgnored, Challengeable: true}
	nonce     = &store.Meter{Kind: store.Counter, ChargeOnRefusal: true}
	ban       = &store.Meter{Kind: store.Ban, Strike: store.Always}
)

func newTake(meter *store.Meter, verdict store.Verdict) store.Op {
	return store.Op{Meter: meter, Result: store.Result{Verdict: verdict}}
}

func withinLimit(meter *store.Meter) store.Op     { return newTake(meter, store.Fits) }
func newExceededTake(meter *store.Meter) store.Op { return newTake(meter, store.Exceeded) }

func withShadow(op store.Op) store.Op {
	op.Shadow = true
	return op
}

func TestChargesAndStrikes(t *testing.T) {
	peek := newExceededTake(limit)
	peek.Type = store.Peek

	for _, tt := range []struct {
		name         string
		ops          []store.Op
		hasViolation bool
		// Indexes into ops.
		charged, towardBan, towardShadowBan []int
	}{
		{
			name:    "no violation charges every Take",
			ops:     []store.Op{withinLimit(limit), withinLimit(nonce), withShadow(withinLimit(limit))},
			charged: []int{0, 1, 2},
		},
		{
			name:    "a Peek is not a violation",
			ops:     []store.Op{peek, withinLimit(limit)},
			charged: []int{1},
		},
		{
			name:         "a shadow violation charges only enforced Takes",
			ops:          []store.Op{withShadow(newExceededTake(limit)), withShadow(withinLimit(limit)), withinLimit(limit)},
			hasViolation: true, charged: []int{2}, towardShadowBan: []int{0},
		},
		{
			name:         "a hard limit charges only enforced ChargeOnRefusal meters",
			ops:          []store.Op{newExceededTake(limit), withinLimit(limit), withinLimit(nonce), withShadow(withinLimit(nonce))},
			hasViolation: true, charged: []int{2}, towardBan: []int{0}, towardShadowBan: []int{0},
		},
		{
			name:         "an exceeded ChargeOnRefusal meter is not charged",
			ops:          []store.Op{newExceededTake(nonce), withinLimit(limit)},
			hasViolation: true,
		},
		{
			name:         "a live ban prevents charges and strikes",
			ops:          []store.Op{newExceededTake(ban), newExceededTake(limit), withinLimit(nonce)},
			hasViolation: true,
		},
		{
			name:         "a live shadow ban does not",
			ops:          []store.Op{withShadow(newExceededTake(ban)), newExceededTake(limit), withinLimit(nonce)},
			hasViolation: true, charged: []int{2}, towardBan: []int{1}, towardShadowBan: []int{1},
		},
		{
			name:         "a ban that the call started does not",
			ops:          []store.Op{newTake(ban, store.BanStarted), newExceededTake(limit), withinLimit(nonce)},
			hasViolation: true, charged: []int{2}, towardBan: []int{1}, towardShadowBan: []int{1},
		},
		{
			name:         "a challenge alone prevents charges and strikes",
			ops:          []store.Op{newExceededTake(challenge), withinLimit(nonce)},
			hasViolation: true,
		},
		{
			name:         "a challenge counts together with a hard limit",
			ops:          []store.Op{newExceededTake(challenge), newExceededTake(sharedCap), withinLimit(nonce)},
			hasViolation: true, charged: []int{2}, towardBan: []int{0}, towardShadowBan: []int{0},
		},
		{
			name:         "a challenge with a shadow hard limit counts only toward a shadow ban",
			ops:          []store.Op{newExceededTake(challenge), withShadow(newExceededTake(limit)), withinLimit(nonce)},
			hasViolation: true, towardShadowBan: []int{0, 1},
		},
		{
			name:         "CostExceedsLimit refuses without a strike",
			ops:          []store.Op{newTake(limit, store.CostExceedsLimit), withinLimit(limit), withinLimit(nonce)},
			hasViolation: true, charged: []int{2},
		},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var violations commit.Violations
			for i := range tt.ops {
				violations.Record(&tt.ops[i])
			}
			if violations.Any() != tt.hasViolation {
				t.Errorf("Any() = %t, expected %t", violations.Any(), tt.hasViolation)
			}
			assertMatches := func(name string, expected []int, predicate func(*store.Op) bool) {
				var actual []int
				for i := range tt.ops {
					if predicate(&tt.ops[i]) {
						actual = append(actual, i)
					}
				}
				if !slices.Equal(actual, expected) {
					t.Errorf("%s: got ops %v, expected %v", name, actual, expected)
				}
			}
			banOp, shadowBanOp := withinLimit(ban), withShadow(withinLimit(ban))
			assertMatches("charged", tt.charged, func(op *store.Op) bool {
				return op.Type == store.Take && violations.ShouldCharge(op)
			})
			assertMatches("toward a ban", tt.towardBan, func(op *store.Op) bool {
				return violations.CountsTowardBan(op, &banOp)
			})
			assertMatches("toward a shadow ban", tt.towardShadowBan, func(op *store.Op) bool {
				return violations.CountsTowardBan(op, &shadowBanOp)
			})
		})
	}
}
