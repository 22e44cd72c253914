package login

import (
	"cmp"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/store"
)

// Config describes a login endpoint. It requires SuccessStatuses or HandlerReports.
// Every limit counts failed attempts. A zero value selects the field's default.
type Config struct {
	// Name is the prefix of the guards' names. The default is "login".
	Name string
	// Field is the request field with the account name; see [keyfunc.Field]. The default is "username".
	Field string

	// SuccessStatuses are the statuses that only a correct password gets. Any other status is
	// a failure, as is writing no status. decision.Succeed and decision.Fail take precedence.
	SuccessStatuses []int
	// HandlerReports declares that the handler calls decision.Succeed for a correct
	// password. That is required if a wrong password can get the same status.
	HandlerReports bool

	// Failures limits the failures of one address at one account. The default is 10.
	Failures int
	// Within is the sliding window of Failures. The default is 15 minutes.
	Within time.Duration
	// AddressPerMinute and AddressPerHour limit the failures of one address at all
	// accounts. The defaults are 20 and 100.
	AddressPerMinute, AddressPerHour int
	// AccountsPerAddress limits the distinct accounts at which one address fails in an hour. The default is 50.
	AccountsPerAddress int

	// Verifier is the captcha that is required above the thresholds.
	Verifier captcha.Verifier
	// AccountAfter is the number of failures at an account in 24 hours, from all addresses,
	// after which a captcha is required or, without a Verifier, Ration applies. The default is 10.
	AccountAfter int
	// CaptchaAfter is the number of failures of an address in 24 hours after which a
	// captcha is required. The default is 10.
	CaptchaAfter int
	// ServiceCaptchaAfter is the number of failures of all clients in an hour after which every
	// client must solve a captcha. The default is 100. On a busy site, set it just above the normal peak.
	ServiceCaptchaAfter int

	// Ration limits the failures of each subnet (a /24, or an IPv6 /48) in 24 hours at an
	// account that has reached AccountAfter. It applies only without a Verifier. The default is 3.
	Ration int
	// AccountPerMinute limits the failures at one account from all addresses. It applies
	// only without a Verifier. The default is 20.
	AccountPerMinute int

	// Ban bans clients for repeated abuse. By default it is named Name + "-ban", and its key is [keyfunc.IP].
	Ban ban.Escalating
}

// Account returns the key that identifies an account: Field, normalized by
// [keyfunc.FoldAccount]. Pass it to [middleware.Chain.Reset] after a password reset.
func (c Config) Account() keyfunc.Key {
	return keyfunc.Normalize(keyfunc.Field(cmp.Or(c.Field, preset.AccountField)), keyfunc.FoldAccount)
}

// applyDefaults sets the defaults, and returns the first validation error.
func (c *Config) applyDefaults() error {
	c.Name = cmp.Or(c.Name, "login")
	return cmp.Or(
		preset.ValidateKey("Field", c.Account()),
		preset.DefaultInt("Failures", &c.Failures, 10),
		preset.DefaultDuration("Within", &c.Within, 15*time.Minute),
		preset.DefaultInt("AddressPerMinute", &c.AddressPerMinute, 20),
		preset.DefaultInt("AddressPerHour", &c.AddressPerHour, 100),
		preset.DefaultIntUpTo("AccountsPerAddress", &c.AccountsPerAddress, 50, store.MaxMembers),
		preset.DefaultInt("AccountAfter", &c.AccountAfter, 10),
		preset.DefaultInt("CaptchaAfter", &c.CaptchaAfter, 10),
		preset.DefaultInt("ServiceCaptchaAfter", &c.ServiceCaptchaAfter, 100),
		preset.DefaultInt("Ration", &c.Ration, 3),
		preset.DefaultInt("AccountPerMinute", &c.AccountPerMinute, 20),
		preset.DefaultBan(c.Name, &c.Ban),
	)
}
