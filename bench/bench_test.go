package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

// A sample checks the status of every request, so this verifies that each
// candidate performs the workload of its row.
func TestEveryCandidateProducesEveryColumn(t *testing.T) {
	servers := newRedisServers(t)
	for _, r := range buildRows() {
		for _, candidate := range r.candidates {
			t.Run(r.name+"/"+candidate.name, func(t *testing.T) {
				f := &fixture{T: t, duration: 5 * time.Millisecond, maxClients: 500, redisAddrs: servers.prepareBackend(r.backend)}
				s := candidate.measure(f)
				for _, c := range r.columns {
					if _, ok := s[c.name]; !ok {
						t.Errorf("sample %v has no column %q", s, c.name)
					}
				}
			})
		}
	}
}

func TestEveryLimiterEnforcesEachRuleAndSetsHeaders(t *testing.T) {
	servers := newRedisServers(t)
	expected := []int{statusAdmitted, statusAdmitted, http.StatusTooManyRequests}
	for b, peers := range map[backend][]limiter{
		inMemory: slidingWindow.memoryPeers,
		onRedis:  slices.Concat(slidingWindow.serialPeers, slidingWindow.concurrentPeers),
	} {
		for _, l := range append([]limiter{slidingWindow.weir, tokenBucket.weir, fixedWindow.weir}, peers...) {
			for i := range threeRules {
				f := &fixture{T: t, redisAddrs: servers.prepareBackend(b)}
				rules := slices.Clone(threeRules)
				rules[i].limit, rules[i].per = 2, 365*24*time.Hour
				c := newCaller(f, l.build(f, rules...)(endpoint), newClientList(1))
				got := []int{c.sendRequest(0), c.sendRequest(0), c.sendRequest(0)}
				if !slices.Equal(got, expected) || c.Header().Get("X-RateLimit-Remaining") == "" {
					t.Errorf("%s, limit 2 by %s: got statuses %v and header %v, expected %v and X-RateLimit-Remaining",
						l.name, rules[i].key.name, got, c.Header(), expected)
				}
			}
		}
	}
}

func TestCallerDoesNotAllocate(t *testing.T) {
	c := newCaller(&fixture{T: t}, endpoint, newClientList(1))
	if allocs := testing.AllocsPerRun(100, func() { c.sendRequest(0) }); allocs != 0 {
		t.Errorf("got %v allocations per request, expected 0", allocs)
	}
}

func TestReadDecisionFailsWithoutChain(t *testing.T) {
	c := newCaller(&fixture{T: t}, readDecision(endpoint), newClientList(1))
	if status := c.sendRequest(0); status != http.StatusInternalServerError {
		t.Errorf("got status %d, expected 500", status)
	}
}

func TestSummaryComparesMediansWithBestPeer(t *testing.T) {
	newSamples := func(rates ...float64) (samples []sample) {
		for _, rate := range rates {
			samples = append(samples, sample{requestsPerSecond.name: rate})
		}
		return samples
	}
	newRow := func(title string, names ...string) row {
		r := row{title: title, columns: []column{requestsPerSecond}}
		for _, name := range names {
			r.candidates = append(r.candidates, candidate{name: name})
		}
		return r
	}
	var output strings.Builder
	printSummary(&output, []rowResult{
		{newRow("Peers", weirName, unguarded.name, "slow", "fast"),
			[][]sample{newSamples(9000, 1, 3000), newSamples(8000), newSamples(100, 100, 100), newSamples(2000, 5, 2500)}},
		{newRow("No peer", weirName, unguarded.name), [][]sample{newSamples(1), newSamples(2)}},
		{newRow("No comparison", "Window", "Fixed"), [][]sample{newSamples(1), newSamples(2)}},
	})
	expected := `
### Summary

| Workload | weir | Best peer | Ratio |
|---|--:|--:|--:|
| Peers | 3,000 requests/s | fast, 2,000 | 1.50x |
`
	if output.String() != expected {
		t.Errorf("got %s\nexpected %s", &output, expected)
	}
}
