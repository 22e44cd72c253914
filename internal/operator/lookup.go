package operator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// MaxValues is the maximum number of values in one lookup.
const MaxValues = 4

// A LookupResult lists each guard that counts or denies under one of its fields. No slice is nil.
type LookupResult struct {
	// Counters are those that are nonzero or refusing. The refusing ones come first.
	Counters []Counter `json:"counters"`
	// Empty are the guards that have no state for the values.
	Empty []OwnedGuard `json:"empty"`
	// Unchecked are the guards whose key cannot be built from the values.
	Unchecked []OwnedGuard `json:"unchecked"`
}

// LookUp returns a client's counters in all chains, and charges nothing. The values
// describe one client, for example its address and its account. Each value is tried
// under every key that can parse it, so the caller does not need to know the keys.
func LookUp(ctx context.Context, e *middleware.Engine, values []string) (LookupResult, error) {
	if n := len(values); n == 0 || n > MaxValues {
		return LookupResult{}, InputError{fmt.Errorf("values must have from 1 to %d elements, got %d", MaxValues, n)}
	}
	if i := slices.Index(values, ""); i >= 0 {
		return LookupResult{}, InputError{fmt.Errorf("values[%d] must not be empty", i)}
	}
	s := counterSearch{engine: e, values: values, countersByID: map[string]Counter{}, checked: map[OwnedGuard]bool{}}
	for _, chain := range e.Chains() {
		if err := s.searchChain(ctx, chain); err != nil {
			return LookupResult{}, err
		}
	}
	return s.buildResult(), nil
}

// FindCounter returns the counter with the given ID, or a [NotFoundError].
func (r LookupResult) FindCounter(id string) (Counter, error) {
	if i := slices.IndexFunc(r.Counters, func(c Counter) bool { return c.ID == id }); i >= 0 {
		return r.Counters[i], nil
	}
	return Counter{}, NotFoundError{fmt.Errorf("the values have no counter with id %.100q; it may have expired", id)}
}

type counterSearch struct {
	engine       *middleware.Engine
	values       []string
	countersByID map[string]Counter
	// checked has an entry for each visited guard, which is true if its key could be built.
	checked map[OwnedGuard]bool
}

func (s *counterSearch) searchChain(ctx context.Context, chain *middleware.Chain) error {
	guardsByName := map[string]middleware.GuardInfo{}
	var assignments []middleware.Keys
	for _, g := range chain.Guards() {
		guardsByName[g.Name] = g
		owned, keys := newOwnedGuard(g), listGuardKeys(g)
		if _, visited := s.checked[owned]; visited || len(keys) == 0 {
			continue
		}
		s.checked[owned] = g.Kind == 0 // Inspect reports a deny list only if it matches
		for _, key := range keys {
			assignments = append(assignments, listKeyAssignments(s.engine, key, s.values)...)
		}
	}
	for i, keys := range assignments {
		if slices.ContainsFunc(assignments[:i], func(earlier middleware.Keys) bool { return maps.Equal(earlier, keys) }) {
			continue
		}
		counts, err := chain.Inspect(ctx, keys)
		if err != nil {
			return err
		}
		for j, count := range counts {
			guard := guardsByName[count.Guard()]
			counter := newCounter(newOwnedGuard(guard), count)
			counter.chain, counter.keys = chain, keys
			if guard.Conditional {
				counter.Kind = KindThreshold
				if j > 0 && counts[j-1].Guard() == count.Guard() {
					counter.Kind = KindRation
				}
			}
			s.recordCounter(counter)
		}
	}
	return nil
}

func (s *counterSearch) recordCounter(c Counter) {
	switch isEmpty := c.Used == 0 && !c.Refusing; {
	case isEmpty && c.Shared && c.Key != keyfunc.Global.String():
		return // any text parses as a route, so an empty counter does not show that a value was one
	case !isEmpty && len(c.keys) >= len(s.countersByID[c.ID].keys):
		s.countersByID[c.ID] = c // keep the largest assignment, so that Reset reaches all of the guard's counters
	}
	s.checked[c.OwnedGuard] = true
}

func (s *counterSearch) buildResult() LookupResult {
	counters := slices.AppendSeq([]Counter{}, maps.Values(s.countersByID))
	slices.SortFunc(counters, func(a, b Counter) int {
		return cmp.Or(cmp.Compare(a.sortRank(), b.sortRank()), compareGuards(a.OwnedGuard, b.OwnedGuard), cmp.Compare(a.ID, b.ID))
	})
	result := LookupResult{Counters: counters, Empty: []OwnedGuard{}, Unchecked: []OwnedGuard{}}
	for _, g := range slices.SortedFunc(maps.Keys(s.checked), compareGuards) {
		switch {
		case !s.checked[g]:
			result.Unchecked = append(result.Unchecked, g)
		case !slices.ContainsFunc(counters, func(c Counter) bool { return c.OwnedGuard == g }):
			result.Empty = append(result.Empty, g)
		}
	}
	return result
}
