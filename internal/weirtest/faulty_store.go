package weirtest

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weir/weir/store"
)

// A FaultyStore counts the calls of a store, and fails them while Failing is set.
type FaultyStore struct {
	store.Store
	Calls   atomic.Int64
	Failing atomic.Bool
}

// Apply implements [store.Store].
func (s *FaultyStore) Apply(ctx context.Context, ops []store.Op) (store.Time, error) {
	if s.Calls.Add(1); s.Failing.Load() {
		return 0, errors.New("injected store failure")
	}
	return s.Store.Apply(ctx, ops)
}
