package metrics

import "github.com/prometheus/client_golang/prometheus"

// A family describes a metric whose samples are built during a scrape.
type family struct {
	*prometheus.Desc
	valueType prometheus.ValueType
}

func newCounter(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("weir_"+name, help, labels, nil), prometheus.CounterValue}
}

func newGauge(name, help string, labels ...string) family {
	return family{prometheus.NewDesc("weir_"+name, help, labels, nil), prometheus.GaugeValue}
}

var (
	decisionsTotal = newCounter("decisions_total",
		"Requests that were admitted, were refused, or would have been refused by a rule in shadow mode.", "chain", "rule", "outcome")
	refusalsTotal    = newCounter("refusals_total", "Refused requests, by refusal code.", "chain", "code")
	fallbacksTotal   = newCounter("fallback_decisions_total", "Requests decided by the failure mode.", "chain", "outcome")
	chainShadow      = newGauge("chain_shadow", "1 if the whole chain is in shadow mode.", "chain")
	chainFailureMode = newGauge("chain_failure_mode", "1 for the failure mode that applies if the store fails.", "chain", "mode")

	storeErrorsTotal = newCounter("store_errors_total", "Store calls that failed.")
	storeOutage      = newGauge("store_outage", "1 from a failed store call until the store has recovered.")
	storeKeys        = newGauge("store_keys", "Entries that the store holds in this process.")
	evictionsTotal   = newCounter("store_evictions_total", "Unexpired entries evicted because the store was full.")
	bansTotal        = newCounter("bans_total", "Bans that this instance imposed.")

	reloadsTotal         = newCounter("policy_reloads_total", "Attempts to reload the policy.", "result")
	lastReloadSuccessful = newGauge("policy_last_reload_successful", "0 if the last reload failed and the previous policy is in use.")

	budgetUsed          = newGauge("budget_used", "Usage of the rule's most utilized shared limit, by all instances.", "chain", "rule")
	budgetLimit         = newGauge("budget_limit", "The limit that weir_budget_used refers to.", "chain", "rule")
	budgetWarningsTotal = newCounter("budget_warnings_total", "Times that a shared limit reached 80% utilization.", "chain", "rule")

	families = []family{decisionsTotal, refusalsTotal, fallbacksTotal, chainShadow, chainFailureMode,
		storeErrorsTotal, storeOutage, storeKeys, evictionsTotal, bansTotal,
		reloadsTotal, lastReloadSuccessful, budgetUsed, budgetLimit, budgetWarningsTotal}
)

func newLatencyHistogram() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name: "weir_store_duration_seconds",
		Help: "Time that a decision waited for a remote store.",
		// The range extends from Redis on loopback to well above the default store timeout.
		Buckets: []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1},
	})
}
