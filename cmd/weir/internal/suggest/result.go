package suggest

import (
	"fmt"
	"math/bits"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logstat"
	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/internal/duration"
)

// A Result has a site's request rates and the policy that is derived from them.
type Result struct {
	accesslog.Summary
	Clients int64 `json:"clients"`
	// ClientsEstimated is true if there were more than [logstat.MaxExactClients] clients.
	// Client counts and percentiles may then come from a sample.
	ClientsEstimated bool             `json:"clients_estimated"`
	Warnings         []string         `json:"warnings"`
	PerSeconds       float64          `json:"per_seconds"`
	Routes           []*RouteRates    `json:"routes"`
	BusiestClients   []ClientRate     `json:"busiest_clients"`
	Policy           string           `json:"policy"`
	Timeline         logstat.Timeline `json:"timeline"`

	config Config
}

// RouteRates has the percentiles of the clients' rates on one route. A client's rate
// is its maximum number of requests in any window of length Config.Per.
type RouteRates struct {
	Route    string `json:"route"`
	Requests int64  `json:"requests"`
	Clients  int64  `json:"clients"`
	P50      int64  `json:"p50"`
	P95      int64  `json:"p95"`
	P99      int64  `json:"p99"`
	Peak     int64  `json:"peak"`
	Limit    int64  `json:"limit"`
	// ClientsOverLimit counts the clients whose rate is above Limit.
	ClientsOverLimit int64 `json:"clients_touched"`

	clientRates logstat.ClientSample
}

// A ClientRate is one client's rate on one route.
type ClientRate struct {
	Client string `json:"client"`
	Route  string `json:"route"`
	Peak   int64  `json:"peak"`
}

// BuildReport arranges the result in charts and tables.
func (r *Result) BuildReport() report.Report {
	doc := report.NewLogReport("Rates and suggested limits", r.Summary, r.Warnings, r.ClientsEstimated)
	doc.Totals = append(doc.Totals, report.Total{Name: "Clients", Value: r.Clients},
		report.Total{Name: "Routes", Value: int64(len(r.Routes))})
	doc.Charts = append(doc.Charts,
		report.NewTimelineChart("Requests", "", r.Timeline, func(p logstat.Point) (int64, int64) { return p.Requests, 0 }))
	doc.Policy = r.Policy

	routes := report.NewTable("Maximum requests of each client in "+duration.Format(r.config.Per)+", by route",
		"Route", "Requests#", "Clients#", "p50#", "p95#", "p99#", "Peak#", "Limit#", "Over limit#")
	for _, route := range r.Routes {
		row := []string{route.Route}
		for _, n := range []int64{route.Requests, route.Clients, route.P50, route.P95, route.P99, route.Peak, route.Limit,
			route.ClientsOverLimit} {
			row = append(row, report.FormatNumber(n))
		}
		routes.AddRow(row...)
		doc.Charts = append(doc.Charts, route.buildHistogram())
	}
	clients := report.NewTable("Busiest clients", "Client", "Route", "Peak#")
	for _, c := range r.BusiestClients {
		clients.AddRow(c.Client, c.Route, report.FormatNumber(c.Peak))
	}
	doc.Tables = append([]*report.Table{routes, clients}, doc.Tables...)
	return doc
}

// buildHistogram counts the clients by rate, in power-of-two buckets.
func (r *RouteRates) buildHistogram() report.Chart {
	getBucketIndex := func(rate int64) int { return bits.Len64(uint64(rate)) - 1 }
	bars := make([]report.Bar, getBucketIndex(max(r.Peak, r.Limit))+1)
	for i := range bars {
		bars[i].Label = fmt.Sprintf("rate %d to %d", 1<<i, 2<<i-1)
	}
	bars[0].Label = "rate 1"
	for _, rate := range r.clientRates.Values() {
		bar := &bars[getBucketIndex(int64(rate))]
		if bar.Value += r.clientRates.Weight(); int64(rate) > r.Limit {
			bar.Highlighted += r.clientRates.Weight()
		}
	}
	return report.Chart{Title: "Clients of " + r.Route, HighlightLabel: "above " + report.FormatNumber(r.Limit), Bars: bars, HTMLOnly: true}
}
