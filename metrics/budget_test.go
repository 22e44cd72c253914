package metrics_test

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const budgetWarning = "a shared budget is running out"

var dailyQuota = ratelimit.Quota{Name: "daily", Key: keyfunc.Global, Limit: 10, Period: ratelimit.Day}

func TestBudgetWarnsOncePerThresholdCrossing(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		instance := weirtest.NewInstance(t, b.NewConfig())
		notifications := make(chan metrics.Budget, 10)
		metrics.New(instance.Engine, metrics.Config{OnBudget: func(b metrics.Budget) { notifications <- b }})
		sms := instance.NewChain("sms", dailyQuota)
		voice, err := sms.With("voice", newHourlyWindow("ip", keyfunc.IP, 100))
		if err != nil {
			t.Fatal(err)
		}
		for i, step := range []struct {
			advance            time.Duration
			chain              *middleware.Chain
			requests, warnings int
		}{
			{0, sms, 7, 0},
			{0, voice, 1, 1},
			{time.Hour, sms, 5, 1},
			{24 * time.Hour, sms, 7, 1},
			{0, sms, 1, 2},
		} {
			b.Clock.Advance(step.advance)
			weirtest.SendRepeatedly(step.chain, step.requests, clientIP, "/")
			if got := instance.Log.FindLines(budgetWarning); len(got) != step.warnings {
				t.Fatalf("step %d: expected %d warnings, got %q", i, step.warnings, got)
			}
		}
		for range 2 {
			expected := metrics.Budget{Chain: "sms", Rule: "daily", Key: "global", Used: 8, Limit: 10}
			if got := <-notifications; got != expected {
				t.Errorf("got %+v, expected %+v", got, expected)
			}
		}
	})
}

func TestBudgetWarningsAreLimitedToOnePerMinute(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		instance := weirtest.NewInstance(t, b.NewConfig())
		metrics.New(instance.Engine, metrics.Config{})
		api := instance.NewChain("api", ratelimit.Window{Name: "all", Key: keyfunc.Global, Limit: 2, Per: time.Second})
		for range 90 {
			weirtest.SendRepeatedly(api, 2, clientIP, "/")
			b.Clock.Advance(time.Second)
		}
		if got := instance.Log.FindLines(budgetWarning); len(got) != 2 {
			t.Errorf("expected 2 warnings, got %q", got)
		}
	})
}

func TestIdleInstanceReadsBudgetFromStore(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		busy := weirtest.NewInstance(t, b.NewConfig())
		idle := weirtest.NewInstance(t, b.NewConfig())
		c := metrics.New(idle.Engine, metrics.Config{})
		idle.NewChain("sms", dailyQuota)
		weirtest.SendRepeatedly(busy.NewChain("sms", dailyQuota), 9, clientIP, "/")
		for range 2 {
			assertSamples(t, c, `weir_budget_used{chain="sms",rule="daily"} 9`, `weir_budget_limit{chain="sms",rule="daily"} 10`,
				`weir_budget_warnings_total{chain="sms",rule="daily"} 1`)
		}
		b.Clock.Advance(24 * time.Hour)
		assertSamples(t, c, `weir_budget_used{chain="sms",rule="daily"} 0`)
	})
}

func TestPerRouteBudgetReportsHighestUtilization(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		instance := weirtest.NewInstance(t, b.NewConfig())
		c := metrics.New(instance.Engine, metrics.Config{})
		api := instance.NewChain("api", newHourlyWindow("route", keyfunc.Route, 10))
		weirtest.SendRepeatedly(api, 8, clientIP, "/a/1")
		b.Clock.Advance(30 * time.Minute)
		weirtest.SendRepeatedly(api, 3, clientIP, "/b")
		assertSamples(t, c, `weir_budget_used{chain="api",rule="route"} 8`)
		b.Clock.Advance(30 * time.Minute)
		assertSamples(t, c, `weir_budget_used{chain="api",rule="route"} 3`)
		if got := instance.Log.FindLines("key=/a/{id} used=8 limit=10"); len(got) != 1 {
			t.Errorf("got the warnings %q", instance.Log.FindLines(budgetWarning))
		}
	})
}
