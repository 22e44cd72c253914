package memstore_test

import (
	"encoding/binary"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

var startTime = time.Date(2030, time.March, 4, 0, 0, 0, 0, time.UTC)

// A fixture is a store with a fake clock.
type fixture struct {
	testing.TB
	*memstore.Store
	*testenv.Clock
}

func newFixture(tb testing.TB, maxKeys int) fixture {
	clock := testenv.NewClock(startTime)
	return fixture{tb, newStore(tb, memstore.Config{MaxKeys: maxKeys, Clock: clock.Now}), clock}
}

// apply applies ops, and returns the first one with its Result.
func (f fixture) apply(ops ...store.Op) store.Op {
	if _, err := f.Apply(f.Context(), ops); err != nil {
		f.Helper()
		f.Fatal(err)
	}
	return ops[0]
}

// assertVerdict applies ops, and checks the verdict of the first one.
func (f fixture) assertVerdict(expected store.Verdict, ops ...store.Op) {
	if got := f.apply(ops...); got.Verdict != expected {
		f.Helper()
		f.Fatalf("%s of client %d: %+v; expected verdict %d",
			got.Meter.Name, binary.LittleEndian.Uint64(got.ID[:]), got.Result, expected)
	}
}

func newTake(kind store.Kind, class store.StorageClass, name string, limit int64) store.Op {
	m := &store.Meter{Space: store.SpaceOf(kind, name), Name: name, Kind: kind, Class: class, Per: time.Minute}
	m.BaseDuration, m.MaxDuration, m.LevelTTL = time.Hour, time.Hour, time.Hour
	return store.Op{Meter: m, Limit: limit, Rate: limit, Cost: 1, Label: "label"}
}

func newWindowTake(limit int64) store.Op {
	return newTake(store.Window, store.ClassRate, "window", limit)
}

// newStrike returns an Adjust that adds one strike to a ban.
func newStrike(limit int64) store.Op {
	return withType(store.Adjust, newTake(store.Ban, 0, "ban", limit))
}

func withType(opType store.OpType, op store.Op) store.Op {
	op.Type = opType
	return op
}

func withClient(client int, op store.Op) store.Op {
	binary.LittleEndian.PutUint64(op.ID[:], uint64(client))
	return op
}

func TestNewRejectsNegativeMaxKeys(t *testing.T) {
	if _, err := memstore.New(memstore.Config{MaxKeys: -1}); err == nil || !strings.Contains(err.Error(), "MaxKeys") {
		t.Errorf("got %v; expected an error that names MaxKeys", err)
	}
}

func TestMalformedCallsChangeNothing(t *testing.T) {
	noPeriod, noRate, negativeCost := newWindowTake(1), newTake(store.Bucket, store.ClassRate, "bucket", 0), newWindowTake(1)
	noPeriod.Meter.Per, negativeCost.Cost = 0, -1
	for expected, ops := range map[string][]store.Op{
		"meter": {{}},
		"Per":   {noPeriod},
		"Rate":  {noRate},
		"Cost":  {negativeCost},
		"Type":  {withType(store.Renew, newWindowTake(1))},
		"nonce": {newTake(store.Set, store.ClassNonce, "set", 1)},
		"65":    make([]store.Op, store.MaxOps),
	} {
		f := newFixture(t, 0)
		_, err := f.Apply(t.Context(), append([]store.Op{withClient(1, newWindowTake(1))}, ops...))
		if err == nil || !strings.Contains(err.Error(), expected) || f.Status().Keys != 0 {
			t.Errorf("got %v and %d keys; expected an error containing %q and 0 keys", err, f.Status().Keys, expected)
		}
	}
}

func TestDefaultClockIsSystemTime(t *testing.T) {
	s := newStore(t, memstore.Config{})
	before := time.Now()
	now, err := s.Apply(t.Context(), nil)
	if err != nil || now.Time().Before(before.Add(-time.Second)) || now.Time().After(time.Now().Add(time.Second)) {
		t.Errorf("Apply at %v = %v, %v", before, now.Time(), err)
	}
}

func TestDefaultClockFollowsSynctest(t *testing.T) {
	outside := newStore(t, memstore.Config{})
	synctest.Test(t, func(t *testing.T) {
		for _, s := range []*memstore.Store{newStore(t, memstore.Config{}), outside} {
			f := fixture{TB: t, Store: s}
			f.assertVerdict(store.Fits, newWindowTake(1))
			time.Sleep(20 * time.Second)
			if got := f.apply(newWindowTake(1)); got.Wait != 40*time.Second || !got.Reset.Time().Equal(time.Now().Add(got.Wait)) {
				t.Errorf("at %v: %+v; expected Wait = 40 s", time.Now(), got.Result)
			}
			time.Sleep(40 * time.Second)
			f.assertVerdict(store.Fits, newWindowTake(1))
		}
	})
}

// Rates and times are powers of two, so that the floating-point arithmetic of x/time/rate is exact.
func TestBucketAgreesWithXTimeRate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 50 {
		f, op := newFixture(t, 0), newTake(store.Bucket, store.ClassRate, "bucket", 1+random.Int64N(20))
		op.Meter.Per, op.Rate = 4*time.Second, 1<<random.IntN(7)
		limiter := rate.NewLimiter(rate.Limit(op.Rate)/4, int(op.Limit))
		for range 200 {
			f.Advance(time.Duration(random.IntN(40)) * time.Second / 64)
			op.Cost = 1 + random.Int64N(op.Limit)
			got := f.apply(op)
			reservation := limiter.ReserveN(f.Now(), int(op.Cost))
			expected := reservation.DelayFrom(f.Now())
			if got.Wait != expected || (got.Verdict == store.Fits) != (expected == 0) {
				t.Fatalf("burst %d, %d in 4 s, cost %d: %+v; expected Wait = %v",
					op.Limit, op.Rate, op.Cost, got.Result, expected)
			}
			if expected > 0 {
				reservation.CancelAt(f.Now())
			}
		}
	}
}

// Adding, expiring and resetting many keys resizes the tables and moves their
// entries. The counts of the remaining keys must not change.
func TestCountsSurviveChurn(t *testing.T) {
	f, op, random := newFixture(t, 8192), newWindowTake(64), rand.New(rand.NewPCG(2, 2))
	charges := map[int][]time.Time{}
	for i := range 200_000 {
		f.Advance(time.Duration(1+random.IntN(5000)) * time.Microsecond)
		client := random.IntN([]int{8000, 20, 1000, 5}[i/50_000])
		if random.IntN(10) == 0 {
			f.apply(withType(store.Reset, withClient(client, op)))
			delete(charges, client)
			continue
		}
		live := charges[client]
		for len(live) > 0 && f.Now().Sub(live[0]) >= time.Minute {
			live = live[1:]
		}
		if len(live) < 64 {
			live = append(live, f.Now())
		}
		if charges[client] = live; f.apply(withClient(client, op)).Used != int64(len(live)) {
			t.Fatalf("step %d: client %d: Used differs from the expected %d", i, client, len(live))
		}
	}
	if got := f.Status(); got.Keys > 5 || got.Evictions > 0 {
		t.Errorf("status is %+v; expected 5 keys at most and no eviction", got)
	}
}

func TestBansAreListedOnce(t *testing.T) {
	const bans = 100_000
	f, op := newFixture(t, 0), newStrike(1)
	for client := range bans {
		f.assertVerdict(store.BanStarted, withClient(client, op))
	}
	seen, listed := map[store.ID]bool{}, 0
	for cursor := ""; listed == 0 || cursor != ""; {
		page, next, err := f.Bans(t.Context(), cursor, 500)
		if err != nil || len(page) == 0 || len(page) > 500 {
			t.Fatalf("Bans returned %d records and error %v; expected 1 to 500 records", len(page), err)
		}
		for _, b := range page {
			seen[b.ID] = true
		}
		f.apply(withType(store.Reset, withClient(int(binary.LittleEndian.Uint64(page[0].ID[:])), op)))
		cursor, listed = next, listed+len(page)
	}
	if listed != bans || len(seen) != bans {
		t.Errorf("listed %d bans, %d distinct; expected %d", listed, len(seen), bans)
	}
	if _, _, err := f.Bans(t.Context(), "not a cursor", 10); err == nil {
		t.Error("Bans accepted an invalid cursor")
	}
}
