package ratelimit

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/middleware"
)

// The limiter updates its limit once it has both updateInterval and updateSamples. An
// update changes the limit by only one or two, so all its windows are short: with
// failsafe-go's defaults, a decrease from 100 takes over a minute.
const (
	updateInterval     = 50 * time.Millisecond
	updateSamples      = 5
	baselineUpdates    = 30
	correlationUpdates = 20
	maxLimitFactor     = 5 // multiple of the requests in flight

	// The throttler acts on the failure rate over failureWindow, given minFailureSamples.
	failureRateThreshold = 0.1
	minFailureSamples    = 50
	failureWindow        = 10 * time.Second
)

// Adaptive sheds load with a 503 when the handler slows down or fails, and admits more
// as it recovers. It adjusts a concurrency limit by latency, and refuses a fraction of
// requests when more than 10% fail. Its state is per instance, and it adds no strikes.
//
// Use it on routes that share a backend. Add a per-client limit, because a client that
// causes most of the failures gets other clients refused. Exclude streams and WebSockets
// with [middleware.Skip], or their duration is measured as latency.
type Adaptive struct {
	Name string
	// Initial is the starting limit. Without overload, the limit recovers to at least this. The default is 100.
	Initial int
	// Min and Max bound the limit. The defaults are 4 and 10,000.
	Min, Max int
	// FailureStatuses are the statuses that indicate a backend failure. The default is
	// 500 and above. A panic and a job's error are always failures.
	FailureStatuses []int
}

// Compile implements [middleware.Guard].
func (g Adaptive) Compile(middleware.Setup) (middleware.Rule, error) {
	g.Max = cmp.Or(g.Max, max(10_000, g.Initial, g.Min))
	g.Min = cmp.Or(g.Min, max(1, min(4, cmp.Or(g.Initial, g.Max), g.Max)))
	g.Initial = cmp.Or(g.Initial, min(max(100, g.Min), g.Max))
	failures, err := newFailureStatuses(g.FailureStatuses)
	err = cmp.Or(err, validate.Range("Max", g.Max, 1, math.MaxInt32), validate.Range("Min", g.Min, 1, int64(g.Max)),
		validate.Range("Initial", g.Initial, int64(g.Min), int64(g.Max)))
	if err != nil {
		return middleware.Rule{Name: g.Name}, err
	}
	shedder := &loadShedder{
		failures: failures,
		clamp:    limitClamp{configuredMin: g.Min, configuredMax: g.Max, maxLimit: g.Max},
		limiter: adaptivelimiter.NewBuilder[struct{}]().
			WithLimits(uint(g.Min), uint(g.Max), uint(g.Initial)).
			WithRecentWindow(updateInterval, updateInterval, updateSamples).WithRecentQuantile(0.5).
			WithBaselineWindow(baselineUpdates).WithCorrelationWindow(correlationUpdates).
			WithMaxLimitFunc(func(inFlight int) float64 { return float64(max(maxLimitFactor*inFlight, g.Initial)) }).
			Build(),
		throttler: adaptivethrottler.NewBuilder[struct{}]().
			WithFailureRateThreshold(failureRateThreshold, minFailureSamples, failureWindow).
			Build(),
	}
	hook := shedder.admitRequest
	return middleware.Rule{Name: g.Name, Check: func(r *middleware.Request) { r.BeforeHandler(hook) }}, nil
}

// A loadShedder is the state of one [Adaptive] guard.
type loadShedder struct {
	failures  failureStatuses
	clamp     limitClamp
	limiter   adaptivelimiter.AdaptiveLimiter[struct{}]     // reacts to latency
	throttler adaptivethrottler.AdaptiveThrottler[struct{}] // reacts to failures
}

var overloadedRefusal = middleware.Refusal{Status: http.StatusServiceUnavailable, Code: "overloaded",
	Detail: "the server is overloaded", RetryAfter: time.Second}

func (s *loadShedder) admitRequest(r *middleware.Request) {
	if !s.throttler.TryAcquirePermit() {
		r.Refuse(overloadedRefusal)
		return
	}
	permit, hasPermit := s.limiter.TryAcquirePermit()
	start, isJob := time.Now(), r.IsJob()
	if !s.clamp.acquireSlot(hasPermit, start) {
		releasePermit(permit, resultUnknown)
		r.Refuse(overloadedRefusal)
		return
	}
	r.Defer(func(outcome middleware.Outcome) {
		result, now := s.failures.classifyOutcome(outcome, isJob), time.Now()
		result.recordTo(s.throttler)
		s.clamp.releaseSlot(result == resultSuccess, now.Sub(start), now)
		releasePermit(permit, result)
	})
}

// releasePermit releases permit, which may be nil. It records latency only for a success,
// because the short duration of an aborted request would look like spare capacity.
func releasePermit(permit adaptivelimiter.Permit, result backendResult) {
	if permit != nil && result == resultSuccess {
		permit.Record()
	} else if permit != nil {
		permit.Drop()
	}
}
