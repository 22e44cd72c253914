package admin

import (
	"cmp"
	"hash/maphash"
	"maps"
	"math/bits"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/stats"
	"github.com/weir/weir/middleware"
)

const (
	tableSets, tableWays = 256, 4
	// tableWindow is how long a table is updated. The ranking covers the current table and the previous one.
	tableWindow = 5 * time.Minute
	// The first 1<<exactBits refusals of a stripe in a time bucket are all counted. After
	// that, each time their number doubles, half as many are sampled, at twice the weight.
	exactBits        = 10
	maxRankedClients = 10
)

// topClients is a heavy-hitters sketch: it finds the most-refused addresses in fixed
// memory. At high rates it samples, so that few refusals need the lock and the hash.
type topClients struct {
	refusalCount stats.Counter // in the current time bucket
	seed         maphash.Seed

	mu                sync.Mutex
	current, previous *sketchTable
}

type sketchTable struct {
	start time.Time
	sets  [tableSets][tableWays]sketchEntry
}

// A sketchEntry is evicted when its score reaches 0. A refusal of its client raises the
// score. A refusal of an untracked client lowers the lowest score of the set. Addresses
// that are refused only once therefore evict only each other.
type sketchEntry struct {
	client          netip.Prefix
	score, refusals int64
	chain, rule     string // of the last refusal
}

func newTopClients(now time.Time) *topClients {
	return &topClients{refusalCount: stats.NewCounter(), seed: maphash.MakeSeed(),
		current: &sketchTable{start: now}, previous: &sketchTable{start: now}}
}

func (t *topClients) recordRefusal(ev *middleware.Event) {
	n := t.refusalCount.Add(ev.Stripe(), 1)
	halvings := max(bits.Len64(n)-exactBits, 0)
	// Multiples of the golden ratio sample evenly from clients that alternate, which
	// taking every nth refusal would not. They are also cheaper than random numbers.
	const goldenRatio = 0x9e3779b97f4a7c15
	if bits.LeadingZeros64(n*goldenRatio) < halvings {
		return
	}
	client := ev.Network()
	if !client.IsValid() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.updateEntry(client, 1<<halvings); e != nil {
		e.chain, e.rule = ev.Chain.Name(), ev.Refusal.Rule
	}
}

// updateEntry counts a refusal of the given weight. It returns the client's entry, or nil if the client is not tracked.
func (t *topClients) updateEntry(client netip.Prefix, weight int64) *sketchEntry {
	set := &t.current.sets[maphash.Comparable(t.seed, client)%tableSets]
	victim := &set[0]
	for i := range set {
		e := &set[i]
		if e.client == client {
			e.score, e.refusals = e.score+weight, e.refusals+weight
			return e
		}
		if e.score < victim.score {
			victim = e
		}
	}
	if victim.score -= weight; victim.score > 0 {
		return nil
	}
	// The first sample counts as 1, or else a client that is refused once during a flood could rank first.
	*victim = sketchEntry{client: client, score: weight, refusals: 1}
	return victim
}

// startBucket restarts the sampling, and rotates the tables if the current one has expired.
func (t *topClients) startBucket(now time.Time) {
	t.refusalCount.Clear()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch age := now.Sub(t.current.start); {
	case age < 0 || age >= 2*tableWindow:
		*t.previous, *t.current = sketchTable{start: now.Add(-tableWindow)}, sketchTable{start: now}
	case age >= tableWindow:
		t.previous, t.current = t.current, t.previous
		*t.current = sketchTable{start: t.previous.start.Add(tableWindow)}
	}
}

type ranking struct {
	Since   time.Time       `json:"since"`
	Clients []refusedClient `json:"clients"`
}

type refusedClient struct {
	Client   string `json:"client"`
	Refusals int64  `json:"refusals"`
	Chain    string `json:"chain"`
	Rule     string `json:"rule"`
}

func (t *topClients) readRanking() ranking {
	t.mu.Lock()
	tables := [...]sketchTable{*t.previous, *t.current}
	t.mu.Unlock()

	clients := map[string]refusedClient{}
	for i := range tables {
		for _, set := range &tables[i].sets {
			for _, e := range set {
				if !e.client.IsValid() {
					continue
				}
				client := e.client.String()
				if e.client.IsSingleIP() {
					client = e.client.Addr().String()
				}
				clients[client] = refusedClient{client, clients[client].Refusals + e.refusals, e.chain, e.rule}
			}
		}
	}
	ranked := slices.AppendSeq([]refusedClient{}, maps.Values(clients))
	slices.SortFunc(ranked, func(a, b refusedClient) int {
		return cmp.Or(cmp.Compare(b.Refusals, a.Refusals), cmp.Compare(a.Client, b.Client))
	})
	return ranking{Since: tables[0].start.UTC(), Clients: ranked[:min(len(ranked), maxRankedClients)]}
}
