package memstore_test

import (
	"testing"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/storetest"
)

func newStore(tb testing.TB, cfg memstore.Config) *memstore.Store {
	tb.Helper()
	s, err := memstore.New(cfg)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T, clock func() time.Time) store.Store {
		return newStore(t, memstore.Config{Clock: clock})
	})
}

// FuzzTimelines uses a store with one shard, so that the keys of a call share a table.
func FuzzTimelines(f *testing.F) {
	for seed := range uint64(8) {
		f.Add(2 + seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		storetest.Random(t, func(t *testing.T, clock func() time.Time) store.Store {
			return newStore(t, memstore.Config{MaxKeys: 1000, Clock: clock})
		}, seed)
	})
}
