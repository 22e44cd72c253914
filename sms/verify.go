package sms

import (
	"cmp"
	"context"
	"time"

	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// VerifyGuards returns the guards for the route that verifies a code. They limit the wrong
// codes for a phone, regardless of how many codes it was sent, and report a correct one as
// [Config.Verified] does. Test numbers are not exempt, because a fixed code is the easiest
// to guess. During a store outage the guards refuse with a 503.
func VerifyGuards(c Config) []middleware.Guard {
	isSuccess, err := preset.NewSuccessFunc("code", c.SuccessStatuses, c.HandlerReports)
	if err = cmp.Or(c.applyDefaults(), err); err != nil {
		return preset.NewInvalidGuards(c.Name, err)
	}
	phone, guards := c.Phone(), []middleware.Guard{c.Ban}
	for _, limit := range []ratelimit.Window{
		{Name: "guesses", Key: phone, Limit: c.Guesses, Per: c.GuessesWithin, NoStrikes: true},
		{Name: "guesses-day", Key: phone, Limit: c.GuessesPerDay, Per: preset.Day, NoStrikes: true},
		// This limit records strikes against the client that used up the guesses, and not against its victim.
		{Name: "guesses-repeat", Key: keyfunc.Join(phone, keyfunc.IP), Limit: c.Guesses, Per: c.GuessesWithin},
		{Name: "guesses-address", Key: keyfunc.IP, Limit: c.AddressGuesses, Per: time.Hour, NoStrikes: true},
	} {
		limit.Name, limit.Count, limit.Hidden = c.Name+"-"+limit.Name, ratelimit.Failures, true
		guards = append(guards, preset.ModifyRule(isSuccess.WrapGuard(limit), setFailClosed))
	}
	return append(guards, verificationGuard{config: &c, phone: phone, isSuccess: isSuccess})
}

// setFailClosed prevents local counting in an outage, which would allow new guesses on every instance.
func setFailClosed(_ middleware.Setup, rule *middleware.Rule) { rule.Failure = middleware.FailClosed }

// A verificationGuard refunds each correct code.
type verificationGuard struct {
	config    *Config
	phone     keyfunc.Key
	isSuccess preset.SuccessFunc
}

func (g verificationGuard) Compile(s middleware.Setup) (middleware.Rule, error) {
	refunder := g.config.newRefunder(s.Engine)
	return middleware.Rule{Name: g.config.Name + "-verified", Key: g.phone, Check: func(r *middleware.Request) {
		ctx, e164 := r.HTTP().Context(), r.Value()
		address, _ := r.Key(keyfunc.IP.Optional())
		r.Defer(func(o middleware.Outcome) {
			if !o.Refused && g.isSuccess(s, o) {
				// The engine reports a store error as an outage, and the code remains charged.
				_ = refunder.refundCode(context.WithoutCancel(ctx), e164, address)
			}
		})
	}}, nil
}
