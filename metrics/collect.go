package metrics

import (
	"context"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/stats"
	"github.com/weir/weir/middleware"
)

// scrapeTimeout bounds the store calls that read budgets during a scrape.
const scrapeTimeout = 2 * time.Second

// A sampleID is a metric family and its label values.
type sampleID struct {
	family
	labels     [3]string
	labelCount int
}

// A sampleSet holds the samples of one scrape. Values with the same ID are summed.
type sampleSet map[sampleID]float64

func (s sampleSet) add(f family, value float64, labels ...string) {
	id := sampleID{family: f}
	id.labelCount = copy(id.labels[:], labels)
	s[id] += value
}

func boolToFloat(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range families {
		out <- f.Desc
	}
	c.latency.Describe(out)
}

// Collect implements [prometheus.Collector]. It reads the usage of budgets from
// the store, and omits those samples if the store call fails.
func (c *Collector) Collect(out chan<- prometheus.Metric) {
	s, chains := sampleSet{}, c.engine.Chains()
	s.addChains(chains)
	c.addDecisions(s)
	c.addBudgets(s, chains)
	s.addStatus(c.engine.Status())
	s.add(reloadsTotal, float64(c.reloads.Load()), "success")
	s.add(reloadsTotal, float64(c.failedReloads.Load()), "failure")
	s.add(lastReloadSuccessful, boolToFloat(!c.lastReloadFailed.Load()))

	for id, value := range s {
		out <- prometheus.MustNewConstMetric(id.Desc, id.valueType, value, id.labels[:id.labelCount]...)
	}
	c.latency.Collect(out)
}

// addChains also initializes each rule's series to zero, because rate() would otherwise miss its first refusals.
func (s sampleSet) addChains(chains []*middleware.Chain) {
	for _, chain := range chains {
		name := chain.Name()
		mode, _ := chain.FailureMode()
		s.add(chainFailureMode, 1, name, mode.String())
		s.add(chainShadow, boolToFloat(chain.Shadow()), name)
		s.add(decisionsTotal, 0, name, "", string(stats.Admitted))
		s.add(fallbacksTotal, 0, name, string(stats.Admitted))
		s.add(fallbacksTotal, 0, name, string(stats.Refused))
		for _, g := range chain.Guards() {
			s.add(decisionsTotal, 0, name, g.Name, string(stats.Refused))
			if g.Shadow {
				s.add(decisionsTotal, 0, name, g.Name, string(stats.Shadow))
			}
		}
	}
}

func (c *Collector) addDecisions(s sampleSet) {
	for _, series := range c.decisions.ListSeries() {
		n := float64(series.Load())
		s.add(decisionsTotal, n, series.Chain, series.Rule, string(series.Outcome))
		if series.Outcome == stats.Refused {
			s.add(refusalsTotal, n, series.Chain, strings.ToValidUTF8(series.Code, "?"))
		}
	}
	for _, series := range c.fallbacks.ListSeries() {
		if series.Outcome != stats.Shadow {
			s.add(fallbacksTotal, float64(series.Load()), series.Chain, string(series.Outcome))
		}
	}
}

func (c *Collector) addBudgets(s sampleSet, chains []*middleware.Chain) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	visited := map[*budgetGuard]bool{}
	for _, chain := range chains {
		for _, g := range chain.Guards() {
			if g.Kind == 0 || !isBudget(g.Key.Traits()) {
				continue
			}
			b := c.budgets.getGuard(g.Chain, g.Name)
			if visited[b] {
				continue
			}
			visited[b] = true
			if usage, err := c.budgets.readMaxUsage(ctx, chain, b, g.Key); err == nil && usage.Limit > 0 {
				s.add(budgetUsed, float64(usage.Used), b.chain, b.rule)
				s.add(budgetLimit, float64(usage.Limit), b.chain, b.rule)
			}
			s.add(budgetWarningsTotal, float64(b.warningCount.Load()), b.chain, b.rule)
		}
	}
}

func (s sampleSet) addStatus(status middleware.Status) {
	s.add(storeErrorsTotal, float64(status.StoreErrors))
	s.add(storeOutage, boolToFloat(status.Outage || status.Down))
	s.add(storeKeys, float64(status.Keys))
	s.add(evictionsTotal, float64(status.Evictions))
	s.add(bansTotal, float64(status.Bans))
}
