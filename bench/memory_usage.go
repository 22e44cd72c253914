package main

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// A memoryBenchmark measures the state that remains after each client's requests.
type memoryBenchmark struct {
	clients, requestsPerClient int
	prepareRequest             prepareFunc // optional
}

// measure returns the bytes retained per client, on the heap or in Redis.
func (b memoryBenchmark) measure(f *fixture, buildGuard func() middlewareFunc) sample {
	clients, callerCount := newClientList(f.capClientCount(b.clients)), 1
	if f.redisAddrs != nil {
		callerCount = redisCallers
	}
	heapBefore := measureLiveHeap()
	handler := buildGuard()(endpoint)
	var wg sync.WaitGroup
	var refusedCount atomic.Int64
	for i := range callerCount {
		c := newCaller(f, handler, clients)
		c.cloneStrings, c.prepareRequest = true, b.prepareRequest
		wg.Go(func() {
			for range b.requestsPerClient {
				for clientIndex := i; clientIndex < clients.len(); clientIndex += callerCount {
					if c.sendRequest(clientIndex) != statusAdmitted {
						refusedCount.Add(1)
					}
				}
			}
		})
	}
	wg.Wait()
	retainedBytes := measureLiveHeap() - heapBefore
	if f.redisAddrs != nil {
		bytesBeforeFlush := f.readRedisUsage().memoryBytes
		requireNoError(f, f.newRedisClient().FlushAll(context.Background()).Err())
		retainedBytes = bytesBeforeFlush - f.readRedisUsage().memoryBytes
	}
	runtime.KeepAlive(handler)
	runtime.KeepAlive(clients)
	runtime.KeepAlive(b.prepareRequest)
	if refusedCount.Load() > 0 {
		f.Fatalf("%d requests were refused, expected none", refusedCount.Load())
	}
	f.checkStoreCalls()
	f.checkNoEvictions()
	return sample{bytesPerClient.name: retainedBytes / float64(clients.len())}
}

func measureLiveHeap() float64 {
	runtime.GC()
	runtime.GC() // the contents of a sync.Pool survive one collection
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// measureKeySize returns the size of the Redis key of a client at its limit.
// A fake clock spreads the requests over the whole window, which is weir's worst case.
func measureKeySize(f *fixture, l limiter) sample {
	r, clock := rule{byAddress, 2000, time.Minute}, testenv.NewClock(time.Now())
	f.clock = clock.Now
	c := newCaller(f, l.build(f, r)(endpoint), newClientList(1))
	for range r.limit {
		if status := c.sendRequest(0); status != statusAdmitted {
			f.Fatalf("got status %d, expected %d", status, statusAdmitted)
		}
		clock.Advance(r.per / time.Duration(r.limit))
	}
	f.checkStoreCalls()

	ctx, client := context.Background(), f.newRedisClient()
	keys, err := client.Keys(ctx, "*").Result()
	requireNoError(f, err)
	var maxSize int64
	for _, key := range keys {
		size, err := client.MemoryUsage(ctx, key, 0).Result()
		requireNoError(f, err)
		maxSize = max(maxSize, size)
	}
	return sample{keyBytes.name: float64(maxSize)}
}
