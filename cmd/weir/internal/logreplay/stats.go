package logreplay

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logstat"
	"github.com/weir/weir/middleware"
)

// maxClients bounds statsCollector.clients. At the bound, the half with the fewest refusals is deleted.
const maxClients = logstat.MaxExactClients

type guardID struct {
	chain *middleware.Chain
	name  string
}

// A statsCollector aggregates outcomes by rule, route, client and time.
type statsCollector struct {
	rules        []*RuleStats
	rulesByGuard map[guardID]*RuleStats
	routes       map[string]*RouteStats
	clients      map[uint64]*ClientStats // by logstat.HashClient

	allClients, refusedClients, bannedClients logstat.ClientSample
	timeline                                  logstat.Timeline
	proxyDetector                             logstat.ProxyDetector
	clientsPruned                             bool
}

func (c *statsCollector) recordOutcome(e *accesslog.Entry, o *requestOutcome) {
	clientHash := logstat.HashClient(o.client)
	point, route := c.timeline.GetPoint(e.UnixMicros/1e6), c.getRouteStats(cmp.Or(o.route, "(unguarded)"))
	client := c.getClientStats(clientHash, o)
	c.proxyDetector.RecordClient(o.client)
	point.Requests++
	route.Requests++
	if client != nil {
		client.Requests++
	}
	if o.refusingRule == nil {
		return
	}
	point.Refused++
	route.Refused++
	o.refusingRule.Refused++
	client.Refused++
	client.LastRule = o.refusingRule.Name
	c.refusedClients.RecordValue(clientHash, 0)
	route.refusedSample.RecordValue(clientHash, 0)
	o.refusingRule.refusedSample.RecordValue(clientHash, 0)
	if o.banningRule != nil {
		point.Bans++
		o.banningRule.Bans++
		client.Bans++
		c.bannedClients.RecordValue(clientHash, 0)
	}
}

func (c *statsCollector) getRuleStats(chain, name string) *RuleStats {
	i := slices.IndexFunc(c.rules, func(r *RuleStats) bool { return r.Chain == chain && r.Name == name })
	if i < 0 {
		i, c.rules = len(c.rules), append(c.rules, &RuleStats{Chain: chain, Name: name})
	}
	return c.rules[i]
}

func (c *statsCollector) getRouteStats(pattern string) *RouteStats {
	route := c.routes[pattern]
	if route == nil {
		route = &RouteStats{Route: pattern}
		c.routes[pattern] = route
	}
	return route
}

// getClientStats finds the client, or counts it in c.allClients and adds it. After c.clients has
// been pruned, only a refused client is added, and the result for any other new client is nil.
func (c *statsCollector) getClientStats(clientHash uint64, o *requestOutcome) *ClientStats {
	client := c.clients[clientHash]
	if client != nil {
		return client
	}
	c.allClients.RecordValue(clientHash, 0)
	if len(c.clients) == maxClients {
		for _, pruned := range c.rankClients()[maxClients/2:] {
			delete(c.clients, logstat.HashClient(pruned.Client))
		}
		c.clientsPruned = true
	}
	if !c.clientsPruned || o.refusingRule != nil {
		client = &ClientStats{Client: o.client}
		c.clients[clientHash] = client
	}
	return client
}

func (c *statsCollector) rankClients() []*ClientStats {
	return slices.SortedFunc(maps.Values(c.clients), func(a, b *ClientStats) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.Requests, a.Requests), strings.Compare(a.Client, b.Client))
	})
}

func (c *statsCollector) buildResult(summary accesslog.Summary, topClientCount int) *Result {
	r := &Result{Summary: summary, Clients: c.allClients.ClientCount(), RefusedClients: c.refusedClients.ClientCount(),
		BannedClients: c.bannedClients.ClientCount(), ClientsEstimated: c.clientsPruned, Timeline: c.timeline,
		Rules: []*RuleStats{}, NotEvaluated: []UnsupportedRule{}, TopClients: []*ClientStats{}}
	for _, rule := range c.rules {
		if rule.unsupportedReason != "" {
			r.NotEvaluated = append(r.NotEvaluated, UnsupportedRule{rule.Chain, rule.Name, rule.unsupportedReason})
			continue
		}
		rule.RefusedClients = rule.refusedSample.ClientCount()
		r.Rules, r.Refused, r.Bans = append(r.Rules, rule), r.Refused+rule.Refused, r.Bans+rule.Bans
	}
	slices.SortStableFunc(r.Rules, func(a, b *RuleStats) int { return cmp.Compare(b.Refused, a.Refused) })
	r.Routes = slices.SortedFunc(maps.Values(c.routes), func(a, b *RouteStats) int {
		return cmp.Or(cmp.Compare(b.Refused, a.Refused), cmp.Compare(b.Requests, a.Requests), strings.Compare(a.Route, b.Route))
	})
	for _, route := range r.Routes {
		route.RefusedClients = route.refusedSample.ClientCount()
	}
	for _, client := range c.rankClients() {
		if client.Refused > 0 && len(r.TopClients) < topClientCount {
			r.TopClients = append(r.TopClients, client)
		}
	}
	return r
}
