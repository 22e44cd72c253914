package main

import (
	"fmt"
	"net/http"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// buildScaleRows returns the rows that measure how cost grows with size, and the size of stored state.
func buildScaleRows() []row {
	return []row{
		{"scale-clients", "Window in memory, all cores, by the number of clients", inMemory, costColumns,
			newSizeCandidates("%s clients", measureByClientCount, 1000, 100_000, 1_000_000, 10_000_000)},
		{"scale-limit", "Window in memory, 1 caller, by the limit, at 90% utilization on a fake clock", inMemory, costColumns,
			newSizeCandidates("a limit of %s", measureByLimit, 10, 64, 1000, 100_000)},
		{"scale-deny", "Deny list, 1 caller, 100,000 clients that are not on it", inMemory, costColumns,
			newSizeCandidates("%s ranges", measureByRangeCount, 10, 1000, 100_000)},
		{"pauses", "Window in memory, 1 caller, 2 million new clients", inMemory, []column{maxLatency, nsPerRequest}, []candidate{
			{unguarded.name, func(f *fixture) sample { return newClientsLoad.measure(f, unguarded.build(f)) }},
			newGuardCandidate("the store is full after 1 million", newClientsLoad, newWindow(oneRule[0])),
			{"the first million expire at once", measureMassExpiry},
		}},
		{"state-memory", "State in memory", inMemory, []column{bytesPerClient}, newStateCandidates()},
		{"state-redis", "State in Redis", onRedis, []column{bytesPerClient}, newStateCandidates()},
	}
}

func newSizeCandidates(nameFormat string, measure func(*fixture, int) sample, sizes ...int) (candidates []candidate) {
	for _, size := range sizes {
		name := fmt.Sprintf(nameFormat, column{}.formatValue(float64(size)))
		candidates = append(candidates, candidate{name, func(f *fixture) sample { return measure(f, size) }})
	}
	return candidates
}

func measureByClientCount(f *fixture, count int) sample {
	f.maxKeys = 20_000_000
	defer f.checkNoEvictions()
	return load{callers: coreCount, clients: count}.measure(f, f.newChain(newWindow(rule{byAddress, highLimit, time.Hour})))
}

func measureByLimit(f *fixture, limit int) sample {
	const clientCount = 5
	clock, step := testenv.NewClock(time.Now()), time.Hour/time.Duration(limit*clientCount)*10/9
	f.clock = clock.Now
	l := load{callers: 1, clients: clientCount, minWarmUp: f.duration, prepareRequest: func(*caller, int) { clock.Advance(step) }}
	return l.measure(f, f.newChain(newWindow(rule{byAddress, limit, time.Hour})))
}

// measureByRangeCount denies ranges that are adjacent to the clients' addresses, so that lookups are deep.
func measureByRangeCount(f *fixture, count int) sample {
	ranges := make([]string, count)
	for i := range ranges {
		ranges[i] = fmt.Sprintf("240.%d.%d.%d/28", 100+i/6/156, 100+i/6%156, i%6*16)
	}
	return load{callers: 1, clients: 100_000}.measure(f, f.newChain(ban.Deny{Name: "g", Ranges: ranges}))
}

var newClientsLoad = load{callers: 1, clients: 2_000_000, singlePass: true, trackLatency: true}

func measureMassExpiry(f *fixture) sample {
	clock, l := testenv.NewClock(time.Now()), newClientsLoad
	f.clock = clock.Now
	l.prepareRequest = func(c *caller, clientIndex int) {
		if clientIndex == c.clients.len()/2 {
			clock.Advance(time.Hour)
		}
	}
	return l.measure(f, f.newChain(newWindow(oneRule[0])))
}

// newStateCandidates returns a candidate for each kind of stored state. Each
// client count is a million divided by a power of two, so hash tables have the
// same load factor as with a million clients.
func newStateCandidates() []candidate {
	const clients = 1_000_000 / 16
	newCandidate := func(name string, b memoryBenchmark, guard middleware.Guard) candidate {
		return candidate{name, func(f *fixture) sample { return b.measure(f, func() middlewareFunc { return f.newChain(guard) }) }}
	}
	oneRequest, hourlyRule := memoryBenchmark{clients: clients, requestsPerClient: 1}, rule{byAddress, 64, time.Hour}
	return []candidate{
		newCandidate("Window, 1 request", oneRequest, newWindow(hourlyRule)),
		newCandidate("Window, 10 requests", memoryBenchmark{clients: clients / 4, requestsPerClient: 10}, newWindow(hourlyRule)),
		newCandidate("Window, 64 requests", memoryBenchmark{clients: clients / 32, requestsPerClient: 64}, newWindow(hourlyRule)),
		newCandidate("Bucket", oneRequest, newBucket(hourlyRule)),
		newCandidate("Quota", oneRequest, quotaGuard),
		{"nonce", func(f *fixture) sample {
			chain, b := f.newChain(signatureGuard), oneRequest
			b.prepareRequest = presignRequests(f, antireplay.RFC9421{}, 0, f.capClientCount(clients))
			return b.measure(f, func() middlewareFunc { return chain })
		}},
		{"ban", func(f *fixture) sample { return oneRequest.measure(f, f.newBanningChain) }},
	}
}

// newBanningChain returns middleware that bans each client after its first request.
func (f *fixture) newBanningChain() middlewareFunc {
	chain := f.newChain(ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 1, Base: time.Hour})
	return func(next http.Handler) http.Handler {
		return chain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			decision.Strike(r, "probing")
			next.ServeHTTP(w, r)
		}))
	}
}
