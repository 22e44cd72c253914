package logreplay

import (
	"fmt"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// A replayGuard wraps a guard, and disables the parts that need data which a log lacks.
type replayGuard struct {
	guard    middleware.Guard
	replayer *replayer
}

func (g replayGuard) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, err := g.guard.Compile(s)
	if err != nil {
		return rule, err
	}
	reason, caveat := g.findUnsupportedReason(rule), ""
	if reason == "" {
		rule, caveat, err = g.stripUnsupported(s, rule)
	} else {
		rule = middleware.Rule{Name: rule.Name, Provides: rule.Provides, Check: func(*middleware.Request) {}}
	}
	stats := g.replayer.getRuleStats(s.Chain, rule.Name)
	stats.unsupportedReason, stats.Caveat = reason, caveat
	return rule, err
}

// findUnsupportedReason returns why rule cannot be evaluated on the log, or "" if it can.
func (g replayGuard) findUnsupportedReason(rule middleware.Rule) string {
	const captchaReason = "a log does not record who would have solved a captcha"
	switch guard := g.guard.(type) {
	case ban.Allow:
		return replayGuard{ban.Deny(guard), g.replayer}.findUnsupportedReason(rule)
	case ban.Deny:
		if len(guard.Ranges) > 0 {
			return "" // see stripUnsupported
		}
		return g.describeMissingKey(guard.Key)
	case ratelimit.Distinct:
		return g.describeMissingKey(guard.Key, guard.Of)
	case ratelimit.Concurrency, ratelimit.Lock, ratelimit.Adaptive:
		return "a log does not record which requests were concurrent"
	case ratelimit.Breaker:
		return "a log does not record how the server would have responded under less load"
	case captcha.Challenge:
		return captchaReason
	}
	switch missingKey := g.describeMissingKey(rule.Key); {
	case missingKey != "":
		return missingKey
	case rule.Meter.Challengeable:
		return captchaReason
	case rule.Meter.Kind == 0 || rule.Meter.Kind == store.Set || rule.Meter.Class == store.ClassNonce:
		return "a log lacks the headers or the body that the guard reads"
	}
	return ""
}

// stripUnsupported removes the parts of rule that cannot be replayed. The caveat
// describes how the results may differ from production.
func (g replayGuard) stripUnsupported(s middleware.Setup, rule middleware.Rule) (_ middleware.Rule, caveat string, err error) {
	var tiers ratelimit.Tiers
	var costs ratelimit.Costs
	const rangesOnly = "only its ranges were used: "
	switch guard := g.guard.(type) {
	case ban.Allow:
		if missingKey := g.describeMissingKey(guard.Key); missingKey != "" {
			return rule, rangesOnly + missingKey, nil
		}
	case ban.Deny:
		if missingKey := g.describeMissingKey(guard.Key); missingKey != "" {
			rule, err = ban.Deny{Name: guard.Name, Ranges: guard.Ranges}.Compile(s)
			return rule, rangesOnly + missingKey, err
		}
	case ratelimit.Queue:
		rule.OnCharged, tiers, costs = nil, guard.Tiers, guard.Costs // OnCharged would delay the replay
	case ratelimit.Window:
		tiers, costs = guard.Tiers, guard.Costs
	case ratelimit.Fixed:
		tiers, costs = guard.Tiers, guard.Costs
	case ratelimit.Bucket:
		tiers, costs = guard.Tiers, guard.Costs
	case ratelimit.Quota:
		tiers, costs = guard.Tiers, guard.Costs
	case ratelimit.Distinct:
		tiers = guard.Tiers
	}
	if missingKey := g.describeMissingKey(tiers.Key, costs.Key); missingKey != "" {
		return rule, "every request had the default limit and cost: " + missingKey, nil
	}
	if rule.Watch {
		caveat = "outcomes come from the logged status; a log lacks those that the application reports explicitly"
	}
	return rule, caveat, nil
}

// describeMissingKey describes the first of keys that cannot be derived from the log,
// or returns "" if all can.
func (g replayGuard) describeMissingKey(keys ...keyfunc.Key) string {
	for _, k := range keys {
		switch {
		case k.IsZero(), k.Traits().Address, k.Traits().FromRequestLine:
		case len(k.Parts()) > 0:
			if missingKey := g.describeMissingKey(k.Parts()...); missingKey != "" {
				return missingKey
			}
		case !g.replayer.hasUserAgent || !k.Is(keyfunc.Header("User-Agent")):
			return fmt.Sprintf("the log lacks the %v", k)
		}
	}
	return ""
}
