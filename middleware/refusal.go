package middleware

import (
	"net/http"
	"slices"
	"time"

	"github.com/weir/weir/store"
)

const (
	codeStoreUnavailable = "store_unavailable"
	codeCanceled         = "canceled"
)

// A Refusal describes why a request was not passed to the handler.
type Refusal struct { //nolint:errname // it is used as an error only for a job
	// Status is the HTTP status. A status below 400 responds on behalf of the handler,
	// as for a webhook that was already delivered, and is sent without a body.
	Status int
	// Code is a stable identifier of the cause, such as "rate_limited" or "banned".
	Code string
	// Rule is the name of the guard that refused.
	Rule string
	// Detail is a human-readable message. It is sent to the client, so it must not contain secrets.
	Detail string
	// RetryAfter is the delay until a retry can succeed, or 0 if waiting does not help.
	RetryAfter time.Duration
	// Strike counts the refusal toward a ban of the client. If BuildRefusal sets it, it
	// applies only to bans on an address, because a replay carries its victim's credentials.
	Strike bool
	// Header is added to the response.
	Header http.Header
	// Extra members are added to the problem document.
	Extra map[string]string
	// Cause is logged and is not sent to the client.
	Cause error
}

// Unavailable returns a 503 refusal for a failure that the client did not cause.
func Unavailable(code string, cause error) Refusal {
	return Refusal{Status: http.StatusServiceUnavailable, Code: code, Cause: cause,
		Detail: "the request cannot be checked at the moment", RetryAfter: time.Second}
}

// Error lets [Chain.Allow] return a *Refusal as its error.
func (r *Refusal) Error() string { return "weir: refused by " + r.Rule + ": " + r.Detail }

// Unwrap returns the Cause.
func (r *Refusal) Unwrap() error { return r.Cause }

// RetrySeconds returns RetryAfter as it is sent: in whole seconds, rounded up.
func (r *Refusal) RetrySeconds() int64 { return ceilSeconds(r.RetryAfter) }

func ceilSeconds(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// selectRefusal returns the refusal of highest priority for the results in e.ops, or
// nil if all enforced ops are within their limits. Its retry delay is the longest of
// all limits. Refusals in shadow mode are added to e.shadowRefusals.
func (e *evaluation) selectRefusal() (selected *ruleRefusal) {
	var longestDelay time.Duration
	for i := range e.ops {
		op := &e.ops[i]
		if op.Verdict == store.Fits {
			continue
		}
		refusal := buildRefusal(e.opOwners[i], op)
		if op.Shadow {
			if !slices.ContainsFunc(e.shadowRefusals, func(other Refusal) bool { return other.Rule == refusal.Rule }) {
				e.shadowRefusals = append(e.shadowRefusals, refusal.Refusal)
			}
			continue
		}
		if selected == nil || refusal.priority() > selected.priority() ||
			refusal.priority() == selected.priority() && refusal.RetryAfter > selected.RetryAfter {
			selected = refusal
		}
		if !op.Meter.Challengeable {
			longestDelay = max(longestDelay, refusal.RetryAfter)
		}
	}
	if selected != nil && selected.RetryAfter > 0 {
		selected.RetryAfter = max(selected.RetryAfter, longestDelay)
	}
	return selected
}

// priority ranks a ban highest, then a permanent refusal, then a limit, then a challenge.
func (r *ruleRefusal) priority() int {
	switch {
	case r.isCausedBy(isBan):
		return 3
	case r.isCausedBy(isChallenge):
		return 0
	case r.RetryAfter == 0:
		return 2
	}
	return 1
}

// buildRefusal returns the refusal for op, whose verdict is not Fits.
func buildRefusal(owner ruleState, op *store.Op) *ruleRefusal {
	r := &ruleRefusal{owner: owner, exceededOp: op}
	r.Status = http.StatusTooManyRequests
	switch {
	case op.Verdict == store.CostExceedsLimit && op.Limit == 0:
		r.Code, r.Detail = "no_allowance", "the limit that applies to this request is zero"
	case op.Verdict == store.CostExceedsLimit:
		r.Code, r.Detail = "too_costly", "this request costs more than the limit allows, and can never pass"
	case op.Verdict == store.Expired, op.Verdict == store.HistoryUnknown:
		r.Refusal = Unavailable(codeStoreUnavailable, nil)
	default:
		r.Code, r.Detail, r.RetryAfter = "rate_limited", "too many requests", op.Wait
	}
	if owner.rule.BuildRefusal != nil {
		owner.rule.BuildRefusal(op, &r.Refusal)
	}
	r.Rule = owner.rule.Name
	return r
}
