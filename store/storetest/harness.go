package storetest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// startTime is a midnight in UTC.
var startTime = store.TimeOf(time.Date(2030, time.March, 4, 0, 0, 0, 0, time.UTC))

// A harness holds the store under test, the reference model and their shared fake clock.
type harness struct {
	*testing.T
	store   store.Store
	model   model
	clock   atomic.Int64
	history []historyEntry
}

type historyEntry struct {
	callStart int // index in the history of the first op of the same call
	at        store.Time
	op        store.Op
}

func newHarness(t *testing.T, newStore func(*testing.T, func() time.Time) store.Store) *harness {
	h := &harness{T: t, model: newModel(startTime)}
	h.setClock(startTime)
	h.store = newStore(t, func() time.Time { return h.now().Time() })
	if err := h.store.Prepare(t.Context()); err != nil {
		t.Fatalf("Prepare: %v", err)
	}
	return h
}

func (t *harness) now() store.Time              { return store.Time(t.clock.Load()) }
func (t *harness) setClock(now store.Time)      { t.clock.Store(int64(now)) }
func (t *harness) setElapsed(d time.Duration)   { t.setClock(startTime.Add(d)) }
func (t *harness) advanceClock(d time.Duration) { t.setClock(t.now().Add(d)) }

// apply applies ops to the store and to the model, and fails the test if the results
// differ. It returns a copy of ops with the results of the store.
func (t *harness) apply(ops ...store.Op) []store.Op {
	t.Helper()
	got, expected := slices.Clone(ops), slices.Clone(ops)
	now, err := t.store.Apply(t.Context(), got)
	if err != nil || now != t.now() {
		t.Fatalf("Apply = %d, %v; expected the clock's time, %d", now, err, t.now())
	}
	t.model.apply(expected, now)
	callStart := len(t.history)
	for _, op := range got {
		t.history = append(t.history, historyEntry{callStart, now, op})
	}
	for i := range ops {
		if actual, modeled := getSpecifiedResult(&got[i]), getSpecifiedResult(&expected[i]); actual != modeled {
			t.Fatalf("op %d of the call at %v:\n     got %s\nexpected %s\nlast calls on its key:\n%s",
				i, now.Sub(startTime), formatResult(actual), formatResult(modeled), t.formatHistory(&ops[i]))
		}
	}
	return got
}

// getSpecifiedResult returns the part of op's Result that the specification defines.
func getSpecifiedResult(op *store.Op) store.Result {
	allSpecified := op.Type == store.Take || op.Type == store.Peek || op.Meter.Kind == store.Ban && op.Type != store.Reset
	if !allSpecified || op.Verdict == store.Expired || op.Verdict == store.HistoryUnknown {
		return store.Result{Verdict: op.Verdict}
	}
	return op.Result
}

// assertApply applies op, and checks its Verdict and Wait.
func (t *harness) assertApply(op store.Op, verdict store.Verdict, wait time.Duration) store.Op {
	t.Helper()
	got := t.apply(op)[0]
	t.assertResult(got, verdict, wait)
	return got
}

func (t *harness) assertResult(got store.Op, verdict store.Verdict, wait time.Duration) {
	t.Helper()
	if got.Verdict != verdict || getSpecifiedResult(&got).Wait != wait {
		t.Fatalf("at %v: %s is %s; expected %s with Wait = %v",
			t.now().Sub(startTime), got.Meter.Name, formatResult(got.Result), verdictNames[verdict], wait)
	}
}

// assertAdmitted applies ops callCount times, and checks in how many calls all ops get Fits.
func (t *harness) assertAdmitted(expected, callCount int, ops ...store.Op) {
	t.Helper()
	got := 0
	for range callCount {
		if allWithinLimit(t.apply(ops...)) {
			got++
		}
	}
	if got != expected {
		t.Fatalf("at %v: %d of %d calls were admitted; expected %d", t.now().Sub(startTime), got, callCount, expected)
	}
}

func (t *harness) assertUsed(op store.Op, used int64) {
	t.Helper()
	if got := t.apply(withType(store.Peek, op))[0]; got.Used != used {
		t.Fatalf("at %v: %s has Used = %d; expected %d", t.now().Sub(startTime), op.Meter.Name, got.Used, used)
	}
}

func allWithinLimit(ops []store.Op) bool {
	return !slices.ContainsFunc(ops, func(op store.Op) bool { return op.Verdict != store.Fits })
}

// assertBansMatchModel pages through the store's bans and compares them with the model's.
func (t *harness) assertBansMatchModel(pageSize int) []store.BanRecord {
	t.Helper()
	var got []store.BanRecord
	for cursor, pages := "", 0; pages == 0 || cursor != ""; pages++ {
		page, next, err := t.store.Bans(t.Context(), cursor, pageSize)
		if err != nil || pages > 10_000 {
			t.Fatalf("Bans: page %d, error %v", pages, err)
		}
		got, cursor = append(got, page...), next
	}
	expected := t.model.liveBans(t.now())
	for _, bans := range [][]store.BanRecord{got, expected} {
		slices.SortFunc(bans, func(a, b store.BanRecord) int {
			return cmp.Or(cmp.Compare(a.Name, b.Name), slices.Compare(a.ID[:], b.ID[:]))
		})
	}
	if !slices.Equal(got, expected) {
		t.Fatalf("Bans at %v:\n     got %+v\nexpected %+v", t.now().Sub(startTime), got, expected)
	}
	return got
}

var (
	kindNames    = [...]string{"", "Window", "Counter", "Bucket", "Set", "Ban"}
	opTypeNames  = [...]string{"Take", "Peek", "Adjust", "Renew", "Put", "Reset"}
	verdictNames = [...]string{"Fits", "Exceeded", "BanStarted", "CostExceedsLimit", "Expired", "HistoryUnknown"}
)

// formatHistory formats the last 8 calls that used op's key.
func (t *harness) formatHistory(op *store.Op) string {
	var calls []int
	for _, entry := range t.history {
		if keyOf(&entry.op) == keyOf(op) {
			calls = append(calls, entry.callStart)
		}
	}
	calls = calls[max(0, len(calls)-8):]
	var b strings.Builder
	for i, entry := range t.history {
		if !slices.Contains(calls, entry.callStart) {
			continue
		}
		if i == entry.callStart {
			fmt.Fprintf(&b, "at %v\n", entry.at.Sub(startTime))
		}
		fmt.Fprintf(&b, "  %s\n    %s\n", formatOp(&entry.op), formatResult(entry.op.Result))
	}
	return b.String()
}

func formatOp(op *store.Op) string {
	m := op.Meter
	return fmt.Sprintf("%s %s %q id=%x cost=%d limit=%d rate=%d per=%v warmUp=%v "+
		"deadlines=%s,%s member=%d shadow=%t challengeable=%t chargeOnRefusal=%t strike=%d",
		opTypeNames[op.Type], kindNames[m.Kind], m.Name, op.ID[:2], op.Cost, op.Limit, op.Rate, m.Per, m.WarmUp,
		formatTime(op.Deadlines[0]), formatTime(op.Deadlines[1]), op.Member, op.Shadow,
		m.Challengeable, m.ChargeOnRefusal, m.Strike)
}

func formatResult(r store.Result) string {
	return fmt.Sprintf("%s used=%d charged=%d wait=%v reset=%s chargeID=%s",
		verdictNames[r.Verdict], r.Used, r.Charged, r.Wait, formatTime(r.Reset), formatTime(r.ChargeID))
}

func formatTime(t store.Time) string {
	if t == 0 {
		return "none"
	}
	return t.Sub(startTime).String()
}
