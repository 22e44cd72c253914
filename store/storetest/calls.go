package storetest

import (
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

var callTimelines = []timeline{
	{"RefusalChargesNothing", func(t *harness) {
		group := newTake(store.Window, "group", 10, time.Minute)
		route := withClient("route", newTake(store.Window, "route", 3, time.Minute))
		t.assertAdmitted(3, 5, group, route)
		t.assertAdmitted(0, 2, route, group)
		t.assertAdmitted(7, 10, group)
	}},
	{"ShadowReportsAndNeverRefuses", func(t *harness) {
		enforced := newTake(store.Window, "enforced", 5, time.Minute)
		shadowed := withShadow(newTake(store.Window, "shadowed", 2, time.Minute))
		t.assertAdmitted(2, 4, enforced, shadowed)
		t.assertUsed(enforced, 4)
		t.assertUsed(shadowed, 2)
	}},
	{"NonceIsChargedOnHardLimitButNotOnChallengeOrBan", func(t *harness) {
		limit, ban := newTake(store.Window, "limit", 1, time.Minute), newBanTake(1)
		challenge := newTake(store.Window, "challenge", 1, time.Minute)
		challenge.Meter.Challengeable = true
		t.apply(limit, challenge)
		nonce := newNonceTake("n1", startTime.Add(time.Hour))
		t.apply(nonce, challenge)
		t.assertUsed(nonce, 0)
		t.apply(withType(store.Adjust, ban))
		t.apply(ban, nonce, limit)
		t.assertUsed(nonce, 0)
		t.apply(nonce, challenge, limit)
		t.assertUsed(nonce, 1)
	}},
	{"PutWithPastDeadlineIsExpired", func(t *harness) {
		for expectedUsed, op := range []store.Op{newTake(store.Counter, "counter", 5, time.Hour), newBanTake(5)} {
			op.Deadlines[0] = startTime.Add(time.Hour)
			expiredPut := withType(store.Put, op)
			expiredPut.Deadlines[0] = startTime
			t.assertApply(expiredPut, store.Expired, 0)
			t.apply(withType(store.Put, op))
			t.assertApply(expiredPut, store.Expired, 0)
			t.assertUsed(op, int64(expectedUsed))
		}
	}},
	{"CallWithMaxOps", func(t *harness) {
		ops := make([]store.Op, store.MaxOps)
		for i := range ops {
			ops[i] = withClient(strconv.Itoa(i), newTake(counterKinds[i%3], "many", 3, time.Minute))
		}
		ops[len(ops)-1].Limit = 2
		t.assertAdmitted(2, 3, ops...)
		t.assertUsed(ops[0], 2)
	}},
	{"ConcurrentTakesAdmitExactlyTheLimit", forEachKind(10, time.Minute, func(t *harness, op store.Op) {
		if got := t.applyConcurrently(200, func(i int) []store.Op { return []store.Op{withMember(uint64(i), op)} }); got != 10 {
			t.Errorf("%s admitted %d of 200; expected 10", op.Meter.Name, got)
		}
	})},
	{"ConcurrentCallsChargeAllOrNone", func(t *harness) {
		lowLimit, highLimit := newTake(store.Window, "low", 10, time.Minute), newTake(store.Counter, "high", 1000, time.Minute)
		got := t.applyConcurrently(200, func(i int) []store.Op {
			return [][]store.Op{{lowLimit, highLimit}, {highLimit, lowLimit}}[i%2]
		})
		ops := []store.Op{withType(store.Peek, highLimit)}
		if _, err := t.store.Apply(t.Context(), ops); err != nil || got != 10 || ops[0].Used != 10 {
			t.Errorf("%d calls were admitted and %d were charged, error %v; expected 10 and 10", got, ops[0].Used, err)
		}
	}},
	{"ConcurrentClaimsOfOneNonceAdmitOne", func(t *harness) {
		nonce := newNonceTake("n1", startTime.Add(time.Hour))
		if got := t.applyConcurrently(50, func(int) []store.Op { return []store.Op{nonce} }); got != 1 {
			t.Errorf("%d claims were admitted; expected 1", got)
		}
	}},
}

// applyConcurrently makes n concurrent calls that bypass the model, and returns how many were admitted.
func (t *harness) applyConcurrently(n int, newCall func(i int) []store.Op) int64 {
	var admitted atomic.Int64
	var wg sync.WaitGroup
	startSignal := make(chan struct{})
	for i := range n {
		wg.Go(func() {
			ops := newCall(i)
			<-startSignal
			if _, err := t.store.Apply(t.Context(), ops); err != nil {
				t.Errorf("Apply: %v", err)
			} else if allWithinLimit(ops) {
				admitted.Add(1)
			}
		})
	}
	close(startSignal)
	wg.Wait()
	return admitted.Load()
}
