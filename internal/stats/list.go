package stats

import (
	"sync"
	"sync/atomic"
)

// An appendOnlyList is read without a lock. The zero value is empty.
type appendOnlyList[T any] struct {
	items atomic.Pointer[[]*T]
	mu    sync.Mutex // serializes appends
}

// loadItems returns the items, which the caller must not modify.
func (l *appendOnlyList[T]) loadItems() []*T {
	if items := l.items.Load(); items != nil {
		return *items
	}
	return nil
}

// appendItems replaces the items with the result of extend, which may only append to its
// argument. Appending in place is safe: readers never index past the length that they loaded.
func (l *appendOnlyList[T]) appendItems(extend func([]*T) []*T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items.Store(new(extend(l.loadItems())))
}
