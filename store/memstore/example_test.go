package memstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

func Example() {
	now := time.Now()
	counters, err := memstore.New(memstore.Config{MaxKeys: 10_000, Clock: func() time.Time { return now }})
	if err != nil {
		log.Fatal(err)
	}
	logins := &store.Meter{Space: store.SpaceOf(store.Window, "logins"), Kind: store.Window, Per: time.Minute}
	for range 3 {
		ops := []store.Op{{Meter: logins, ID: store.ID{1}, Limit: 2, Cost: 1}}
		if _, err := counters.Apply(context.Background(), ops); err != nil {
			log.Fatal(err)
		}
		fmt.Println(ops[0].Verdict == store.Fits, ops[0].Used, ops[0].Wait)
		now = now.Add(10 * time.Second)
	}
	// Output:
	// true 1 0s
	// true 2 0s
	// false 2 40s
}
