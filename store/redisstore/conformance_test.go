package redisstore_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
	"github.com/weir/weir/store/storetest"
)

func runConformanceSuite(t *testing.T, client redis.UniversalClient) {
	var stores atomic.Int64
	storetest.Run(t, func(t *testing.T, clock func() time.Time) store.Store {
		return newStore(t, client, redisstore.Config{Prefix: fmt.Sprint("t", stores.Add(1)), Clock: clock})
	})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) { runConformanceSuite(t, server.Client()) })
}

func TestConformanceOnCluster(t *testing.T) {
	t.Parallel()
	runConformanceSuite(t, redistest.StartCluster(t).Client())
}
