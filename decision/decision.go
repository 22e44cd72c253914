// Package decision lets a handler read a chain's decision and key values, and report
// the request's outcome to the guards. Reports take effect when the handler returns,
// and are ignored outside a chain. A report for an unknown guard is logged.
package decision

import (
	"net/http"
	"net/netip"

	"github.com/weir/weir/internal/decisionctx"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// A decisionContext is what a chain adds to the context of an admitted request.
type decisionContext interface {
	Decision() middleware.Decision
	Find(keyfunc.Key) (string, bool)
	Addr() netip.Addr
	AddReport(decisionctx.Report)
}

func getDecisionContext(r *http.Request) (decisionContext, bool) {
	d, ok := r.Context().Value(decisionctx.Key{}).(decisionContext)
	return d, ok
}

// Of returns the decision of the innermost chain that admitted r, or false if there is none.
func Of(r *http.Request) (middleware.Decision, bool) {
	if d, ok := getDecisionContext(r); ok {
		return d.Decision(), true
	}
	return middleware.Decision{}, false
}

// Key returns the value of k that a chain counted, which is the value that the
// handler should use. It returns false if no chain derived one for r.
func Key(r *http.Request, k keyfunc.Key) (string, bool) {
	if d, ok := getDecisionContext(r); ok {
		return d.Find(k)
	}
	return "", false
}

// Addr returns the client's full address, whereas [keyfunc.IP] has an IPv6 client's
// network. It returns false if the innermost chain has no address.
func Addr(r *http.Request) (netip.Addr, bool) {
	if d, ok := getDecisionContext(r); ok {
		return d.Addr(), d.Addr().IsValid()
	}
	return netip.Addr{}, false
}

// Refund refunds what the named guards charged for r. Without names it refunds all
// charges of the innermost chain, except a nonce.
func Refund(r *http.Request, guards ...string) {
	addReport(r, decisionctx.Report{Kind: decisionctx.Refund, Guards: guards})
}

// SetCost reports the actual cost of r to the named guard, which charges or refunds
// the difference. A negative cost is treated as 0.
func SetCost(r *http.Request, guard string, cost int64) {
	addReport(r, decisionctx.Report{Kind: decisionctx.SetCost, Guards: []string{guard}, Cost: max(cost, 0)})
}

// Fail marks r as failed regardless of its status, for guards that count by outcome.
func Fail(r *http.Request) { addReport(r, decisionctx.Report{Kind: decisionctx.Fail}) }

// Succeed marks r as successful regardless of its status.
func Succeed(r *http.Request) { addReport(r, decisionctx.Report{Kind: decisionctx.Succeed}) }

// Strike adds a strike against the client to every ban guard that admitted r. If a ban
// follows, reason appears in the list of bans, so it must not contain personal data.
func Strike(r *http.Request, reason string) {
	addReport(r, decisionctx.Report{Kind: decisionctx.Strike, Reason: reason})
}

func addReport(r *http.Request, report decisionctx.Report) {
	if d, ok := getDecisionContext(r); ok {
		d.AddReport(report)
	}
}
