package report

import (
	"fmt"
	"time"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logstat"
	"github.com/weir/weir/internal/duration"
)

// NewLogReport returns a report with a log's time range, request count and skipped lines.
func NewLogReport(title string, s accesslog.Summary, warnings []string, clientsEstimated bool) Report {
	r := Report{Title: title, Subtitle: s.From.Format(time.DateTime) + " to " + s.To.Format(time.DateTime) + " UTC",
		Totals: []Total{{Name: "Requests", Value: s.Requests}}}
	if s.SkippedLines > 0 {
		r.Warnings = append(r.Warnings, FormatCount(s.SkippedLines, "line")+" could not be parsed.")
	}
	if s.LateLines > 0 {
		r.Warnings = append(r.Warnings, "Dropped "+FormatCount(s.LateLines, "line")+" too far out of order. "+
			"If you concatenated logs, pass them as separate files instead, in any order.")
	}
	if clientsEstimated {
		r.Warnings = append(r.Warnings, "Above "+FormatNumber(logstat.MaxExactClients)+" clients, client statistics are estimates.")
	}
	r.Warnings = append(r.Warnings, warnings...)
	skipped := NewTable("First skipped lines", "Position", "Reason", "Text")
	for _, line := range s.SkippedExamples {
		skipped.AddRow(fmt.Sprintf("%s:%d", line.File, line.Line), line.Reason, line.Text)
	}
	r.Tables = append(r.Tables, skipped)
	return r
}

// NewTimelineChart returns a chart with one bar for each point of t.
func NewTimelineChart(metric, highlightLabel string, t logstat.Timeline, getBar func(logstat.Point) (value, highlighted int64)) Chart {
	step, layout := time.Duration(t.StepSeconds)*time.Second, "2006-01-02 15:04"
	if step < time.Minute {
		layout = time.DateTime
	}
	c := Chart{Title: metric + " per " + duration.Format(step), HighlightLabel: highlightLabel}
	for _, p := range t.Points {
		value, highlighted := getBar(p)
		c.Bars = append(c.Bars, Bar{p.Time.Format(layout), value, highlighted})
	}
	return c
}
