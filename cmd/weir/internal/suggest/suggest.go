// Package suggest infers a site's routes and their typical request rates from an
// access log, and generates a policy for them.
package suggest

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logstat"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

// Config configures [Run].
type Config struct {
	// Per is the window length of the measured rates and of the suggested limits.
	Per time.Duration
	// TrustedProxies are the ranges whose logged X-Forwarded-For identifies the client.
	TrustedProxies []string
	// TopClientCount is the maximum length of Result.BusiestClients.
	TopClientCount int
}

// Run makes two passes. The first infers the routes from log and copies its requests
// to a temporary file. The second reads that file and measures the rates.
func Run(log *accesslog.Log, c Config) (*Result, error) {
	engine, err := middleware.New(middleware.Config{TrustedProxies: c.TrustedProxies, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	defer engine.Close()
	spool, err := newRequestSpool()
	if err != nil {
		return nil, err
	}
	defer spool.close()

	result := &Result{PerSeconds: c.Per.Seconds(), config: c, Warnings: []string{}}
	patterns, err := result.inferRoutes(log, engine, spool)
	if err != nil {
		return nil, err
	}
	for _, pattern := range patterns {
		result.Routes = append(result.Routes, &RouteRates{Route: pattern, Limit: 1})
	}
	if err := result.measureRates(engine, spool); err != nil {
		return nil, err
	}
	result.Routes = slices.DeleteFunc(result.Routes, func(r *RouteRates) bool { return r.Requests == 0 && r.Route != "/" })
	slices.SortStableFunc(result.Routes, func(a, b *RouteRates) int { return cmp.Compare(b.Requests, a.Requests) })
	computeLimits(result.Routes)
	result.Policy = result.formatPolicy()
	return result, nil
}

func (r *Result) inferRoutes(log *accesslog.Log, engine *middleware.Engine, spool *requestSpool) (patterns []string, err error) {
	var trie routeTrie
	var clients logstat.ClientSample
	var proxyDetector logstat.ProxyDetector
	request := accesslog.NewRequest()
	r.Summary, err = log.ForEach(func(e *accesslog.Entry) error {
		e.FillRequest(request)
		client, err := engine.Client(request)
		if err != nil {
			client = e.PeerAddr // a trusted proxy that forwarded no valid address
		}
		trie.addRequest(e.Method, request.URL.Path, e.Status)
		clients.RecordValue(logstat.HashClient(client), 0)
		proxyDetector.RecordClient(client)
		r.Timeline.GetPoint(e.UnixMicros/1e6).Requests++
		path, _, _ := strings.Cut(e.Target, "?")
		return spool.addRequest(spooledRequest{e.UnixMicros, client, e.Method, path})
	})
	r.Clients, r.ClientsEstimated = clients.ClientCount(), clients.Weight() > 1
	r.Warnings = proxyDetector.AppendWarning(r.Warnings, "set --trusted-proxies")
	return trie.selectPatterns(), err
}

// measureRates matches the requests with a draft of the policy, so that each counts
// under the same routes as it would with the final policy.
func (r *Result) measureRates(engine *middleware.Engine, spool *requestSpool) error {
	draft, err := policy.Parse(engine, []byte(r.formatPolicy()), policy.Config{})
	if err != nil {
		return fmt.Errorf("the suggested policy is not valid: %w", err)
	}
	routesByPattern := map[string]*RouteRates{}
	for _, route := range r.Routes {
		routesByPattern[route.Route] = route
	}
	window := slidingWindow{lengthMicros: r.config.Per.Microseconds(), counts: map[routeClient]int32{},
		busiestClients: []ClientRate{}, topClientCount: r.config.TopClientCount}
	request := accesslog.NewRequest()
	err = spool.forEach(func(spooled *spooledRequest) {
		(&accesslog.Entry{Method: spooled.Method, Target: spooled.Path}).FillRequest(request)
		matches, _ := draft.Match(request) // an ambiguous path is refused, so it counts under no route
		for _, match := range matches {
			window.addRequest(spooled.UnixMicros, routesByPattern[match.Pattern], spooled.Client)
		}
	})
	r.BusiestClients = window.busiestClients
	return err
}
