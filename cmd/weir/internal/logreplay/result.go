package logreplay

import (
	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logstat"
	"github.com/weir/weir/cmd/weir/internal/report"
)

// A Result describes what a policy would have refused and banned.
type Result struct {
	accesslog.Summary
	Refused        int64 `json:"refused"`
	Bans           int64 `json:"bans"`
	Clients        int64 `json:"clients"`
	RefusedClients int64 `json:"refused_clients"`
	BannedClients  int64 `json:"banned_clients"`
	// ClientsEstimated is true if there were more than [logstat.MaxExactClients] clients.
	// Larger client counts are then estimates, and the statistics in TopClients may start
	// at a client's first refusal. All other numbers are exact.
	ClientsEstimated bool `json:"clients_estimated"`
	// Evicted counts the live counters that were evicted because of Config.MaxKeys.
	Evicted  uint64   `json:"evicted"`
	Warnings []string `json:"warnings"`

	Rules        []*RuleStats      `json:"rules"`
	NotEvaluated []UnsupportedRule `json:"not_evaluated"`
	Routes       []*RouteStats     `json:"routes"`
	TopClients   []*ClientStats    `json:"top_clients"`
	Timeline     logstat.Timeline  `json:"timeline"`
}

// RuleStats describes one guard. A request that several guards refuse counts only
// for the one that the response would have reported.
type RuleStats struct {
	Chain          string `json:"chain"`
	Name           string `json:"rule"`
	Refused        int64  `json:"refused"`
	RefusedClients int64  `json:"refused_clients"`
	Bans           int64  `json:"bans"`
	// Caveat describes how the replay may differ from production.
	Caveat string `json:"caveat,omitempty"`

	unsupportedReason string
	refusedSample     logstat.ClientSample
}

// An UnsupportedRule is a guard that cannot be evaluated on the log.
type UnsupportedRule struct {
	Chain  string `json:"chain"`
	Name   string `json:"rule"`
	Reason string `json:"reason"`
}

// RouteStats describes the requests that matched one route of the policy.
type RouteStats struct {
	Route          string `json:"route"`
	Requests       int64  `json:"requests"`
	Refused        int64  `json:"refused"`
	RefusedClients int64  `json:"refused_clients"`

	refusedSample logstat.ClientSample
}

// ClientStats describes the requests of one IPv4 address or IPv6 network.
type ClientStats struct {
	Client   string `json:"client"`
	Requests int64  `json:"requests"`
	Refused  int64  `json:"refused"`
	Bans     int64  `json:"bans"`
	// LastRule is the guard that refused the client most recently.
	LastRule string `json:"last_rule"`
}

// BuildReport arranges the result in charts and tables.
func (r *Result) BuildReport() report.Report {
	doc := report.NewLogReport("What the policy would have done", r.Summary, r.Warnings, r.ClientsEstimated)
	refusedDetail := report.FormatPercent(r.Refused, r.Requests) + ", from " + report.FormatCount(r.RefusedClients, "client")
	doc.Totals = append(doc.Totals,
		report.Total{Name: "Clients", Value: r.Clients},
		report.Total{Name: "Refused", Value: r.Refused, Detail: refusedDetail},
		report.Total{Name: "Bans", Value: r.Bans, Detail: "on " + report.FormatCount(r.BannedClients, "client")})
	doc.Charts = append(doc.Charts,
		report.NewTimelineChart("Requests", "refused", r.Timeline, func(p logstat.Point) (int64, int64) { return p.Requests, p.Refused }),
		report.NewTimelineChart("Refusals", "", r.Timeline, func(p logstat.Point) (int64, int64) { return p.Refused, p.Refused }),
		report.NewTimelineChart("Bans", "", r.Timeline, func(p logstat.Point) (int64, int64) { return p.Bans, p.Bans }))

	formatNumber := report.FormatNumber
	rules := report.NewTable("By rule", "Chain", "Rule", "Refused#", "Clients#", "Bans#")
	caveats := report.NewTable("Evaluated with a caveat", "Chain", "Rule", "Caveat")
	for _, rule := range r.Rules {
		rules.AddRow(rule.Chain, rule.Name, formatNumber(rule.Refused), formatNumber(rule.RefusedClients), formatNumber(rule.Bans))
		if rule.Caveat != "" {
			caveats.AddRow(rule.Chain, rule.Name, rule.Caveat)
		}
	}
	unsupported := report.NewTable("Not evaluated", "Chain", "Rule", "Reason")
	for _, rule := range r.NotEvaluated {
		unsupported.AddRow(rule.Chain, rule.Name, rule.Reason)
	}
	routes := report.NewTable("By route", "Route", "Requests#", "Refused#", "Share#", "Clients#")
	for _, route := range r.Routes {
		routes.AddRow(route.Route, formatNumber(route.Requests), formatNumber(route.Refused),
			report.FormatPercent(route.Refused, route.Requests), formatNumber(route.RefusedClients))
	}
	clients := report.NewTable("Most refused clients", "Client", "Requests#", "Refused#", "Bans#", "Last rule")
	for _, c := range r.TopClients {
		clients.AddRow(c.Client, formatNumber(c.Requests), formatNumber(c.Refused), formatNumber(c.Bans), c.LastRule)
	}
	doc.Tables = append([]*report.Table{rules, unsupported, caveats, routes, clients}, doc.Tables...)
	return doc
}
