package main

import (
	"net/http"
	"slices"
	"time"
)

// A row is one workload and the candidates that are measured on it.
type row struct {
	name, title string
	backend     backend
	columns     []column    // candidates are compared by the first
	candidates  []candidate // in a comparison with peers, weir is first
}

// A candidate is one limiter or configuration under measurement.
type candidate struct {
	name    string
	measure func(*fixture) sample
}

// floodLimit is the limit that the clients of the flood rows exceed.
const floodLimit = 10

var (
	// No load reaches these limits.
	oneRule    = []rule{{byAddress, 1_000_000, time.Minute}}
	threeRules = []rule{oneRule[0], {byUser, 1_000_000, time.Minute}, {byRoute, highLimit, time.Minute}}
	hotRules   = []rule{{byAddress, highLimit, time.Minute}, {byUser, highLimit, time.Minute}, threeRules[2]}

	serialLoad = load{callers: 1, clients: 1000}
	redisLoad  = load{callers: redisCallers, clients: 100_000}

	memoryColumns  = []column{requestsPerSecond, allocsPerRequest, bytesPerRequest}
	redisColumns   = []column{requestsPerSecond, redisCPU, allocsPerRequest}
	latencyColumns = []column{requestsPerSecond, p50Latency, p99Latency}
)

// An algorithm is one of weir's rate limit guards and the peers to compare it with.
type algorithm struct {
	namePrefix, titlePrefix      string // of its rows
	weir                         limiter
	memoryPeers                  []limiter
	serialPeers, concurrentPeers []limiter // on Redis, with one caller and with many
}

var (
	ululePipelined = ululeRedis.withClients(pipelined, twoBatches, fullDuplex)

	// Only the sorted set is an exact sliding window, so Window is compared with all peers.
	slidingWindow = algorithm{
		weir:        newWeirLimiter(newWindow),
		memoryPeers: []limiter{httprateInMemory, ululeInMemory, sethvargoInMemory, throttledInMemory},
		serialPeers: slices.Concat(ululeRedis.withClients(plain), redisRate.withClients(plain),
			throttledRedis.withClients(plain), sortedSet.withClients(plain)),
		concurrentPeers: slices.Concat(ululePipelined, ululeRedis.withClients(plain), redisRate.withClients(pipelined, plain),
			throttledRedis.withClients(plain), sortedSet.withClients(pipelined, plain)),
	}
	// sethvargo refills its bucket all at once, so it behaves as a fixed window.
	fixedWindow = algorithm{
		namePrefix: "fixed-", titlePrefix: "Fixed. ",
		weir:            newWeirLimiter(newFixed),
		memoryPeers:     []limiter{ululeInMemory, sethvargoInMemory},
		serialPeers:     ululeRedis.withClients(plain),
		concurrentPeers: ululePipelined,
	}
	tokenBucket = algorithm{
		namePrefix: "bucket-", titlePrefix: "Bucket. ",
		weir:            newWeirLimiter(newBucket),
		memoryPeers:     []limiter{throttledInMemory, sethvargoInMemory},
		serialPeers:     slices.Concat(redisRate.withClients(plain), throttledRedis.withClients(plain)),
		concurrentPeers: redisRate.withClients(pipelined, twoBatches, fullDuplex),
	}
)

func buildRows() []row {
	return slices.Concat(slidingWindow.buildRows(), buildWindowRows(), fixedWindow.buildRows(), tokenBucket.buildRows(),
		buildGuardRows(), buildScaleRows())
}

// compareBy returns weir and peers as candidates that all use measure.
func (a algorithm) compareBy(peers []limiter, measure func(*fixture, limiter) sample) (candidates []candidate) {
	for _, l := range append([]limiter{a.weir}, peers...) {
		candidates = append(candidates, candidate{l.name, func(f *fixture) sample { return measure(f, l) }})
	}
	return candidates
}

// compareLoad returns weir and peers as candidates that enforce rules under workload.
func (a algorithm) compareLoad(peers []limiter, workload load, rules ...rule) []candidate {
	return a.compareBy(peers, func(f *fixture, l limiter) sample { return workload.measure(f, l.build(f, rules...)) })
}

// buildRows returns the rows that all algorithms have.
func (a algorithm) buildRows() []row {
	parallelLoad := load{callers: coreCount, clients: 100_000}
	// The sample is long enough for weir's cached refusals to expire, which takes a second.
	floodLoad := load{callers: redisCallers, clients: 10, expectedStatus: http.StatusTooManyRequests, durationFactor: 3}
	rows := []row{
		{"memory-1-lone", "Memory, 1 rule, 1 caller, 1,000 clients", inMemory, memoryColumns,
			a.compareLoad(a.memoryPeers, serialLoad, oneRule...)},
		{"memory-1", "Memory, 1 rule, all cores, 100,000 clients", inMemory, memoryColumns,
			a.compareLoad(a.memoryPeers, parallelLoad, oneRule...)},
		{"memory-3", "Memory, 3 rules, all cores, 100,000 clients", inMemory, memoryColumns,
			a.compareLoad(a.memoryPeers, parallelLoad, threeRules...)},
		{"redis-1", "Redis, 1 rule, 64 callers, 100,000 clients", onRedis, redisColumns,
			a.compareLoad(a.concurrentPeers, redisLoad, oneRule...)},
		{"redis-3", "Redis, 3 rules, 64 callers, 100,000 clients", onRedis, redisColumns,
			a.compareLoad(a.concurrentPeers, redisLoad, threeRules...)},
		{"redis-1-lone", "Redis, 1 rule, 1 caller, 1,000 clients", onRedis, redisColumns,
			a.compareLoad(a.serialPeers, serialLoad, oneRule...)},
		{"redis-3-lone", "Redis, 3 rules, 1 caller, 1,000 clients", onRedis, redisColumns,
			a.compareLoad(a.serialPeers, serialLoad, threeRules...)},
		{"redis-flood", "Redis, 64 callers, a flood from 10 refused clients", onRedis,
			[]column{requestsPerSecond, redisCallPercent, redisCPU, allocsPerRequest},
			a.compareLoad(a.concurrentPeers, floodLoad, rule{byAddress, floodLimit, 24 * time.Hour})},
	}
	for i := range rows {
		rows[i].name, rows[i].title = a.namePrefix+rows[i].name, a.titlePrefix+rows[i].title
	}
	return rows
}

// buildWindowRows returns the comparisons that only the sliding window has.
func buildWindowRows() []row {
	a := slidingWindow
	pipelinedPeers := slices.Concat(ululePipelined, redisRate.withClients(pipelined))
	clusterPeers := slices.Concat(pipelinedPeers, ululeRedis.withClients(plain), redisRate.withClients(plain))
	// After a warm-up of one window, each request finds entries that have expired.
	shortRule := rule{byAddress, 1_000_000, 500 * time.Millisecond}
	measureHeap := func(f *fixture, l limiter) sample {
		buildGuard := func() middlewareFunc { return l.build(f, rule{byAddress, 100, time.Hour}) }
		return memoryBenchmark{clients: 1_000_000, requestsPerClient: 1}.measure(f, buildGuard)
	}
	return []row{
		{"edge", "A limit of 100, and a flood that starts at 97% of the window", inMemory, []column{admittedPerWindow},
			a.compareBy(a.memoryPeers, measureWindowEdge)},
		{"heap", "Heap for 1 million clients of one request each", inMemory, []column{bytesPerClient},
			a.compareBy(a.memoryPeers, measureHeap)},
		{"redis-key", "Redis memory of one key that holds 2,000 requests", onRedis, []column{keyBytes},
			a.compareBy(sortedSet.withClients(plain), measureKeySize)},
		{"cluster-1", "Cluster of 3, 1 rule, 64 callers, 100,000 clients", onCluster, redisColumns,
			a.compareLoad(clusterPeers, redisLoad, oneRule...)},
		{"cluster-3", "Cluster of 3, 3 rules, 64 callers, 100,000 clients", onCluster, redisColumns,
			a.compareLoad(clusterPeers, redisLoad, threeRules...)},
		{"http-memory", "HTTP on loopback, 64 connections of wrk, 3 rules in memory", inMemory, latencyColumns,
			a.compareBy(append([]limiter{unguarded}, a.memoryPeers...), measureHTTP)},
		{"http-redis", "HTTP on loopback, 64 connections of wrk, 3 rules on Redis", onRedis, latencyColumns,
			a.compareBy(append([]limiter{unguarded}, ululeRedis.withClients(pipelined, plain)...), measureHTTP)},
		{"hot-memory", "Memory, all cores, one hot key", inMemory, memoryColumns,
			a.compareLoad(a.memoryPeers, load{callers: coreCount, clients: 1}, hotRules[0])},
		{"hot-redis", "Redis, 64 callers, one hot key", onRedis, redisColumns,
			a.compareLoad(pipelinedPeers, load{callers: redisCallers, clients: 1}, hotRules[0])},
		{"full-memory", "Memory, 1 caller, 1,000 clients that send throughout the window", inMemory, memoryColumns,
			a.compareLoad(a.memoryPeers, load{callers: 1, clients: 1000, minWarmUp: shortRule.per}, shortRule)},
		{"full-redis", "Redis, 64 callers, 500 clients that send throughout the window", onRedis, redisColumns,
			a.compareLoad(pipelinedPeers, load{callers: redisCallers, clients: 500, minWarmUp: shortRule.per}, shortRule)},
	}
}
