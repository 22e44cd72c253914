// Package login is a preset for an endpoint that checks passwords.
//
// [Guards] limits brute force at one account and credential stuffing across many,
// without letting an attacker lock an account. It does not detect a stolen password
// that is correct on the first attempt.
package login

import (
	"cmp"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// Guards returns the guards for the route that receives the login form. If c is
// invalid, building a chain with them fails with an error that names the field.
//
// Each attempt is charged before the handler runs, so concurrent guesses cannot exceed
// a limit. A success refunds only its own charge. No counter appears in response headers.
func Guards(c Config) []middleware.Guard {
	isSuccess, err := preset.NewSuccessFunc("password", c.SuccessStatuses, c.HandlerReports)
	if err = cmp.Or(c.applyDefaults(), err); err != nil {
		return preset.NewInvalidGuards(c.Name, err)
	}
	account := c.Account()
	// Only the first two limits record strikes. Clients that share an address can exhaust
	// its longer limits together, and each would appear to ignore another's Retry-After.
	accountAddress := c.newFailureLimit("account-address", keyfunc.Join(account, keyfunc.IP), c.Failures, c.Within)
	addressMinute := c.newFailureLimit("address-minute", keyfunc.IP, c.AddressPerMinute, time.Minute)
	accountAddress.NoStrikes, addressMinute.NoStrikes = false, false
	limits := []middleware.Guard{accountAddress, addressMinute,
		c.newFailureLimit("address-hour", keyfunc.IP, c.AddressPerHour, time.Hour),
		ratelimit.Distinct{Name: c.Name + "-address-accounts", Key: keyfunc.IP, Of: account,
			Limit: c.AccountsPerAddress, Per: time.Hour, Count: ratelimit.Failures, Hidden: true, NoStrikes: true},
	}
	if c.Verifier != nil {
		limits = append(limits,
			c.newChallenge("account-captcha", account, c.AccountAfter, preset.Day),
			c.newChallenge("address-captcha", keyfunc.IP, c.CaptchaAfter, preset.Day),
			c.newChallenge("service-captcha", keyfunc.Global, c.ServiceCaptchaAfter, time.Hour))
	} else {
		limits = append(limits,
			subnetLimit{threshold: c.newFailureLimit("account-ration", account, c.AccountAfter, preset.Day), limit: c.Ration},
			c.newFailureLimit("account-minute", account, c.AccountPerMinute, time.Minute))
	}
	guards := []middleware.Guard{c.Ban}
	for _, g := range limits {
		guards = append(guards, isSuccess.WrapGuard(g))
	}
	return guards
}

func (c Config) newFailureLimit(name string, key keyfunc.Key, limit int, per time.Duration) ratelimit.Window {
	return ratelimit.Window{Name: c.Name + "-" + name, Key: key, Limit: limit, Per: per,
		Count: ratelimit.Failures, Hidden: true, NoStrikes: true}
}

func (c Config) newChallenge(name string, key keyfunc.Key, after int, within time.Duration) captcha.Challenge {
	return captcha.Challenge{Name: c.Name + "-" + name, Key: key, After: after, Within: within,
		Count: ratelimit.Failures, Verifier: c.Verifier}
}
