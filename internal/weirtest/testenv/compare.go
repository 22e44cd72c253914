package testenv

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

// batchSize is the number of calls in one timed batch, which takes a few milliseconds.
const batchSize = 10_000

// CompareSpeed times two functions on all processors, and reports their medians and
// the median ratio. Their batches alternate, so that noise affects both equally.
// newBase and newOther return the function that one processor calls repeatedly.
func CompareSpeed(b *testing.B, newBase, newOther func(processor int) func()) {
	var baseFuncs, otherFuncs []func()
	for processor := range runtime.GOMAXPROCS(0) {
		baseFuncs, otherFuncs = append(baseFuncs, newBase(processor)), append(otherFuncs, newOther(processor))
	}
	var baseTimes, otherTimes, ratios []float64
	for b.Loop() {
		base, other := timeBatch(baseFuncs), timeBatch(otherFuncs)
		baseTimes, otherTimes, ratios = append(baseTimes, base), append(otherTimes, other), append(ratios, other/base)
	}
	b.ReportMetric(0, "ns/op")
	for unit, values := range map[string][]float64{"base-ns": baseTimes, "other-ns": otherTimes, "ratio": ratios} {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
}

func timeBatch(funcs []func()) (nsPerCall float64) {
	var wg sync.WaitGroup
	start := time.Now()
	for _, f := range funcs {
		wg.Go(func() {
			for range batchSize {
				f()
			}
		})
	}
	wg.Wait()
	return float64(time.Since(start)) / batchSize
}
