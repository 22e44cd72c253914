package captcha

import (
	"cmp"
	"errors"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// Challenge requires a captcha, either always or after a key exceeds a request threshold.
//
// It does so only if no other guard refuses the request. So a solved captcha never overrides
// a limit or a ban, and a request that they refuse does not consume its answer. The refusal is
// a 403 that specifies the captcha to display. It is not a strike, but a wrong answer is.
// The client sends the answer in the widget's fields or in [Header].
//
// One answer satisfies all the challenges of a chain, so they must use one kind of captcha.
// A captcha raises the cost of a request. It does not stop an attacker who pays that cost.
type Challenge struct {
	Name string
	// Key identifies the client whose requests are counted. It may be a value that an
	// attacker can choose, such as an account: the owner is then challenged, but not
	// locked out. If After is 0, the default is [keyfunc.IP].
	Key keyfunc.Key
	// After is the number of requests that need no captcha in any interval of length
	// Within. If it is 0, every request needs one.
	After  int
	Within time.Duration
	// Count and FailureStatuses select the requests that count, as in [ratelimit.Window].
	// With [ratelimit.Failures], requests in flight count too.
	Count           ratelimit.Count
	FailureStatuses []int
	// Verifier checks the answers.
	Verifier Verifier

	// Pass, if set, is how long a correct answer exempts the client from this challenge,
	// at most an hour. The exemption applies to one value of Key from one address, for
	// at most PassUses requests, 5 by default.
	Pass     time.Duration
	PassUses int

	// Tries limits the failed calls to a captcha provider per minute for one address, and
	// TotalTries for all addresses. Above either limit, no call is made. The defaults
	// are 10 and 1000.
	Tries, TotalTries int
}

func (g Challenge) withDefaults() Challenge {
	if g.After == 0 {
		g.Key = cmp.Or(g.Key, keyfunc.IP)
		g.Within = cmp.Or(g.Within, time.Minute) // the meter requires a window even if its limit is 0
	}
	if g.Pass != 0 {
		g.PassUses = cmp.Or(g.PassUses, 5)
	}
	g.Tries, g.TotalTries = cmp.Or(g.Tries, 10), cmp.Or(g.TotalTries, 1000)
	return g
}

func (g Challenge) validate() error {
	const maxCount = store.MaxCount - 1
	switch err := cmp.Or(
		validate.Range("After", g.After, 0, maxCount), validate.Range("PassUses", g.PassUses, 0, maxCount),
		validate.Range("Tries", g.Tries, 0, maxCount), validate.Range("TotalTries", g.TotalTries, 0, maxCount),
		validate.Duration("Within", g.Within, time.Millisecond, store.MaxDuration)); {
	case err != nil:
		return err
	case g.After == 0 && g.Count != ratelimit.All:
		return validate.Errorf("After", "must be positive if Count is set, got 0, which challenges every request")
	case g.Pass == 0 && g.PassUses != 0:
		return validate.Errorf("Pass", "must be set if PassUses is set")
	case validate.IsNil(g.Verifier):
		return validate.Errorf("Verifier", "is not set")
	case g.Pass != 0:
		return validate.Duration("Pass", g.Pass, time.Second, time.Hour)
	}
	return nil
}

// Compile implements [middleware.Guard].
func (g Challenge) Compile(setup middleware.Setup) (middleware.Rule, error) {
	g = g.withDefaults()
	if err := g.validate(); err != nil {
		return middleware.Rule{Name: g.Name}, err
	}
	// The threshold is a ratelimit.Window. Its Check is replaced, because After may be 0 and Limit may not.
	rule, err := ratelimit.Window{Name: g.Name, Key: g.Key, Limit: 1, Per: g.Within,
		Count: g.Count, FailureStatuses: g.FailureStatuses, Hidden: true, NoStrikes: true}.Compile(setup)
	if err != nil {
		return rule, err
	}
	c, err := newChallengeRule(g, setup)
	if err != nil {
		return rule, err
	}
	rule.Meter.Challengeable, rule.ChallengeKind, rule.Failure = true, c.method.Kind, middleware.FailClosed
	rule.Check = func(r *middleware.Request) { r.Take(c.threshold, 1) }
	rule.BuildRefusal, rule.VerifyChallenge, rule.OnCharged = c.buildRefusal, c.verifyChallenge, c.applyExemptionState
	settleWindow := rule.Settle
	rule.Settle = func(r *middleware.Request, op *store.Op, outcome middleware.Outcome) {
		if op.Meter.Challengeable { // the ops that consume an answer or an exemption are never refunded
			settleWindow(r, op, outcome)
		}
	}
	return rule, nil
}

// compileVerifier reports the verifier's field errors as fields of the guard, such as "Verifier.Secret".
func compileVerifier(verifier Verifier, setup middleware.Setup) (Method, error) {
	m, err := verifier.Method(setup.Engine)
	if err == nil && m.BindEndpoint != nil {
		err = m.BindEndpoint(setup)
	}
	if fieldErr, ok := errors.AsType[*middleware.FieldError](err); ok {
		return m, validate.Errorf("Verifier."+fieldErr.Field, "%s", fieldErr.Message)
	}
	if err == nil && (m.Kind == "" || len(m.Fields) == 0 || m.Verify == nil) {
		err = validate.Errorf("Verifier", "must return a Method with Kind, Fields and Verify")
	}
	return m, err
}
