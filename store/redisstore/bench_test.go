package redisstore_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

func BenchmarkApply(b *testing.B) {
	ids := make([]store.ID, 100_000)
	for i := range ids {
		ids[i] = hashID(i)
	}
	for _, callers := range []int{1, 64} {
		for _, rules := range []int{1, 3} {
			b.Run(fmt.Sprintf("callers=%d/rules=%d", callers, rules), func(b *testing.B) {
				server := redistest.Start(b)
				s, before := newStore(b, server.Client(), redisstore.Config{}), server.CPUTime()
				var wg sync.WaitGroup
				var calls atomic.Int64
				b.ReportAllocs()
				b.ResetTimer()
				for range callers {
					wg.Go(func() {
						ops := []store.Op{
							newTake(addrMeter, ids[0], 1e6),
							newTake(userMeter, ids[0], 1e6),
							newTake(sharedMeter, ids[0], 1e9),
						}
						for i := int(calls.Add(1)); i <= b.N; i = int(calls.Add(1)) {
							ops[0].ID, ops[1].ID = ids[i%len(ids)], ids[i*7%len(ids)]
							if _, err := s.Apply(b.Context(), ops[:rules]); err != nil {
								b.Error(err)
								return
							}
						}
					})
				}
				wg.Wait()
				b.ReportMetric(float64(server.CPUTime()-before)/float64(b.N), "redis-ns/op")
				b.ReportMetric(float64(b.N)/float64(max(countScriptRuns(server), 1)), "calls/script")
			})
		}
	}
}
