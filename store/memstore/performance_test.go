package memstore_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func skipUnderRace(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector changes allocation counts")
	}
}

func measureHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func newCallsByName(limit int64) map[string][]store.Op {
	newWindow := func(name string) store.Op { return newTake(store.Window, store.ClassRate, name, limit) }
	return map[string][]store.Op{
		"Window":       {newWindowTake(limit)},
		"Counter":      {newTake(store.Counter, store.ClassRate, "counter", limit)},
		"Bucket":       {newTake(store.Bucket, store.ClassRate, "bucket", limit)},
		"Set":          {newTake(store.Set, store.ClassQuota, "set", min(limit, store.MaxMembers))},
		"BanAndWindow": {withType(store.Take, newStrike(20)), newWindowTake(limit)},
		"ThreeWindows": {newWindowTake(limit), newWindow("second"), newWindow("third")},
	}
}

func TestApplyAllocs(t *testing.T) {
	skipUnderRace(t)
	for _, limit := range []int64{1, 50, 1e6} {
		for name, ops := range newCallsByName(limit) {
			f := newFixture(t, 0)
			// One run makes many calls, because AllocsPerRun rounds its average down.
			allocs := testing.AllocsPerRun(1, func() {
				for range 3000 {
					f.Advance(100 * time.Millisecond)
					f.apply(ops...)
				}
			})
			if allocs > 0 {
				t.Errorf("%s, limit %d: %v allocations in 3,000 calls", name, limit, allocs)
			}
		}
	}
}

func TestEmptyStoreHeap(t *testing.T) {
	skipUnderRace(t)
	stores, before := make([]*memstore.Store, 1000), measureHeap()
	for i := range stores {
		stores[i] = newStore(t, memstore.Config{})
	}
	if bytesPerStore := (measureHeap() - before) / int64(len(stores)); bytesPerStore > 1500 {
		t.Errorf("an empty store takes %d B", bytesPerStore)
	} else {
		t.Logf("%d B", bytesPerStore)
	}
	runtime.KeepAlive(stores)
}

func TestClientHeap(t *testing.T) {
	skipUnderRace(t)
	before, f, ops := measureHeap(), newFixture(t, 0), []store.Op{newWindowTake(100)}
	var maxBytesPerClient int64
	for client := 1; client <= 1_000_000; client++ {
		ops[0] = withClient(client, ops[0])
		f.apply(ops...)
		if client >= 100_000 && client%10_000 == 0 {
			maxBytesPerClient = max(maxBytesPerClient, (measureHeap()-before)/int64(client))
		}
	}
	t.Logf("%d B per client at most, %d B at a million clients", maxBytesPerClient, (measureHeap()-before)/1e6)
	if got := f.Status(); maxBytesPerClient > 64 || got != (store.Status{Keys: 1e6}) {
		t.Errorf("%d B per client, status %+v; expected 64 B at most and a million keys", maxBytesPerClient, got)
	}

	f.Advance(time.Minute)
	for range 100 {
		f.apply(ops...)
	}
	if retained := measureHeap() - before; retained > 200_000 || f.Status().Keys != 1 {
		t.Errorf("%d B and %d keys are left after the flood", retained, f.Status().Keys)
	}
}

// applyForClient sets the ID of all ops to client and applies them, without allocating.
func (f fixture) applyForClient(ops []store.Op, client int) {
	for i := range ops {
		binary.LittleEndian.PutUint64(ops[i].ID[:], uint64(client))
	}
	if _, err := f.Apply(context.Background(), ops); err != nil {
		f.Error(err)
	}
}

func BenchmarkApply(b *testing.B) {
	for _, name := range []string{"Window", "Counter", "Bucket", "Set", "BanAndWindow", "ThreeWindows"} {
		for _, clients := range []int{1000, 100_000} {
			b.Run(fmt.Sprint(name, "/", clients), func(b *testing.B) {
				f, ops := fixture{TB: b, Store: newStore(b, memstore.Config{})}, newCallsByName(1e6)[name]
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					f.applyForClient(ops, i%clients)
				}
			})
		}
	}
}

func BenchmarkParallel(b *testing.B) {
	f := fixture{TB: b, Store: newStore(b, memstore.Config{})}
	var workers atomic.Int64
	b.RunParallel(func(pb *testing.PB) {
		ops := []store.Op{newWindowTake(1e6)}
		for i := int(workers.Add(7919)); pb.Next(); i++ {
			f.applyForClient(ops, i%100_000)
		}
	})
}

func BenchmarkFloodAtCapacity(b *testing.B) {
	const maxKeys = 100_000
	f, ops := fixture{TB: b, Store: newStore(b, memstore.Config{MaxKeys: maxKeys})}, []store.Op{newWindowTake(100)}
	for client := range maxKeys {
		f.applyForClient(ops, client)
	}
	for client := maxKeys; b.Loop(); client++ {
		f.applyForClient(ops, client)
	}
}

// BenchmarkLongestCall fills a store with ten million clients and lets them expire.
func BenchmarkLongestCall(b *testing.B) {
	const clients = 10_000_000
	var longest time.Duration
	for b.Loop() {
		f, ops := newFixture(b, clients), []store.Op{newWindowTake(100)}
		for client := range clients + 1000 {
			if client == clients {
				f.Advance(time.Minute)
			}
			startedAt := time.Now()
			f.applyForClient(ops, client)
			longest = max(longest, time.Since(startedAt))
		}
	}
	b.ReportMetric(longest.Seconds()*1000, "longest-ms")
}
