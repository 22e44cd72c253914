package ratelimit

import (
	"net/http"
	"slices"

	"github.com/weir/weir/internal/enum"
	"github.com/weir/weir/middleware"
)

// Count selects the outcomes that stay charged. Every request is charged before the
// handler runs, so that concurrent requests cannot exceed the limit, and is refunded
// afterwards if its outcome is not counted. A client that disconnects gets no refund.
type Count uint8

const (
	// All counts every admitted request.
	All Count = iota
	// Failures counts only failed requests, such as wrong passwords.
	Failures
	// Successes counts only successful requests, such as messages sent.
	Successes
)

var countNames = enum.Names[Count]{"all", "failures", "successes"}

func (c Count) String() string { return countNames.Format(c) }

// UnmarshalText parses "all", "failures" or "successes".
func (c *Count) UnmarshalText(text []byte) error { return countNames.Parse(c, text) }

// failureStatuses is a validated copy of a guard's FailureStatuses.
type failureStatuses []int

func newFailureStatuses(statuses []int) (failureStatuses, error) {
	for _, status := range statuses {
		if status < 100 || status > 999 {
			return nil, middleware.Invalid("FailureStatuses", "must contain HTTP statuses from 100 to 999, got %d", status)
		}
	}
	return slices.Clone(statuses), nil
}

// isFailure uses the first that exists of: the handler's report or panic, s, and defaultValue.
func (s failureStatuses) isFailure(outcome middleware.Outcome, defaultValue bool) bool {
	switch {
	case outcome.Reported || outcome.Panicked:
		return outcome.Failed
	case len(s) > 0:
		return slices.Contains(s, outcome.Status)
	}
	return defaultValue
}

// A backendResult is the outcome of a request as [Adaptive] and [Breaker] count it.
type backendResult uint8

const (
	resultUnknown backendResult = iota
	resultSuccess
	resultFailure
)

// classifyOutcome ignores the failures that any client can cause: an error that follows
// its disconnect, and decision.Fail, which reports a wrong password.
func (s failureStatuses) classifyOutcome(outcome middleware.Outcome, isJob bool) backendResult {
	if outcome.Refused || outcome.HungUp {
		return resultUnknown
	}
	if isJob {
		s = nil // a job's status only indicates whether it returned an error
	}
	outcome.Reported, outcome.Failed = false, outcome.Panicked
	if s.isFailure(outcome, outcome.Status >= http.StatusInternalServerError) {
		return resultFailure
	}
	return resultSuccess
}

type resultRecorder interface {
	RecordSuccess()
	RecordFailure()
}

func (r backendResult) recordTo(recorder resultRecorder) {
	switch r {
	case resultSuccess:
		recorder.RecordSuccess()
	case resultFailure:
		recorder.RecordFailure()
	}
}
