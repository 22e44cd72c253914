package admin

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/stats"
	"github.com/weir/weir/middleware"
)

const (
	bucketSeconds    = 5
	bucketsPerMinute = 60 / bucketSeconds
	bucketCount      = 60 * bucketsPerMinute
	// A decision that is more than maxLateBuckets in the past means that the clock was set back.
	maxLateBuckets = bucketsPerMinute
	// maxPoints is the maximum length of a series in a response.
	maxPoints = 120
)

// A history holds the last hour of decisions in time buckets. Requests only add to
// running totals. The first request of a bucket flushes their increase to the previous one.
type history struct {
	decisions                 stats.Recorder
	storeCalls, latencyMicros atomic.Uint64 // of a remote store
	topClients                *topClients
	currentBucket             atomic.Int64 // counted from the Unix epoch

	mu                    sync.Mutex
	head                  int // the index of currentBucket in each ring buffer
	decisionRings         map[*stats.Series]*ringBuffer
	callRing, latencyRing ringBuffer
}

// A ringBuffer holds the increase of one running total in each bucket.
type ringBuffer struct {
	flushedTotal uint64
	buckets      [bucketCount]uint64
}

func newHistory(now time.Time) *history {
	h := &history{topClients: newTopClients(now), decisionRings: map[*stats.Series]*ringBuffer{}}
	h.currentBucket.Store(toBucket(now))
	return h
}

func toBucket(t time.Time) int64 { return t.Unix() / bucketSeconds }

func (h *history) recordDecision(ev *middleware.Event) {
	if now := ev.Time(); h.needsAdvance(toBucket(now)) {
		h.mu.Lock()
		h.advanceTo(now)
		h.mu.Unlock()
	}
	h.decisions.Record(ev)
	if ev.StoreLatency > 0 {
		h.storeCalls.Add(1)
		h.latencyMicros.Add(uint64(ev.StoreLatency.Microseconds()))
	}
	// Only 4xx refusals count: the client does not cause a store outage or load shedding.
	if r := ev.Refusal; r != nil && r.Status >= http.StatusBadRequest && r.Status < http.StatusInternalServerError {
		h.topClients.recordRefusal(ev)
	}
}

func (h *history) needsAdvance(bucket int64) bool {
	ahead := bucket - h.currentBucket.Load()
	return ahead > 0 || ahead < -maxLateBuckets
}

// advanceTo makes the bucket of now the current one. The caller must hold h.mu.
func (h *history) advanceTo(now time.Time) {
	bucket := toBucket(now)
	if !h.needsAdvance(bucket) {
		return
	}
	// Swap before flushing, so that concurrent requests do not wait for h.mu.
	elapsedBuckets := bucket - h.currentBucket.Swap(bucket)
	h.flushTotals()
	for range min(elapsedBuckets, bucketCount) {
		h.head = (h.head + 1) % bucketCount
		h.callRing.buckets[h.head], h.latencyRing.buckets[h.head] = 0, 0
		for _, ring := range h.decisionRings {
			ring.buckets[h.head] = 0
		}
	}
	h.topClients.startBucket(now)
}

// flushTotals adds the increase of each running total to the bucket at h.head.
func (h *history) flushTotals() {
	for _, s := range h.decisions.ListSeries() {
		if h.decisionRings[s] == nil {
			h.decisionRings[s] = new(ringBuffer)
		}
		h.decisionRings[s].flushTotal(h.head, s.Load())
	}
	h.callRing.flushTotal(h.head, h.storeCalls.Load())
	h.latencyRing.flushTotal(h.head, h.latencyMicros.Load())
}

func (r *ringBuffer) flushTotal(head int, total uint64) {
	r.buckets[head] += total - r.flushedTotal
	r.flushedTotal = total
}

// sumBuckets returns the sum of the buckets that are from minAge to maxAge positions before head.
func (r *ringBuffer) sumBuckets(head, minAge, maxAge int) (sum uint64) {
	for age := max(minAge, 0); age <= min(maxAge, bucketCount-1); age++ {
		sum += r.buckets[(head-age+bucketCount)%bucketCount]
	}
	return sum
}

type traffic struct {
	// Start is the start of the first point. The last point is incomplete.
	Start       time.Time       `json:"start"`
	StepSeconds int             `json:"step_seconds"`
	Points      int             `json:"points"`
	Series      []trafficSeries `json:"series"`
}

type trafficSeries struct {
	seriesLabels
	Counts []uint64 `json:"counts"`
}

type seriesLabels struct {
	Chain   string        `json:"chain"`
	Rule    string        `json:"rule"`
	Outcome stats.Outcome `json:"outcome"`
}

// readTraffic returns the traffic of the given number of minutes before now, and the
// mean store latency of the last minute.
func (h *history) readTraffic(now time.Time, minutes int) (traffic, time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.advanceTo(now)
	h.flushTotals()

	// Points are aligned to multiples of their length, so that a chart does not flicker as it scrolls.
	buckets, currentBucket := minutes*bucketsPerMinute, h.currentBucket.Load()
	bucketsPerPoint := (buckets + maxPoints - 1) / maxPoints
	points := buckets / bucketsPerPoint
	startAge := int(currentBucket%int64(bucketsPerPoint)) + (points-1)*bucketsPerPoint

	byLabels := map[seriesLabels]trafficSeries{}
	for s, ring := range h.decisionRings {
		if ring.sumBuckets(h.head, 0, startAge) == 0 {
			continue
		}
		labels := seriesLabels{s.Chain, s.Rule, s.Outcome}
		if _, ok := byLabels[labels]; !ok {
			byLabels[labels] = trafficSeries{labels, make([]uint64, points)}
		}
		for i := range points {
			maxAge := startAge - i*bucketsPerPoint
			byLabels[labels].Counts[i] += ring.sumBuckets(h.head, maxAge-bucketsPerPoint+1, maxAge)
		}
	}
	series := slices.AppendSeq([]trafficSeries{}, maps.Values(byLabels))
	slices.SortFunc(series, func(a, b trafficSeries) int {
		return cmp.Or(cmp.Compare(a.Chain, b.Chain), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Rule, b.Rule))
	})

	meanMicros := h.latencyRing.sumBuckets(h.head, 0, bucketsPerMinute) / max(h.callRing.sumBuckets(h.head, 0, bucketsPerMinute), 1)
	start := time.Unix((currentBucket-int64(startAge))*bucketSeconds, 0).UTC()
	return traffic{start, bucketsPerPoint * bucketSeconds, points, series}, time.Duration(meanMicros) * time.Microsecond
}
