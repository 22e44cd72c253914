package ratelimit

import (
	"cmp"
	"maps"
	"net/http"
	"slices"

	"github.com/weir/weir/internal/keytable"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Tiers select a request's limit. The precedence is Overrides, then Func or Limits, then the
// guard's Limit. A limit of zero or less admits nothing. A counter is kept when its limit changes.
type Tiers struct {
	// Key identifies the request's tier, such as a verified claim. A client must not be
	// able to choose its value. A request without a value gets the guard's limit.
	Key keyfunc.Key
	// Limits maps each value of Key to a limit. Routes are written as in [Costs].
	Limits map[string]int
	// Overrides maps values of the guard's own key to limits for individual clients.
	Overrides map[string]int
	// Func computes the limit, instead of Key and Limits. It receives the value of the guard's own
	// key, and must not read the body. For a job or an inspection the request has only a context.
	Func func(r *http.Request, key string) int
}

// A limitResolver is the compiled form of [Tiers].
type limitResolver struct {
	limits       keyLookup
	overrides    keytable.Table[int64]
	computeLimit func(*http.Request, string) int
	maximum      int64
}

func (t Tiers) newResolver(s middleware.Setup, guardKey keyfunc.Key, maximum int64) (*limitResolver, error) {
	if t.Key.IsZero() && len(t.Limits)+len(t.Overrides) == 0 && t.Func == nil {
		return nil, nil
	}
	if t.Func != nil && len(t.Limits) > 0 {
		return nil, middleware.Invalid("Tiers", "must not have both Func and Limits")
	}
	limits, err := newKeyLookup(s, "Tiers", "Limits", t.Key, t.Limits, 0, maximum)
	if err != nil {
		return nil, err
	}
	overrides, err := parseTable(s, "Tiers.Overrides", guardKey, t.Overrides, 0, maximum)
	return &limitResolver{limits: limits, overrides: overrides, computeLimit: t.Func, maximum: maximum}, err
}

func (l *limitResolver) resolveLimit(r *middleware.Request, defaultLimit int64) int64 {
	if limit, ok := l.overrides.Find(r.HTTP(), r.Value()); ok {
		return limit
	}
	if l.computeLimit != nil {
		return min(max(int64(l.computeLimit(r.HTTP(), r.Value())), 0), l.maximum)
	}
	return l.limits.findValue(r, defaultLimit)
}

// Costs select a request's cost, instead of the guard's Cost. The Cost of a [middleware.Job] takes precedence.
type Costs struct {
	// Key selects the entry of Values. It is often [keyfunc.Route].
	Key keyfunc.Key
	// Values maps each value of Key to a cost. On any router, the route "/export" matches
	// all methods, and "POST /export" matches one.
	Values map[string]int
	// Func computes the cost, instead of Key and Values, and must not read the body. Zero
	// selects the guard's cost. A request with a negative cost is always refused.
	Func func(*http.Request) int
}

// A costResolver is the compiled form of [Costs].
type costResolver struct {
	costs       keyLookup
	computeCost func(*http.Request) int
	maxCost     int64 // of Costs.Values
}

func (c Costs) newResolver(s middleware.Setup) (*costResolver, error) {
	if c.Key.IsZero() && len(c.Values) == 0 && c.Func == nil {
		return nil, nil
	}
	if c.Func != nil && len(c.Values) > 0 {
		return nil, middleware.Invalid("Costs", "must not have both Func and Values")
	}
	costs, err := newKeyLookup(s, "Costs", "Values", c.Key, c.Values, 1, store.MaxCount)
	resolver := &costResolver{costs: costs, computeCost: c.Func}
	for _, cost := range c.Values {
		resolver.maxCost = max(resolver.maxCost, int64(cost))
	}
	return resolver, err
}

func (c *costResolver) resolveCost(r *middleware.Request, defaultCost int64) int64 {
	if c.computeCost == nil {
		return c.costs.findValue(r, defaultCost)
	}
	if r.IsInspection() {
		return defaultCost
	}
	cost := cmp.Or(int64(c.computeCost(r.HTTP())), defaultCost)
	if cost < 0 {
		return store.MaxCount
	}
	return min(cost, store.MaxCount)
}

// A keyLookup maps the value of a key to a limit or a cost. The zero keyLookup is empty.
type keyLookup struct {
	key   keyfunc.Key
	table keytable.Table[int64]
}

func newKeyLookup(s middleware.Setup, field, tableField string, key keyfunc.Key, table map[string]int,
	minimum, maximum int64) (keyLookup, error) {
	switch {
	case len(table) == 0 && key.IsZero():
		return keyLookup{}, nil
	case len(table) == 0:
		return keyLookup{}, middleware.Invalid(field, "has a Key but no %s", tableField)
	}
	if err := s.DeclareKey(field+".Key", key); err != nil {
		return keyLookup{}, err
	}
	parsed, err := parseTable(s, field+"."+tableField, key, table, minimum, maximum)
	return keyLookup{key: key.Optional(), table: parsed}, err
}

func (l *keyLookup) findValue(r *middleware.Request, defaultValue int64) int64 {
	if l.key.IsZero() {
		return defaultValue
	}
	keyValue, _ := r.Key(l.key)
	if n, ok := l.table.Find(r.HTTP(), keyValue); ok {
		return n
	}
	return defaultValue
}

// parseTable normalizes the entries of table as key does, so that any format of an address or a phone number matches.
func parseTable(s middleware.Setup, field string, key keyfunc.Key, table map[string]int,
	minimum, maximum int64) (empty keytable.Table[int64], _ error) {
	parsed := make(map[string]int64, len(table))
	for _, entry := range slices.Sorted(maps.Keys(table)) {
		n := int64(table[entry])
		keyValue, err := s.Parse(key, entry)
		if err != nil {
			return empty, middleware.Invalid(field, "has %q, which is not a valid value of %v: %v", entry, key, err)
		}
		if n < minimum || n > maximum {
			return empty, middleware.Invalid(field, "must be from %d to %d, got %d for %q", minimum, maximum, n, entry)
		}
		if previous, ok := parsed[keyValue]; ok && previous != n {
			return empty, middleware.Invalid(field, "has %d for %q, but %d for an equivalent entry", n, entry, previous)
		}
		parsed[keyValue] = n
	}
	return keytable.New(field, key, parsed)
}
