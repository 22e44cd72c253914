package metrics

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// A budget warns at warnPercent. It can warn again only after it was below clearPercent,
// at least alertCooldown later. A budget that oscillates around the threshold, or that
// refills every second, therefore does not flood the log.
const (
	warnPercent   = 80
	clearPercent  = 70
	alertCooldown = time.Minute
)

const (
	// maxKeys is how many key values of one guard, such as routes, are tracked separately.
	maxKeys = 4096
	// keysPerScrape is how many of them a scrape reads from the store.
	keysPerScrape = 3
)

// A Budget is the state of a limit that all clients share, such as a guard with
// the key [keyfunc.Global] or [keyfunc.Route].
type Budget struct {
	// Chain is the chain that owns the guard, and Rule the guard's name.
	Chain, Rule string
	// Key is "global", or the route or other value that is counted.
	Key         string
	Used, Limit int64
}

func (b Budget) usedRatio() float64 { return float64(b.Used) / float64(b.Limit) }

// isBudget is false for a key such as First(token, Global), whose counter is shared
// only by the clients without a token.
func isBudget(t keyfunc.Traits) bool { return t.Shared && t.Loggable }

// isMeasurable is false for a challenge that is always required (its limit is 0)
// or that the request has just passed.
func isMeasurable(c middleware.Count) bool {
	return c.Limit() > 0 && c.Limit() < store.NoLimit && c.Result().Verdict <= store.CostExceedsLimit
}

// A budgetMonitor tracks the utilization of all budgets, and warns about them.
type budgetMonitor struct {
	engine   *middleware.Engine
	onBudget func(Budget)
	guards   sync.Map // from guardID to *budgetGuard
}

type guardID struct{ chain, rule string }

// A budgetGuard is a guard that has one budget for each key value.
type budgetGuard struct {
	guardID
	warningCount atomic.Uint64
	byKey        sync.Map // from string to *utilization
	keyCount     atomic.Int64
	overflow     utilization // shared by the keys beyond maxKeys
}

// A utilization is written only when it changes, so that cores do not contend for its cache line.
type utilization struct {
	percent  atomic.Int64 // as last observed
	warnedAt atomic.Int64 // in Unix microseconds; 0 if the budget can warn
}

func (m *budgetMonitor) getGuard(chain, rule string) *budgetGuard {
	id := guardID{chain, rule}
	guard, ok := m.guards.Load(id)
	if !ok {
		guard, _ = m.guards.LoadOrStore(id, &budgetGuard{guardID: id})
	}
	return guard.(*budgetGuard)
}

// recordUsage stores count's utilization, and warns if it has newly reached warnPercent.
func (m *budgetMonitor) recordUsage(b *budgetGuard, count middleware.Count, now func() time.Time) {
	u, percent := b.getUtilization(count.Key()), count.Result().Used*100/count.Limit()
	if u.percent.Load() != percent {
		u.percent.Store(percent)
	}
	switch warnedAt := u.warnedAt.Load(); {
	case warnedAt == 0 && percent >= warnPercent:
		if u.warnedAt.CompareAndSwap(0, now().UnixMicro()) {
			b.warningCount.Add(1)
			m.reportWarning(newBudget(count))
		}
	case warnedAt != 0 && percent < clearPercent && now().Sub(time.UnixMicro(warnedAt)) >= alertCooldown:
		u.warnedAt.CompareAndSwap(warnedAt, 0)
	}
}

func newBudget(c middleware.Count) Budget {
	return Budget{Chain: c.Chain(), Rule: c.Guard(), Key: c.Key(), Used: c.Result().Used, Limit: c.Limit()}
}

func (m *budgetMonitor) reportWarning(b Budget) {
	m.engine.Logger().Warn("weir: a shared budget is running out",
		"chain", b.Chain, "rule", b.Rule, "key", b.Key, "used", b.Used, "limit", b.Limit)
	if m.onBudget != nil {
		go m.onBudget(b)
	}
}

func (b *budgetGuard) getUtilization(key string) *utilization {
	u, ok := b.byKey.Load(key)
	if !ok {
		if b.keyCount.Load() >= maxKeys {
			return &b.overflow
		}
		if u, ok = b.byKey.LoadOrStore(key, new(utilization)); !ok {
			b.keyCount.Add(1)
		}
	}
	return u.(*utilization)
}

// readMaxUsage reads b's most utilized budget from the store. Its Limit is 0 if there is
// none. The observed values are not enough: they stay high after traffic stops, and
// they miss a quota that was used before this instance started.
func (m *budgetMonitor) readMaxUsage(ctx context.Context, chain *middleware.Chain, b *budgetGuard, key keyfunc.Key) (Budget, error) {
	var highest Budget
	for _, keys := range b.selectCandidates(key) {
		counts, err := chain.Inspect(ctx, keys)
		if err != nil {
			return Budget{}, err
		}
		for _, count := range counts {
			if count.Guard() != b.rule || !isMeasurable(count) {
				continue
			}
			m.recordUsage(b, count, m.engine.Now)
			if next := newBudget(count); highest.Limit == 0 || next.usedRatio() > highest.usedRatio() {
				highest = next
			}
		}
	}
	return highest, nil
}

// selectCandidates returns the key values with the highest observed utilization. Reading
// one updates it, so the next scrape selects others instead of the stale ones.
func (b *budgetGuard) selectCandidates(key keyfunc.Key) (candidates []middleware.Keys) {
	percents := map[string]int64{}
	for value, u := range b.byKey.Range {
		percents[value.(string)] = u.(*utilization).percent.Load()
	}
	if len(percents) == 0 || key.Is(keyfunc.Global) {
		return []middleware.Keys{nil} // without values, Inspect finds the keys that need none
	}
	values := slices.SortedFunc(maps.Keys(percents), func(x, y string) int { return cmp.Compare(percents[y], percents[x]) })
	for _, value := range values[:min(len(values), keysPerScrape)] {
		candidates = append(candidates, middleware.Keys{key: value})
	}
	return candidates
}
