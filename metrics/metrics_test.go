package metrics_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
	"github.com/weir/weir/store/redisstore"
)

const clientIP = "203.0.113.9"

func newHourlyWindow(name string, key keyfunc.Key, limit int) ratelimit.Window {
	return ratelimit.Window{Name: name, Key: key, Limit: limit, Per: time.Hour}
}

func scrapeMetrics(c *metrics.Collector) string {
	return weirtest.Get(c.Handler(), clientIP).Body.String()
}

func assertSamples(t *testing.T, c *metrics.Collector, samples ...string) {
	t.Helper()
	text := scrapeMetrics(c)
	for _, sample := range samples {
		if !strings.Contains(text, "\n"+sample+"\n") {
			name := regexp.MustCompile(`^\w+`).FindString(sample)
			t.Errorf("expected %s, got %q", sample, regexp.MustCompile(`(?m)^`+name+`.*`).FindAllString(text, -1))
		}
	}
}

func TestDecisionsByChainRuleAndOutcome(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		instance := weirtest.NewInstance(t, b.NewConfig())
		c := metrics.New(instance.Engine, metrics.Config{})
		abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
		api := instance.NewChain("api", abuse, newHourlyWindow("ip", keyfunc.IP, 3),
			middleware.Shadow(newHourlyWindow("stricter", keyfunc.IP, 2)))
		assertSamples(t, c,
			`weir_decisions_total{chain="api",outcome="admitted",rule=""} 0`,
			`weir_decisions_total{chain="api",outcome="refused",rule="ip"} 0`,
			`weir_decisions_total{chain="api",outcome="shadow",rule="stricter"} 0`)

		weirtest.SendRepeatedly(api, 4, clientIP, "/")
		if err := abuse.Ban(t.Context(), instance.Engine, "198.51.100.7", time.Hour, "test"); err != nil {
			t.Fatal(err)
		}
		weirtest.SendRepeatedly(api, 20, "198.51.100.7", "/")
		assertSamples(t, c,
			`weir_decisions_total{chain="api",outcome="admitted",rule=""} 3`,
			`weir_decisions_total{chain="api",outcome="refused",rule="ip"} 1`,
			`weir_decisions_total{chain="api",outcome="refused",rule="abuse"} 20`,
			`weir_decisions_total{chain="api",outcome="shadow",rule="stricter"} 2`,
			`weir_refusals_total{chain="api",code="rate_limited"} 1`,
			`weir_refusals_total{chain="api",code="banned"} 20`,
			`weir_bans_total 1`)

		api.SetShadow(true)
		api.SetFailureMode(middleware.FailClosed)
		assertSamples(t, c, `weir_chain_shadow{chain="api"} 1`, `weir_chain_failure_mode{chain="api",mode="closed"} 1`)
	})
}

func TestNoCountIsLostWhileChainsAreRebuiltAndScraped(t *testing.T) {
	instance := weirtest.NewInstance(t, middleware.Config{})
	c := metrics.New(instance.Engine, metrics.Config{})
	var wg sync.WaitGroup
	for i := range 20 {
		chain := instance.NewChain("api", newHourlyWindow("all", keyfunc.Global, 1500))
		other := instance.NewChain(fmt.Sprint("other", i), newHourlyWindow("ip", keyfunc.IP, 1))
		wg.Go(func() { weirtest.SendRepeatedly(chain, 100, clientIP, "/") })
		wg.Go(func() { weirtest.SendRepeatedly(other, 2, clientIP, "/"); scrapeMetrics(c) })
	}
	wg.Wait()
	c.Close()
	weirtest.SendRepeatedly(instance.Chains()[0], 5, clientIP, "/")
	assertSamples(t, c,
		`weir_decisions_total{chain="api",outcome="admitted",rule=""} 1500`,
		`weir_decisions_total{chain="api",outcome="refused",rule="all"} 500`,
		`weir_decisions_total{chain="other19",outcome="refused",rule="ip"} 1`,
		`weir_budget_warnings_total{chain="api",rule="all"} 1`)
}

func TestClientInputAddsNoSeries(t *testing.T) {
	instance := weirtest.NewInstance(t, middleware.Config{})
	c := metrics.New(instance.Engine, metrics.Config{})
	token := keyfunc.Query("token")
	api := instance.NewChain("api", newHourlyWindow("token", token, 1), newHourlyWindow("route", keyfunc.Route, 1e6),
		newHourlyWindow("anyone", keyfunc.First(token, keyfunc.Global), 1))
	weirtest.SendRepeatedly(api, 2, clientIP, "/a/secret?token=secret")
	before := strings.Count(scrapeMetrics(c), "\n")
	for i := range 200 {
		weirtest.SendRepeatedly(api, 2, fmt.Sprint("198.51.100.", i), fmt.Sprintf("/a/secret%d?token=secret%d", i, i))
	}
	text := scrapeMetrics(c)
	if strings.Count(text, "\n") != before || strings.Contains(text, "secret") || strings.Contains(text, "198.51") {
		t.Errorf("expected %d lines and no client data, got:\n%s", before, text)
	}
	if lines := instance.Log.FindLines("budget"); lines != nil {
		t.Errorf("a per-client limit was treated as a budget: %s", lines[0])
	}
}

func TestRefusalCodeCardinalityIsBounded(t *testing.T) {
	instance := weirtest.NewInstance(t, middleware.Config{})
	c := metrics.New(instance.Engine, metrics.Config{})
	pathAsCode := keyfunc.Func("path-as-code", func(r *http.Request) (string, error) {
		return "", &keyfunc.Error{Status: http.StatusBadRequest, Code: r.URL.Path}
	})
	api := instance.NewChain("api", newHourlyWindow("key", pathAsCode, 1))
	for i := range 1000 {
		weirtest.SendRepeatedly(api, 1, clientIP, fmt.Sprintf("/%%ff%d", i))
	}
	assertSamples(t, c, `weir_decisions_total{chain="api",outcome="refused",rule="key"} 1000`,
		`weir_refusals_total{chain="api",code="other"} 744`)
}

func TestStoreLatencyAndOutage(t *testing.T) {
	server := redistest.Start(t)
	s, err := redisstore.New(server.Client(), redisstore.Config{Timeout: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	instance := weirtest.NewInstance(t, middleware.Config{Store: s})
	c := metrics.New(instance.Engine, metrics.Config{})
	api := instance.NewChain("api", newHourlyWindow("all", keyfunc.Global, 5))
	weirtest.SendRepeatedly(api, 3, clientIP, "/")
	assertSamples(t, c, `weir_store_duration_seconds_count 3`, `weir_store_duration_seconds_bucket{le="1"} 3`,
		`weir_store_outage 0`, `weir_store_errors_total 0`, `weir_budget_used{chain="api",rule="all"} 3`)

	server.Kill()
	weirtest.SendRepeatedly(api, 6, clientIP, "/")
	assertSamples(t, c, `weir_store_outage 1`, `weir_budget_warnings_total{chain="api",rule="all"} 0`,
		`weir_fallback_decisions_total{chain="api",outcome="admitted"} 5`,
		`weir_fallback_decisions_total{chain="api",outcome="refused"} 1`)
	if text := scrapeMetrics(c); strings.Contains(text, "weir_budget_used{") || strings.Contains(text, "weir_store_errors_total 0") {
		t.Errorf("expected store errors and no budget usage during an outage:\n%s", text)
	}
}

func TestEvictions(t *testing.T) {
	s, err := memstore.New(memstore.Config{MaxKeys: 100})
	if err != nil {
		t.Fatal(err)
	}
	instance := weirtest.NewInstance(t, middleware.Config{Store: s})
	c := metrics.New(instance.Engine, metrics.Config{})
	api := instance.NewChain("api", newHourlyWindow("ip", keyfunc.IP, 5))
	for i := range 250 {
		weirtest.SendRepeatedly(api, 1, fmt.Sprint("198.51.100.", i), "/")
	}
	assertSamples(t, c, `weir_store_keys 100`, `weir_store_evictions_total 150`)
}

func TestReloads(t *testing.T) {
	c := metrics.New(weirtest.NewInstance(t, middleware.Config{}).Engine, metrics.Config{})
	assertSamples(t, c, `weir_policy_last_reload_successful 1`)
	c.Reloaded(nil)
	c.Reloaded(errors.New("line 3: no such field"))
	assertSamples(t, c, `weir_policy_last_reload_successful 0`, `weir_policy_reloads_total{result="failure"} 1`)
	c.Reloaded(nil)
	assertSamples(t, c, `weir_policy_last_reload_successful 1`, `weir_policy_reloads_total{result="success"} 2`)
}

// newPopulatedCollector returns a collector that has samples of every metric.
func newPopulatedCollector(t *testing.T) *metrics.Collector {
	instance := weirtest.NewInstance(t, middleware.Config{})
	c := metrics.New(instance.Engine, metrics.Config{})
	weirtest.SendRepeatedly(instance.NewChain("api", newHourlyWindow("all", keyfunc.Global, 1)), 2, clientIP, "/")
	return c
}

func TestTwoEnginesShareARegistry(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, name := range []string{"public", "internal"} {
		prometheus.WrapRegistererWith(prometheus.Labels{"engine": name}, registry).MustRegister(newPopulatedCollector(t))
	}
	if _, err := registry.Gather(); err != nil {
		t.Error(err)
	}
}

func TestPromtoolAcceptsTheMetricsAndTheAlerts(t *testing.T) {
	promtool := testenv.FindProgram(t, "promtool")
	for _, args := range []string{"check metrics", "check rules alerts.yaml", "test rules testdata/alerts_test.yaml"} {
		cmd := exec.Command(promtool, strings.Fields(args)...)
		cmd.Stdin = strings.NewReader(scrapeMetrics(newPopulatedCollector(t)))
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Errorf("promtool %s: %v\n%s", args, err, out)
		}
	}
}

func TestAlertsAndDocsReferenceExistingMetrics(t *testing.T) {
	text := scrapeMetrics(newPopulatedCollector(t))
	for _, file := range []string{"alerts.yaml", "../docs/metrics.md"} {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range regexp.MustCompile(`weir_\w+`).FindAllString(string(source), -1) {
			if !regexp.MustCompile(`\b` + name + `\b`).MatchString(text) {
				t.Errorf("%s names %s, which is not served", file, name)
			}
		}
	}
}
