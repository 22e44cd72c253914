package storetest_test

import (
	"testing"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/storetest"
)

// The suite needs a *testing.T, so this example is written as a test.
func TestMyStore(t *testing.T) {
	storetest.Run(t, func(t *testing.T, clock func() time.Time) store.Store {
		s, err := memstore.New(memstore.Config{MaxKeys: 10_000, Clock: clock})
		if err != nil {
			t.Fatal(err)
		}
		return s
	})
}
