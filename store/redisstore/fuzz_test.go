package redisstore_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

// FuzzScriptMatchesModel compares the Lua script on a real server with the reference model.
// If perSlot is true, the store splits each call by group, as it does on a Cluster.
func FuzzScriptMatchesModel(f *testing.F) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 32 {
		input := make([]byte, 1000)
		_, _ = random.Read(input)
		input[0] = byte(i * 8) // selects each scenario several times
		f.Add(input, i%2 == 1)
	}

	server := redistest.Start(f)
	f.Fuzz(func(t *testing.T, input []byte, perSlot bool) {
		const maxInputSize = 8192
		client := redis.NewClient(&redis.Options{Addr: server.Addr}) // not shared, because each store adds a hook
		defer client.Close()
		storetest.RunInput(t, func(t *testing.T, clock func() time.Time) store.Store {
			if err := client.FlushAll(t.Context()).Err(); err != nil {
				t.Fatal(err)
			}
			if perSlot { // the store assumes that a client of unknown type wraps a Cluster
				return newStore(t, struct{ redis.UniversalClient }{client}, redisstore.Config{Clock: clock})
			}
			return newStore(t, client, redisstore.Config{Clock: clock})
		}, input[:min(len(input), maxInputSize)])
	})
}
