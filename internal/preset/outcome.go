package preset

import (
	"slices"
	"sync/atomic"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// A SuccessFunc reports whether an admitted request or job succeeded. s is the Setup
// of the guard that calls it.
type SuccessFunc func(s middleware.Setup, o middleware.Outcome) bool

// NewSuccessFunc returns the SuccessFunc of an endpoint that checks a credential,
// "password" or "code". An attempt fails unless it is known to have succeeded. There is
// no default status, because many sites respond to a wrong password with 200 or a redirect.
func NewSuccessFunc(credential string, successStatuses []int, handlerReports bool) (SuccessFunc, error) {
	if len(successStatuses) == 0 && !handlerReports {
		return nil, middleware.Invalid("SuccessStatuses",
			"is not set: list the statuses that only a correct %s gets, or set HandlerReports and call decision.Succeed", credential)
	}
	err := ValidateStatuses("SuccessStatuses", &successStatuses)
	var warned atomic.Bool
	return func(s middleware.Setup, o middleware.Outcome) bool {
		switch {
		case o.Reported || o.Panicked:
			return !o.Failed
		case !slices.Contains(successStatuses, o.Status):
			return false
		case o.NoResponse && !o.HungUp && warned.CompareAndSwap(false, true):
			s.Engine.Logger().Warn("weir: no status was observed, so the attempt counts as a failure although SuccessStatuses "+
				"lists 200; after a correct "+credential+", write the status inside the chain or call decision.Succeed", "chain", s.Chain)
		}
		return !o.NoResponse // without a response, the status 200 is only an assumption
	}, err
}

// WrapGuard makes g, a guard that counts by outcome, use f to classify outcomes.
func (f SuccessFunc) WrapGuard(g middleware.Guard) middleware.Guard {
	return ModifyRule(g, func(s middleware.Setup, rule *middleware.Rule) {
		settle := rule.Settle
		rule.Settle = func(r *middleware.Request, op *store.Op, o middleware.Outcome) {
			o.Failed, o.Reported = !f(s, o), true
			settle(r, op, o)
		}
	})
}
