// Package stats counts an engine's decisions for packages metrics and admin. Recording
// a decision takes no lock, computes no hash and does not allocate.
package stats

import (
	"slices"
	"strings"

	"github.com/weir/weir/middleware"
)

// Outcome is the result of a decision.
type Outcome string

// A request is either Admitted or Refused. Shadow is counted in addition, once for
// each guard in shadow mode that would have refused it.
const (
	Admitted Outcome = "admitted"
	Refused  Outcome = "refused"
	Shadow   Outcome = "shadow"
)

// Once a chain has maxSeries series of refusals, new codes are counted as otherCode.
// This bounds memory if a guard generates a code for each request.
const (
	maxSeries = 256
	otherCode = "other"
)

// A Series counts the decisions with the same labels. Rule and Code are empty for Admitted.
type Series struct {
	Chain, Rule, Code string
	Outcome           Outcome
	Counter
}

// A Recorder counts decisions. The zero value is ready to use.
type Recorder struct {
	// chains is indexed by [middleware.Chain.Index], which is unchanged when a chain is rebuilt.
	chains appendOnlyList[chainSeries]
}

type chainSeries struct{ admitted, refused, shadow appendOnlyList[Series] }

// Record counts a decision.
func (r *Recorder) Record(ev *middleware.Event) {
	index := ev.Chain.Index()
	for index >= len(r.chains.loadItems()) {
		r.chains.appendItems(func(chains []*chainSeries) []*chainSeries { return append(chains, new(chainSeries)) })
	}
	c, stripe := r.chains.loadItems()[index], ev.Stripe()
	if refusal := ev.Refusal; refusal != nil {
		getSeries(&c.refused, ev.Chain, Refused, refusal.Rule, refusal.Code).Add(stripe, 1)
	} else {
		getSeries(&c.admitted, ev.Chain, Admitted, "", "").Add(stripe, 1)
	}
	for i := range ev.Shadowed {
		getSeries(&c.shadow, ev.Chain, Shadow, ev.Shadowed[i].Rule, ev.Shadowed[i].Code).Add(stripe, 1)
	}
}

// getSeries returns the series in list for rule and code, which it adds if necessary.
func getSeries(list *appendOnlyList[Series], c *middleware.Chain, outcome Outcome, rule, code string) *Series {
	all := list.loadItems()
	matches := func(s *Series) bool { return s.Rule == rule && s.Code == code }
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	if len(all) >= maxSeries && code != otherCode {
		return getSeries(list, c, outcome, rule, otherCode)
	}
	list.appendItems(func(all []*Series) []*Series {
		if slices.ContainsFunc(all, matches) {
			return all // a concurrent request added it
		}
		return append(all, &Series{Chain: c.Name(), Rule: rule, Code: strings.Clone(code), Outcome: outcome, Counter: NewCounter()})
	})
	return getSeries(list, c, outcome, rule, code)
}

// ListSeries returns every series that has recorded a decision.
func (r *Recorder) ListSeries() (all []*Series) {
	for _, c := range r.chains.loadItems() {
		all = append(all, slices.Concat(c.admitted.loadItems(), c.refused.loadItems(), c.shadow.loadItems())...)
	}
	return all
}
