// Package logreplay evaluates a policy on an access log. It uses the production
// engine, with the log's timestamps as the clock.
package logreplay

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// Config configures [Run].
type Config struct {
	// PolicyPath is the policy file. Its shadow mode is ignored, and its secrets need not be set.
	PolicyPath string
	// MaxKeys is the maximum number of live counters.
	MaxKeys int
	// TopClientCount is the maximum length of Result.TopClients.
	TopClientCount int
}

type replayer struct {
	statsCollector
	hasUserAgent bool
	engine       *middleware.Engine
	handler      http.Handler

	// The state of the current request.
	entry   *accesslog.Entry
	request *http.Request
	writer  discardWriter
	outcome requestOutcome
}

type requestOutcome struct {
	admitted      bool
	client, route string
	refusingRule  *RuleStats
	banningRule   *RuleStats // the rule that started a ban
	storeErr      error
}

// Run replays log.
func Run(log *accesslog.Log, c Config) (*Result, error) {
	r := &replayer{hasUserAgent: log.HasUserAgent(), entry: &accesslog.Entry{},
		request: accesslog.NewRequest(), writer: discardWriter{header: http.Header{}}}
	r.rulesByGuard, r.routes, r.clients = map[guardID]*RuleStats{}, map[string]*RouteStats{}, map[uint64]*ClientStats{}
	clock := func() time.Time { return time.UnixMicro(r.entry.UnixMicros) }
	memoryStore, err := memstore.New(memstore.Config{MaxKeys: c.MaxKeys, Clock: clock})
	if err != nil {
		return nil, err
	}
	r.engine, err = middleware.New(middleware.Config{Store: memoryStore, Clock: clock, Headers: middleware.NoHeaders,
		Logger: slog.New(slog.DiscardHandler), OnRefusal: func(http.ResponseWriter, *http.Request, middleware.Refusal) {}})
	if err != nil {
		return nil, err
	}
	defer r.engine.Close()
	p, err := r.loadPolicy(c.PolicyPath)
	if err != nil {
		return nil, err
	}
	summary, err := log.ForEach(r.replayEntry)
	if err != nil {
		return nil, err
	}
	result := r.buildResult(summary, c.TopClientCount)
	result.Evicted = memoryStore.Status().Evictions
	result.Warnings = r.buildWarnings(result.Evicted, p.Routes())
	return result, nil
}

func (r *replayer) loadPolicy(path string) (*policy.Policy, error) {
	p, err := policy.Load(r.engine, path, policy.Config{FakeSecrets: true, IgnoreShadow: true,
		WrapGuard: func(g middleware.Guard) middleware.Guard { return replayGuard{g, r} }})
	if err != nil {
		return nil, err
	}
	r.handler, err = p.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		r.outcome.admitted = true
		w.WriteHeader(max(int(r.entry.Status), http.StatusContinue))
	}))
	if err != nil {
		return nil, err
	}
	for _, chain := range r.engine.Chains() {
		for _, g := range chain.Guards() {
			r.rulesByGuard[guardID{chain, g.Name}] = r.getRuleStats(g.Chain, g.Name)
		}
	}
	r.engine.Observe(r.recordEvent)
	// X-Forwarded-For is the only client address header that a log records.
	requestConfig := p.Source()
	requestConfig.ClientIPHeader = ""
	return p, r.engine.SetSource(requestConfig)
}

func (r *replayer) replayEntry(e *accesslog.Entry) error {
	r.entry, r.outcome, r.writer.status = e, requestOutcome{}, 0
	e.FillRequest(r.request)
	clear(r.writer.header)
	r.handler.ServeHTTP(&r.writer, r.request)

	o := &r.outcome
	if o.storeErr != nil {
		return fmt.Errorf("at %v in the log: %w; raise --max-keys", time.UnixMicro(e.UnixMicros).UTC(), o.storeErr)
	}
	if o.client == "" {
		o.client, _ = r.engine.Client(r.request) // stays "" if the address cannot be resolved
	}
	if !o.admitted && o.refusingRule == nil && r.writer.status == http.StatusBadRequest {
		o.refusingRule = r.getRuleStats("", "ambiguous_path") // refused by the router, before any chain
	}
	r.recordOutcome(e, o)
	return nil
}

// recordEvent is called for each chain that the request passes. The best match is last.
func (r *replayer) recordEvent(event *middleware.Event) {
	o := &r.outcome
	o.client, o.route, o.storeErr = event.Client(), event.Route(), event.StoreErr
	if event.Refusal == nil {
		return
	}
	o.refusingRule = r.rulesByGuard[guardID{event.Chain, event.Refusal.Rule}]
	for counter := range event.Counts() {
		if counter.Result().Verdict == store.BanStarted {
			o.banningRule = r.rulesByGuard[guardID{event.Chain, counter.Guard()}]
		}
	}
}

func (r *replayer) buildWarnings(evictions uint64, routes []policy.Route) []string {
	warnings := []string{}
	if evictions > 0 {
		warnings = append(warnings, fmt.Sprintf("Evicted %d live counters, so refusals may be missing. Raise --max-keys.", evictions))
	}
	for _, route := range routes {
		if hasHost(route.Pattern) {
			warnings = append(warnings, fmt.Sprintf("The route %q has a host, so it never matches in a replay.", route.Pattern))
		}
	}
	return r.proxyDetector.AppendWarning(warnings, "list it in trusted_proxies")
}

// hasHost reports whether a pattern of the form "[METHOD ][HOST]/[PATH]" has a host.
func hasHost(pattern string) bool {
	beforePath, _, _ := strings.Cut(pattern, "/")
	return beforePath != "" && strings.TrimSpace(beforePath) == beforePath
}

// A discardWriter records the status of a response and discards the body.
type discardWriter struct {
	header http.Header
	status int
}

func (w *discardWriter) Header() http.Header         { return w.header }
func (w *discardWriter) Write(p []byte) (int, error) { return len(p), nil }
func (w *discardWriter) WriteHeader(status int)      { w.status = status }
