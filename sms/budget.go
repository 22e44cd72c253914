package sms

import (
	"time"

	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// The name suffixes of the guards that a verification refunds or resets.
const (
	pendingSuffix        = "awaited"
	rangeSuffix          = "range"
	addressSuffix        = "address-budget"
	rangeCaptchaSuffix   = "range-captcha"
	serviceCaptchaSuffix = "service-captcha"
)

// newBudgets returns the guards that count messages for the whole service.
func (c *Config) newBudgets(phone keyfunc.Key) []middleware.Guard {
	rangeKey := newRangeKey(phone, c.RangeDigits)
	guards := []middleware.Guard{
		c.newDailyQuota("budget", keyfunc.Global, c.DailyBudget, nil),
		c.newMessageLimit(rangeSuffix, rangeKey, c.RangeBudget, preset.Day),
		c.newMessageLimit(addressSuffix, keyfunc.IP, c.AddressBudget, preset.Day),
		// This guard never refuses. It records the phones that have an unverified code.
		c.newMessageLimit(pendingSuffix, phone, preset.MaxLimit, time.Hour),
	}
	if c.Verifier != nil {
		guards = append(guards,
			c.newChallenge(rangeCaptchaSuffix, rangeKey, c.RangeCaptchaAfter, preset.Day, ratelimit.Successes),
			c.newChallenge(serviceCaptchaSuffix, keyfunc.Global, c.ServiceCaptchaAfter, time.Hour, ratelimit.Successes))
	}
	for i, g := range guards {
		guards[i] = preset.ModifyRule(g, func(_ middleware.Setup, rule *middleware.Rule) {
			rule.Meter.Space = getServiceSpace(rule.Meter.Kind, rule.Name)
		})
	}
	return guards
}

// getServiceSpace returns a namespace that omits the chain's name, so all chains share it.
func getServiceSpace(kind store.Kind, guard string) store.Space { return store.SpaceOf(kind, guard) }

func newRangeKey(phone keyfunc.Key, rangeDigits int) keyfunc.Key {
	traits := phone.Traits()
	traits.Aggregate = true
	return keyfunc.Define(keyfunc.Definition{
		Name: "range of " + phone.String(), Traits: traits,
		Extract: func(r *keyfunc.Request) (string, error) {
			e164, err := r.Key(phone)
			if e164 == "" {
				return "", err
			}
			return getRangePrefix(e164, rangeDigits), nil
		},
	})
}

// getRangePrefix returns e164 without its last rangeDigits digits. At least one digit remains.
func getRangePrefix(e164 string, rangeDigits int) string {
	return e164[:max(len(e164)-rangeDigits, len("+1"))]
}
