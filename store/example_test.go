package store_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// The Takes of a call are decided together: when the route's limit refuses the
// second call, the client's limit is not charged.
func Example() {
	counters, err := memstore.New(memstore.Config{})
	if err != nil {
		log.Fatal(err)
	}
	client := &store.Meter{Space: store.SpaceOf(store.Window, "client"), Kind: store.Window, Per: time.Hour}
	route := &store.Meter{Space: store.SpaceOf(store.Window, "route"), Kind: store.Window, Per: time.Hour}
	for range 2 {
		ops := []store.Op{
			{Meter: client, ID: store.ID{1}, Type: store.Take, Limit: 10, Cost: 1},
			{Meter: route, ID: store.ID{2}, Type: store.Take, Limit: 1, Cost: 1},
		}
		if _, err := counters.Apply(context.Background(), ops); err != nil {
			log.Fatal(err)
		}
		fmt.Println("route exceeded:", ops[1].Verdict == store.Exceeded, "client charged:", ops[0].Charged)
	}
	// Output:
	// route exceeded: false client charged: 1
	// route exceeded: true client charged: 0
}
