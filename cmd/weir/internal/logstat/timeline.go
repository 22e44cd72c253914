package logstat

import "time"

const maxPoints = 96

// Each step is a multiple of the previous one, so that points merge exactly.
var stepsSeconds = []int64{1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86400, 7 * 86400, 28 * 86400, 364 * 86400, 728 * 86400}

// A Point holds the totals of the step that starts at Time.
type Point struct {
	Time     time.Time `json:"time"`
	Requests int64     `json:"requests"`
	Refused  int64     `json:"refused"`
	Bans     int64     `json:"bans"`
}

// A Timeline has at most 96 points, and increases StepSeconds as it grows. The zero value is empty.
type Timeline struct {
	StepSeconds int64   `json:"step_seconds"`
	Points      []Point `json:"points"`
	stepIndex   int
}

// GetPoint returns the point that contains unixSeconds, which must not decrease between
// calls. The pointer is valid until the next call.
func (t *Timeline) GetPoint(unixSeconds int64) *Point {
	for len(t.Points) > 0 && unixSeconds >= t.Points[0].Time.Unix()+maxPoints*t.StepSeconds {
		merged := Timeline{stepIndex: t.stepIndex + 1}
		for _, p := range t.Points {
			sum := merged.GetPoint(p.Time.Unix())
			sum.Requests, sum.Refused, sum.Bans = sum.Requests+p.Requests, sum.Refused+p.Refused, sum.Bans+p.Bans
		}
		*t = merged
	}
	if len(t.Points) == 0 {
		t.StepSeconds = stepsSeconds[t.stepIndex]
		t.Points = append(t.Points, Point{Time: time.Unix(unixSeconds-unixSeconds%t.StepSeconds, 0).UTC()})
	}
	startSeconds := t.Points[0].Time.Unix()
	for count := int64(len(t.Points)); startSeconds+count*t.StepSeconds <= unixSeconds; count++ {
		t.Points = append(t.Points, Point{Time: time.Unix(startSeconds+count*t.StepSeconds, 0).UTC()})
	}
	return &t.Points[len(t.Points)-1]
}
