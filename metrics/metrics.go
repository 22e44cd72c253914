// Package metrics exports an engine's decisions and status to Prometheus.
//
// Label values are chain names, guard names and refusal codes, never data from a
// client. Requests only increment counters, and samples are built during a scrape.
// The file alerts.yaml holds example alert rules.
package metrics

import (
	"net/http"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir/internal/stats"
	"github.com/weir/weir/middleware"
)

// Config configures a [Collector]. The zero value is ready to use.
type Config struct {
	// OnBudget is called in a new goroutine when a [Budget] reaches 80% of its limit.
	// A warning is logged even if OnBudget is nil. Neither is repeated for that budget
	// until it has been observed below 70%, at least a minute after the warning.
	OnBudget func(Budget)
}

// A Collector is a [prometheus.Collector] for one engine. It includes chains that
// are built later, and keeps a chain's counters when the chain is rebuilt.
type Collector struct {
	engine        *middleware.Engine
	stopObserving func()

	decisions stats.Recorder
	fallbacks stats.Recorder // the decisions that a failure mode made
	latency   prometheus.Histogram
	budgets   budgetMonitor

	reloads, failedReloads atomic.Uint64
	lastReloadFailed       atomic.Bool
}

// New returns a collector that counts from now on. Register it with a
// Prometheus registry, or serve [Collector.Handler].
func New(engine *middleware.Engine, config Config) *Collector {
	c := &Collector{engine: engine, latency: newLatencyHistogram()}
	c.budgets.engine, c.budgets.onBudget = engine, config.OnBudget
	c.stopObserving = engine.Observe(c.recordDecision)
	return c
}

func (c *Collector) recordDecision(ev *middleware.Event) {
	c.decisions.Record(ev)
	if ev.StoreLatency > 0 {
		c.latency.Observe(ev.StoreLatency.Seconds())
	}
	if ev.StoreErr != nil {
		c.fallbacks.Record(ev)
		return // the local fallback's counters do not reflect a budget's usage
	}
	for count := range ev.Counts() {
		if count.Shared() && isBudget(count.Traits()) && isMeasurable(count) {
			c.budgets.recordUsage(c.budgets.getGuard(count.Chain(), count.Guard()), count, ev.Time)
		}
	}
}

// Reloaded records a policy reload, which failed unless err is nil. Pass the
// method value as the policy's OnReload callback.
func (c *Collector) Reloaded(err error) {
	c.lastReloadFailed.Store(err != nil)
	if err != nil {
		c.failedReloads.Add(1)
		return
	}
	c.reloads.Add(1)
}

// Handler serves only this collector's metrics, for a program without a registry.
// It does not authenticate requests, so do not serve it on a public port.
func (c *Collector) Handler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(c)
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

// Close stops counting. Closing the engine has the same effect.
func (c *Collector) Close() { c.stopObserving() }
