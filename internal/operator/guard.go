package operator

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// A GuardSummary describes a guard. It omits the guard's settings, which may contain secrets.
type GuardSummary struct {
	Name   string `json:"name"`
	Type   string `json:"type"`
	Key    string `json:"key,omitempty"`
	Shadow bool   `json:"shadow"`
}

// SummarizeGuard returns the summary of g.
func SummarizeGuard(g middleware.GuardInfo) GuardSummary {
	summary := GuardSummary{Name: g.Name, Type: strings.TrimPrefix(fmt.Sprintf("%T", g.Guard), "*"), Shadow: g.Shadow}
	if !g.Key.IsZero() {
		summary.Key = g.Key.String()
	}
	return summary
}

// An OwnedGuard is a guard and the chain that owns its counters.
type OwnedGuard struct {
	// Chain is empty for a ban guard, whose state all chains share.
	Chain string `json:"chain,omitempty"`
	GuardSummary
}

func newOwnedGuard(g middleware.GuardInfo) OwnedGuard {
	if g.Kind == store.Ban {
		g.Chain = ""
	}
	return OwnedGuard{g.Chain, SummarizeGuard(g)}
}

func compareGuards(a, b OwnedGuard) int {
	return cmp.Or(cmp.Compare(a.Chain, b.Chain), cmp.Compare(a.Name, b.Name))
}

// asGuard returns g as a T, whether g holds a T or a *T.
func asGuard[T middleware.Guard](g middleware.Guard) (T, bool) {
	if pointer, ok := any(g).(*T); ok {
		return *pointer, true
	}
	value, ok := g.(T)
	return value, ok
}
