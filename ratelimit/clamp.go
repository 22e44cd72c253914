package ratelimit

import (
	"sync"
	"time"
)

const (
	// A sampleWindow lasts at least minWindowDuration. It then ends once it has
	// minCompletedCount completions, or minExcessTimeouts more timeouts than completions.
	minWindowDuration = time.Second
	minCompletedCount = 50
	minExcessTimeouts = 5

	overloadLatencyFactor = 1.5 // multiple of the baseline latency
	overloadCooldown      = 5 * time.Second
	minTimeoutLatency     = 100 * time.Millisecond // any client can disconnect sooner
)

// A limitClamp counts the requests in flight, and corrects the adaptive limiter in two cases.
//
// With hundreds in flight and widely varying latency, the limiter follows noise and would
// shed most of a healthy load. So minLimit is twice the concurrency at baseline latency,
// which by Little's law is throughput * baselineLatency. In an overload minLimit lets
// latency double, and is then set to zero for overloadCooldown.
//
// When most requests time out or are canceled, latency stops rising and the limiter
// detects no overload. So a window with more timeouts than completions halves maxLimit.
type limitClamp struct {
	configuredMin, configuredMax int

	mu                 sync.Mutex
	inFlight           int
	minLimit, maxLimit int
	baselineLatency    float64 // in seconds, or 0 until it is known
	overloadedAt       time.Time
	warmedUp           bool // the first window has ended
	sampleWindow
}

type sampleWindow struct {
	start                        time.Time
	completedCount, timeoutCount int
	totalLatency                 time.Duration // of the completed requests
	peakInFlight                 int
	hasRefusals                  bool
}

// acquireSlot reports whether a request may start. hasPermit is the limiter's decision.
func (c *limitClamp) acquireSlot(hasPermit bool, now time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.start.IsZero() {
		c.start = now
	}
	if c.inFlight >= c.maxLimit || !hasPermit && c.inFlight >= c.minLimit {
		c.hasRefusals = true
		return false
	}
	c.inFlight++
	c.peakInFlight = max(c.peakInFlight, c.inFlight)
	return true
}

func (c *limitClamp) releaseSlot(completed bool, latency time.Duration, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight--
	if completed {
		c.completedCount++
		c.totalLatency += latency
	} else if latency >= minTimeoutLatency && latency.Seconds() > c.baselineLatency {
		c.timeoutCount++
	}
	hasEnoughSamples := c.completedCount >= minCompletedCount || c.timeoutCount >= c.completedCount+minExcessTimeouts
	if now.Sub(c.start) < minWindowDuration || !hasEnoughSamples {
		return
	}
	if c.timeoutCount > c.completedCount {
		c.maxLimit, c.overloadedAt = max(min(c.maxLimit, c.peakInFlight)/2, c.configuredMin), now
	} else {
		c.maxLimit = min(c.maxLimit+c.maxLimit/8+1, c.configuredMax)
		c.updateBaseline(now)
	}
	if now.Sub(c.overloadedAt) < overloadCooldown {
		c.minLimit = 0
	}
	c.sampleWindow, c.warmedUp = sampleWindow{start: now, peakInFlight: c.inFlight}, true
}

// updateBaseline updates baselineLatency and minLimit. The baseline falls quickly and
// rises slowly, so that the latency of an overload does not become the baseline.
func (c *limitClamp) updateBaseline(now time.Time) {
	meanLatency := c.totalLatency.Seconds() / float64(c.completedCount)
	switch {
	case !c.warmedUp: // the first window is biased, because its slow requests have not ended
	case c.baselineLatency == 0:
		c.baselineLatency = meanLatency
	case meanLatency < c.baselineLatency:
		c.baselineLatency += (meanLatency - c.baselineLatency) / 2
	default:
		if c.hasRefusals && meanLatency > overloadLatencyFactor*c.baselineLatency {
			c.overloadedAt = now
		}
		c.baselineLatency += (min(meanLatency, 2*c.baselineLatency) - c.baselineLatency) / 16
	}
	throughput := float64(c.completedCount) / now.Sub(c.start).Seconds()
	c.minLimit = max(int(2*throughput*c.baselineLatency), c.minLimit*7/8) // decays slowly during a drop in traffic
}
