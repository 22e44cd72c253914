package ratelimit

import (
	"cmp"
	"net/http"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const maxBreakerFailures = 100_000

// Breaker is a circuit breaker: it refuses with a 503 while the backend is down. After
// Cooldown it admits one probe request, whose success closes it and whose failure opens
// it again. Its state is per instance, and it adds no strikes.
//
// A request that another guard refuses, or whose client disconnects, is neither a
// success nor a failure, so the handler needs its own timeout.
type Breaker struct {
	Name string
	// Failures is the number of consecutive failures that opens the breaker. The default is 10.
	Failures int
	// Cooldown is how long the breaker stays open. The default is 30 seconds.
	Cooldown time.Duration
	// FailureStatuses are as in [Adaptive].
	FailureStatuses []int
}

// Compile implements [middleware.Guard].
func (g Breaker) Compile(middleware.Setup) (middleware.Rule, error) {
	g.Failures, g.Cooldown = cmp.Or(g.Failures, 10), cmp.Or(g.Cooldown, 30*time.Second)
	failures, err := newFailureStatuses(g.FailureStatuses)
	err = cmp.Or(err, validate.Range("Failures", g.Failures, 1, maxBreakerFailures),
		validate.Duration("Cooldown", g.Cooldown, time.Millisecond, store.MaxDuration))
	if err != nil {
		return middleware.Rule{Name: g.Name}, err
	}
	b := &breakerState{
		failures: failures, cooldown: g.Cooldown,
		circuit: circuitbreaker.NewBuilder[struct{}]().
			WithFailureThreshold(uint(g.Failures)).WithSuccessThreshold(1).WithDelay(g.Cooldown).Build(),
	}
	hook := b.admitRequest
	return middleware.Rule{Name: g.Name, Check: func(r *middleware.Request) {
		if retryDelay := b.circuit.RemainingDelay(); retryDelay > 0 {
			r.Refuse(newBreakerRefusal(retryDelay)) // refusing in Check avoids the store call
			return
		}
		r.BeforeHandler(hook)
	}}, nil
}

func newBreakerRefusal(retryDelay time.Duration) middleware.Refusal {
	return middleware.Refusal{Status: http.StatusServiceUnavailable, Code: "breaker_open",
		Detail: "the circuit breaker is open because the service is failing", RetryAfter: retryDelay}
}

// A breakerState tracks the half-open probe itself, because a permit of circuit cannot
// be released without recording a success or a failure.
type breakerState struct {
	failures failureStatuses
	cooldown time.Duration
	circuit  circuitbreaker.CircuitBreaker[struct{}]

	mu             sync.Mutex
	lastProbeID    uint64
	probeStartedAt time.Time // zero if no probe is running
}

func (b *breakerState) admitRequest(r *middleware.Request) {
	probeID, retryDelay := b.acquirePermit()
	if retryDelay > 0 {
		r.Refuse(newBreakerRefusal(retryDelay))
		return
	}
	isJob := r.IsJob()
	r.Defer(func(outcome middleware.Outcome) { b.recordResult(probeID, b.failures.classifyOutcome(outcome, isJob)) })
}

// acquirePermit returns a positive retryDelay to refuse the request, and a nonzero probeID for a probe.
func (b *breakerState) acquirePermit() (probeID uint64, retryDelay time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.circuit.IsClosed() {
		return 0, 0
	}
	if remaining := b.circuit.RemainingDelay(); remaining > 0 {
		return 0, remaining
	}
	// A probe is replaced after cooldown, so that one that hangs cannot keep the breaker open.
	if remaining := b.cooldown - time.Since(b.probeStartedAt); remaining > 0 {
		return 0, min(remaining, time.Second)
	}
	b.circuit.HalfOpen()
	b.lastProbeID++
	b.probeStartedAt = time.Now()
	return b.lastProbeID, 0
}

// recordResult records result if the circuit is closed or probeID is the latest probe.
func (b *breakerState) recordResult(probeID uint64, result backendResult) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if probeID != 0 && probeID == b.lastProbeID {
		b.probeStartedAt = time.Time{}
	} else if !b.circuit.IsClosed() {
		return
	}
	result.recordTo(b.circuit)
}
