// Package decisionctx holds the types that packages middleware and decision share.
package decisionctx

// Key is the context key for the decision of the innermost chain that admitted a request.
type Key struct{}

// A Report is a message from a handler to the guards.
type Report struct {
	Kind   Kind
	Guards []string // empty for all guards
	Cost   int64
	Reason string
}

// Kind identifies the function of package decision that created a [Report].
type Kind uint8

// The kinds of report.
const (
	Refund Kind = iota
	SetCost
	Fail
	Succeed
	Strike
)
