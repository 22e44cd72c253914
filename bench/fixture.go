package main

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
)

// A fixture holds the parameters and resources of one sample.
type fixture struct {
	testenv.T
	duration   time.Duration // of the timed part
	redisAddrs []string      // nil in memory; several for a Cluster
	maxClients int           // if not zero, caps the client count so that tests are quick

	// Optional settings of weir's store. Set them before calling newChain.
	maxKeys int
	clock   func() time.Time

	store store.Store // set by newChain
}

func (f *fixture) capClientCount(count int) int { return min(count, cmp.Or(f.maxClients, count)) }

// checkStoreCalls returns the number of weir's calls to Redis, and fails the
// sample if any of them returned an error.
func (f *fixture) checkStoreCalls() float64 {
	s, ok := f.store.(*countingStore)
	if !ok {
		return 0
	}
	if err := s.firstError.Load(); err != nil {
		f.Fatalf("a call to Redis failed: %v", *err)
	}
	return float64(s.callCount.Load())
}

// checkNoEvictions fails the sample if weir's store evicted an unexpired key.
func (f *fixture) checkNoEvictions() {
	if f.store != nil && f.store.Status().Evictions > 0 {
		f.Fatalf("weir evicted %d unexpired keys", f.store.Status().Evictions)
	}
}
