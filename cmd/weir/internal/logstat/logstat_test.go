package logstat_test

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/weir/weir/cmd/weir/internal/logstat"
)

func TestClientSampleIsExactThenApproximateAndBounded(t *testing.T) {
	var s logstat.ClientSample
	for n := 1; n <= 500_000; n++ {
		s.RecordValue(logstat.HashClient(strconv.Itoa(n)), 1)
		s.RecordValue(logstat.HashClient(strconv.Itoa(n)), 2)
		if n <= logstat.MaxExactClients && s.ClientCount() != int64(n) {
			t.Fatalf("%d clients counted as %d", n, s.ClientCount())
		}
	}
	if got := s.ClientCount(); math.Abs(float64(got)/500_000-1) > 0.015 || len(s.Values()) > logstat.MaxExactClients || s.Values()[0] != 2 {
		t.Errorf("%d clients, of which %d are sampled", got, len(s.Values()))
	}
}

func TestTimelineCountsEachRequestInItsStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, maxGap := range []int64{2, 100, 10_000, 6_000_000} {
		var timeline logstat.Timeline
		times := []int64{700_000_123}
		for range 500 {
			times = append(times, times[len(times)-1]+random.Int64N(maxGap))
		}
		for _, unixSeconds := range times {
			timeline.GetPoint(unixSeconds).Requests++
		}
		for _, unixSeconds := range times {
			timeline.Points[(unixSeconds-timeline.Points[0].Time.Unix())/timeline.StepSeconds].Requests--
		}
		for _, p := range timeline.Points {
			if p.Requests != 0 || len(timeline.Points) > 96 {
				t.Fatalf("maxGap %d: wrong request count in %+v, among %d points", maxGap, p, len(timeline.Points))
			}
		}
	}
}
