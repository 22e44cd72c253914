package storetest

import (
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/weir/weir/store"
)

// invariants check the documented guarantees directly, so they also detect an error in the model.
var invariants = []timeline{
	{"WindowErrorIsAtMostOneSlice", func(t *harness) {
		const per = 64 * time.Second
		random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // timelines must be reproducible
		for i, limit := range []int64{64, 100} {
			tolerance := []time.Duration{0, per / 64}[i]
			op := newTake(store.Window, strconv.FormatInt(limit, 10), limit, per)
			var admitted []logEntry
			sumAdmitted := func(interval time.Duration) int64 { return window{admitted, toMicros(interval)}.usedAt(t.now()) }
			for range 400 {
				t.advanceClock(time.Duration(random.Int64N(int64(per) / limit)))
				op.Cost = 1 + random.Int64N(2)
				if allWithinLimit(t.apply(op)) {
					admitted = append(admitted, logEntry{t.now(), op.Cost})
				} else if n := sumAdmitted(per + tolerance); n+op.Cost <= limit {
					t.Fatalf("limit %d refused %d with %d in the last %v", limit, op.Cost, n, per+tolerance)
				}
				if n := sumAdmitted(per); n > limit {
					t.Fatalf("limit %d admitted %d in %v", limit, n, per)
				}
			}
		}
	}},
	{"WaitIsExactToTheMicrosecond", forEachKind(7, time.Minute, func(t *harness, op store.Op) {
		random := rand.New(rand.NewPCG(2, 2)) //nolint:gosec // timelines must be reproducible
		for range 50 {
			t.advanceClock(time.Duration(random.Int64N(int64(5 * time.Second))))
			op.Cost = 1 + random.Int64N(4)
			if got := t.takeNewMember(op); got.Verdict == store.Exceeded {
				t.advanceClock(got.Wait - time.Microsecond)
				t.assertResult(t.takeNewMember(op), store.Exceeded, time.Microsecond)
				t.advanceClock(time.Microsecond)
				t.assertResult(t.takeNewMember(op), store.Fits, 0)
			}
		}
	})},
}
