package main

import (
	"cmp"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// redisCallers is the number of callers that saturates a Redis server.
const redisCallers = 64

var coreCount = runtime.GOMAXPROCS(0)

// A load is a closed-loop workload: each caller sends its next request as soon
// as it has a response.
type load struct {
	callers, clients int
	expectedStatus   int           // of every timed request; zero means statusAdmitted
	prepareRequest   prepareFunc   // optional
	minWarmUp        time.Duration // minimum run time before the timed part
	durationFactor   int           // multiplies fixture.duration; zero means 1
	singlePass       bool          // one request per client and no warm-up, for requests that cannot be repeated
	trackLatency     bool          // record the maximum latency, at the cost of a clock read per request
}

// measure runs the load against guard.
func (l load) measure(f *fixture, guard middlewareFunc) sample {
	clients, handler := newClientList(f.capClientCount(l.clients)), guard(endpoint)
	callers := make([]*caller, l.callers)
	for i := range callers {
		callers[i] = newCaller(f, handler, clients)
		callers[i].prepareRequest = l.prepareRequest
	}
	if !l.singlePass {
		l.populateCounters(f, callers[0])
		l.runCallers(callers, max(l.minWarmUp, f.duration/4))
	}
	runtime.GC()

	var heapBefore, heapAfter runtime.MemStats
	redisBefore, callsBefore := f.readRedisUsage(), f.checkStoreCalls()
	runtime.ReadMemStats(&heapBefore)
	stats := l.runCallers(callers, f.duration*time.Duration(max(l.durationFactor, 1)))
	runtime.ReadMemStats(&heapAfter)
	redisAfter := f.readRedisUsage()
	if stats.unexpectedCount > 0 {
		f.Fatalf("%d of %d requests had an unexpected status, such as %d", stats.unexpectedCount, stats.count, stats.unexpectedStatus)
	}

	count := float64(stats.count)
	return sample{
		requestsPerSecond.name: count / stats.elapsed.Seconds(),
		nsPerRequest.name:      float64(stats.elapsed) / count,
		maxLatency.name:        stats.maxLatency.Seconds() * 1e3,
		allocsPerRequest.name:  float64(heapAfter.Mallocs-heapBefore.Mallocs) / count,
		bytesPerRequest.name:   float64(heapAfter.TotalAlloc-heapBefore.TotalAlloc) / count,
		redisCPU.name:          (redisAfter.cpuSeconds - redisBefore.cpuSeconds) * 1e6 / count,
		// weir batches several requests into one script, so its store calls are counted instead.
		redisCallPercent.name: 100 * cmp.Or(f.checkStoreCalls()-callsBefore, redisAfter.scriptCalls-redisBefore.scriptCalls) / count,
	}
}

// populateCounters exhausts each client's limit if the load expects refusals.
// Otherwise it creates each client's counter, except on Redis, where that is slow.
func (l load) populateCounters(f *fixture, c *caller) {
	count := c.clients.len()
	switch {
	case l.expectedStatus == http.StatusTooManyRequests:
		for i := range count * floodLimit {
			c.sendRequest(i % count)
		}
	case f.redisAddrs == nil:
		// Permute the clients, so that counters are not allocated in the order of later access.
		const prime = 1_000_003
		for i := range count {
			c.sendRequest(i * prime % count)
		}
	}
}

type loadStats struct {
	count, unexpectedCount, unexpectedStatus int
	elapsed, maxLatency                      time.Duration
}

// runCallers divides the clients among the callers, and runs these concurrently.
func (l load) runCallers(callers []*caller, duration time.Duration) loadStats {
	var stop atomic.Bool
	var wg sync.WaitGroup
	callerStats, start := make([]loadStats, len(callers)), time.Now()
	for i, c := range callers {
		first, end := i*c.clients.len()/len(callers), (i+1)*c.clients.len()/len(callers)
		wg.Go(func() { callerStats[i] = l.runCaller(c, first, max(end, first+1), &stop) })
	}
	if !l.singlePass {
		time.Sleep(duration)
		stop.Store(true)
	}
	wg.Wait()

	total := loadStats{elapsed: time.Since(start)}
	for _, stats := range callerStats {
		total.count += stats.count
		total.unexpectedCount += stats.unexpectedCount
		total.unexpectedStatus = cmp.Or(stats.unexpectedStatus, total.unexpectedStatus)
		total.maxLatency = max(total.maxLatency, stats.maxLatency)
	}
	return total
}

// runCaller cycles through the clients with an index in [first, end).
func (l load) runCaller(c *caller, first, end int, stop *atomic.Bool) (stats loadStats) {
	expected, clientIndex, start := cmp.Or(l.expectedStatus, statusAdmitted), first, time.Now()
	for stats.count == 0 || !stop.Load() && (!l.singlePass || clientIndex != first) {
		if status := c.sendRequest(clientIndex); status != expected {
			stats.unexpectedCount++
			stats.unexpectedStatus = status
		}
		stats.count++
		if clientIndex++; clientIndex == end {
			clientIndex = first
		}
		// A server's goroutines block between requests. Callers that never yield would
		// starve the goroutine that reads from Redis until its timeout expires.
		if l.callers > coreCount && stats.count%64 == 0 {
			runtime.Gosched()
		}
		if l.trackLatency {
			elapsed := time.Since(start)
			stats.maxLatency, stats.elapsed = max(stats.maxLatency, elapsed-stats.elapsed), elapsed
		}
	}
	return stats
}
