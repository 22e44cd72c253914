// Package ban blocks clients temporarily with [Escalating], or permanently with
// [Deny]. [Allow] exempts trusted clients.
package ban

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Escalating bans a client that collects too many strikes. Each ban lasts twice as
// long as the previous one.
//
// A strike is a retry before Retry-After has elapsed (at most one per second, so a burst
// is one strike), an invalid signature, a wrong captcha answer, or a call of
// decision.Strike by the handler. Limits on a route or on all clients, leases, outages,
// guards in shadow mode and requests made during a ban cause no strikes.
//
// Every chain with a guard of the same Name enforces the ban. It does not stop a
// client that changes its key, such as a botnet.
type Escalating struct {
	Name string
	// Key identifies the client, and is usually [keyfunc.IP]. It must not be spoofable, like
	// an account name or a phone number, or an attacker could get the owner banned.
	Key keyfunc.Key
	// Strikes is the number of strikes that starts a ban. The default is 20.
	Strikes int
	// Within is the window in which strikes are counted. The default is 10 minutes.
	Within time.Duration
	// Base is the duration of the first ban, and Max the longest duration. The defaults
	// are one minute and 24 hours.
	Base, Max time.Duration
	// Forget is how long after the end of a ban the next one starts at Base again. The default is 24 hours.
	Forget time.Duration
}

func (g Escalating) withDefaults() Escalating {
	g.Strikes = cmp.Or(g.Strikes, 20)
	g.Within = cmp.Or(g.Within, 10*time.Minute)
	g.Base = cmp.Or(g.Base, min(time.Minute, cmp.Or(g.Max, time.Minute)))
	g.Max = cmp.Or(g.Max, max(24*time.Hour, g.Base))
	g.Forget = cmp.Or(g.Forget, 24*time.Hour)
	return g
}

func (g Escalating) validate() error {
	switch traits := g.Key.Traits(); {
	case traits.Shared:
		return validate.Errorf("Key", "is %v, which all clients share, so one client could get all of them banned", g.Key)
	case traits.Spoofable:
		return validate.Errorf("Key",
			"is %v, which an attacker can spoof to get its owner banned; use an address or a verified key", g.Key)
	}
	err := cmp.Or(
		validate.Range("Strikes", g.Strikes, 1, store.MaxStrikes),
		validate.Duration("Within", g.Within, time.Millisecond, store.MaxDuration),
		validate.Duration("Max", g.Max, time.Millisecond, store.MaxDuration),
		validate.Duration("Base", g.Base, time.Millisecond, store.MaxDuration),
		validate.Duration("Forget", g.Forget, time.Millisecond, store.MaxDuration))
	if err == nil && g.Max < g.Base {
		return validate.Errorf("Max", "is %v, less than the Base of %v", g.Max, g.Base)
	}
	return err
}

func (g Escalating) newMeter() store.Meter {
	return store.Meter{Space: store.SpaceOf(store.Ban, g.Name), Name: g.Name, Kind: store.Ban,
		Per: g.Within, BaseDuration: g.Base, MaxDuration: g.Max, LevelTTL: g.Forget}
}

// Compile implements [middleware.Guard].
func (g Escalating) Compile(middleware.Setup) (middleware.Rule, error) {
	g = g.withDefaults()
	rule := middleware.Rule{
		Name: g.Name, Key: g.Key, Meter: g.newMeter(), Exemptible: true,
		Check: func(r *middleware.Request) {
			if op := r.Take(int64(g.Strikes), 0); !r.Shadow() {
				op.Label = g.Key.Mask(r.Value())
			}
		},
		BuildRefusal: func(_ *store.Op, refusal *middleware.Refusal) {
			refusal.Code, refusal.Detail = "banned", "temporarily banned after repeated abuse"
		},
		Settle: func(r *middleware.Request, op *store.Op, outcome middleware.Outcome) {
			if outcome.Strikes > 0 {
				strike := op.Adjusted(outcome.Strikes)
				strike.Reason = cmp.Or(outcome.Reason, "handler")
				r.Add(strike)
			}
		},
	}
	if g.Key.Traits().Address {
		rule.Stage = middleware.StageBan
	}
	return rule, g.validate()
}
