package ratelimit_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func TestConfigErrorNamesGuardAndField(t *testing.T) {
	modifyWindow := func(modify func(*ratelimit.Window)) middleware.Guard {
		window := newMinuteWindow(5)
		modify(&window)
		return window
	}
	withTiers := func(tiers ratelimit.Tiers) middleware.Guard {
		return modifyWindow(func(window *ratelimit.Window) { window.Tiers = tiers })
	}
	withCost := func(key keyfunc.Key, value string, cost int) middleware.Guard {
		return modifyWindow(func(w *ratelimit.Window) {
			w.Costs = ratelimit.Costs{Key: key, Values: map[string]int{value: cost}}
		})
	}
	ip, oneEntry := keyfunc.IP, map[string]int{"a": 1}
	for i, testCase := range []struct {
		field string
		guard middleware.Guard
	}{
		{"Key", ratelimit.Window{Name: "g", Limit: 1, Per: time.Second}},
		{"Limit", newMinuteWindow(0)},
		{"Limit", ratelimit.Fixed(newMinuteWindow(-1))},
		{"Per", modifyWindow(func(w *ratelimit.Window) { w.Per = 60 })},
		{"Cost", modifyWindow(func(w *ratelimit.Window) { w.Cost = -1 })},
		{"Cost", modifyWindow(func(w *ratelimit.Window) { w.Cost = 6 })},
		{"Count", modifyWindow(func(w *ratelimit.Window) { w.Count = 9 })},
		{"FailureStatuses", modifyWindow(func(w *ratelimit.Window) { w.FailureStatuses = []int{401} })},
		{"FailureStatuses", ratelimit.Breaker{Name: "g", FailureStatuses: []int{5}}},
		{"Costs", modifyWindow(func(w *ratelimit.Window) {
			w.Costs = ratelimit.Costs{Key: planKey, Values: oneEntry, Func: getQueryCost}
		})},
		{"Costs.Values", withCost(planKey, "a", 0)},
		{"Costs.Values", withCost(planKey, "a", 6)},
		{"Costs.Values", withCost(keyfunc.Route, "export", 2)},
		{"Costs.Values", withCost(keyfunc.Route, "api/export", 2)},
		{"Costs.Values", withCost(keyfunc.Route, "post /export", 2)},
		{"Tiers", withTiers(ratelimit.Tiers{Key: planKey})},
		{"Tiers", withTiers(ratelimit.Tiers{Key: planKey, Limits: oneEntry,
			Func: func(*http.Request, string) int { return 1 }})},
		{"Tiers.Key", withTiers(ratelimit.Tiers{Limits: oneEntry})},
		{"Tiers.Limits", withTiers(ratelimit.Tiers{Key: planKey, Limits: map[string]int{"a": -1}})},
		{"Tiers.Overrides", withTiers(ratelimit.Tiers{Overrides: oneEntry})},
		{"Tiers.Overrides", withTiers(ratelimit.Tiers{Overrides: map[string]int{"2001:db8::1": 1, "2001:db8::2": 2}})},
		{"Period", ratelimit.Quota{Name: "g", Key: ip, Limit: 1}},
		{"Limit", ratelimit.Quota{Name: "g", Key: ip, Period: ratelimit.Day}},
		{"Limit", ratelimit.Bucket{Name: "g", Key: ip, Per: time.Second}},
		{"Per", ratelimit.Bucket{Name: "g", Key: ip, Limit: 1, Per: -time.Second}},
		{"Burst", ratelimit.Bucket{Name: "g", Key: ip, Limit: 1, Per: time.Second, Burst: -1}},
		{"Burst", ratelimit.Bucket{Name: "g", Key: ip, Limit: 1, Per: time.Hour, Burst: 1e9}},
		{"Cost", ratelimit.Bucket{Name: "g", Key: ip, Limit: 9, Per: time.Second, Burst: 2, Cost: 3}},
		{"WarmUp", ratelimit.Bucket{Name: "g", Key: ip, Limit: 1, Per: time.Second, WarmUp: -1}},
		{"Per", ratelimit.Queue{Name: "g", Key: ip, Limit: 1, MaxWait: time.Second}},
		{"MaxWait", ratelimit.Queue{Name: "g", Key: ip, Limit: 1, Per: time.Second}},
		{"MaxWait", ratelimit.Queue{Name: "g", Key: ip, Limit: 1, Per: time.Minute, MaxWait: time.Second}},
		{"Limit", ratelimit.Concurrency{Name: "g", Key: ip, Limit: 10_001}},
		{"Lease", ratelimit.Lock{Name: "g", Key: ip, Lease: 30}},
		{"Key", ratelimit.Lock{Name: "g"}},
		{"Of", ratelimit.Distinct{Name: "g", Key: ip, Limit: 1, Per: time.Hour}},
		{"Of", ratelimit.Distinct{Name: "g", Key: ip, Of: ip, Limit: 1, Per: time.Hour}},
		{"Min", ratelimit.Adaptive{Name: "g", Min: 5, Max: 4}},
		{"Initial", ratelimit.Adaptive{Name: "g", Initial: -1}},
		{"Failures", ratelimit.Breaker{Name: "g", Failures: -1}},
		{"Cooldown", ratelimit.Breaker{Name: "g", Cooldown: 30}},
		{"MinRate", ratelimit.SlowBody{Name: "g", MinRate: -1}},
	} {
		_, err := weirtest.NewEngine(t, middleware.Config{}).Chain("api", testCase.guard)
		fieldErr, ok := errors.AsType[*middleware.FieldError](err)
		if !ok || fieldErr.Field != testCase.field || !strings.Contains(err.Error(), `chain "api", guard "g"`) {
			t.Errorf("case %d, %T: got %v, expected an error for field %s", i, testCase.guard, err, testCase.field)
		}
	}
}

func TestDuplicateGuardNameIsAnError(t *testing.T) {
	_, err := weirtest.NewEngine(t, middleware.Config{}).Chain("api", newMinuteWindow(1), ratelimit.Fixed(newMinuteWindow(2)))
	assertEqual(t, "error", fmt.Sprint(err), `weir: chain "api", guard "g": Name is used by another guard of this chain`)
}

func TestLimitPanicsOnInvalidArgument(t *testing.T) {
	defer func() {
		assertEqual(t, "panic value", fmt.Sprint(recover()), `weir: chain "limit", guard "limit": Limit must be at least 1, got 0`)
	}()
	ratelimit.Limit(0, time.Minute, keyfunc.IP)
}

func TestEnumTextConversion(t *testing.T) {
	var period ratelimit.Period
	assertEqual(t, "error", period.UnmarshalText([]byte(" Month")), nil)
	assertEqual(t, "period", period.String(), "month")
	assertEqual(t, "error", fmt.Sprint(period.UnmarshalText(nil)), `"" is not one of hour, day, month`)
	var count ratelimit.Count
	assertEqual(t, "error", count.UnmarshalText([]byte("failures")), nil)
	assertEqual(t, "count", count, ratelimit.Failures)
}
