// Package proxy forwards admitted requests to an upstream server, with the client
// address and the guards' key values in headers.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/problem"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const (
	outcomeHeader             = "X-Weir-Outcome"
	statusClientClosedRequest = 499 // as in nginx
)

// A Proxy is the handler behind a policy's routes.
type Proxy struct {
	engine            *middleware.Engine
	upstreamURL       *url.URL
	transport         *transport
	reverseProxy      httputil.ReverseProxy
	keyHeadersByChain sync.Map // *middleware.Chain to []keyHeader
	requestParser     atomic.Pointer[keyfunc.Source]
	logLimiter        rate.Sometimes
}

// New returns a proxy to upstream, which is unix:PATH or an http or https URL without a path.
func New(engine *middleware.Engine, upstream string, responseHeaderTimeout time.Duration) (*Proxy, error) {
	upstreamURL, socketPath, err := parseUpstream(upstream)
	if err != nil {
		return nil, err
	}
	p := &Proxy{engine: engine, upstreamURL: upstreamURL, transport: newTransport(socketPath, responseHeaderTimeout),
		logLimiter: rate.Sometimes{Interval: time.Second}}
	p.reverseProxy = httputil.ReverseProxy{Rewrite: p.rewriteRequest, Transport: p.transport, BufferPool: &bufferPool{},
		ModifyResponse: p.handleResponse, ErrorHandler: p.handleError, ErrorLog: log.New(errorLogWriter{p}, "", 0)}
	return p, p.ReloadSettings()
}

// parseUpstream does not accept a path, because the policy and the upstream would
// then see different paths. Its errors never include a password.
func parseUpstream(text string) (u *url.URL, socketPath string, err error) {
	if socketPath, ok := strings.CutPrefix(text, "unix:"); ok && socketPath != "" {
		return &url.URL{Scheme: "http", Host: "localhost"}, socketPath, nil
	}
	u, err = url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, "", errors.New("--upstream must be a URL such as http://127.0.0.1:3000, https://app.internal or unix:/run/app.sock")
	}
	if u.Path != "" && u.Path != "/" || u.RawQuery != "" || u.User != nil {
		return nil, "", fmt.Errorf("--upstream must not have a path, query or password; use %s://%s", u.Scheme, u.Host)
	}
	return u, "", nil
}

// ReloadSettings must be called after a policy reload. It reads the engine's settings
// for parsing requests, and discards the key headers of the previous chains.
func (p *Proxy) ReloadSettings() error {
	parser, err := keyfunc.NewSource(p.engine.Source())
	if err == nil {
		p.requestParser.Store(parser)
		p.keyHeadersByChain.Clear()
	}
	return err
}

// Close closes the idle connections to the upstream.
func (p *Proxy) Close() { p.transport.CloseIdleConnections() }

func (p *Proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodConnect {
		problem.Write(w, problem.Document{Status: http.StatusMethodNotAllowed, Code: "bad_request", Detail: "CONNECT is not supported"})
		return
	}
	w.Header()["Content-Type"] = nil // stops net/http from detecting a type if the upstream sends none
	if r.ContentLength != 0 {
		_ = http.NewResponseController(w).EnableFullDuplex() // see uploadBody; all writers of net/http support it
	}
	p.reverseProxy.ServeHTTP(w, r)
}

func (p *Proxy) rewriteRequest(r *httputil.ProxyRequest) {
	// The upstream gets exactly the target that the guards evaluated, including a malformed query.
	r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = p.upstreamURL.Scheme, p.upstreamURL.Host, r.In.URL.RawQuery
	r.Out.Trailer = nil // some servers merge trailers into the headers
	p.stripForwardingHeaders(r.Out.Header)
	// An upgrade to another protocol, such as h2c, would tunnel requests past the guards.
	if upgrade := r.Out.Header["Upgrade"]; upgrade != nil && !strings.EqualFold(upgrade[0], "websocket") {
		r.Out.Header.Del("Upgrade")
		r.Out.Header.Del("Connection")
	}
	p.setClientHeaders(r.Out.Header, r.In)
	p.setKeyHeaders(r.Out.Header, r.In)
	trackUpload(r.Out)
}

// handleResponse reports the upstream's outcomeHeader to the guards, and removes it.
func (p *Proxy) handleResponse(response *http.Response) error {
	r := response.Request
	for _, line := range response.Header[outcomeHeader] {
		for outcome := range strings.SplitSeq(line, ",") {
			switch strings.ToLower(strings.TrimSpace(outcome)) {
			case "success":
				decision.Succeed(r)
			case "failure":
				decision.Fail(r)
			case "refund":
				decision.Refund(r)
			case "strike":
				decision.Strike(r, "upstream")
			default:
				p.logError(fmt.Errorf("%s must be success, failure, refund or strike, got %.40q", outcomeHeader, outcome))
			}
		}
	}
	delete(response.Header, outcomeHeader)
	closeIfUploading(response)
	return nil
}

func (p *Proxy) handleError(w http.ResponseWriter, r *http.Request, err error) {
	if r.ContentLength != 0 {
		w.Header().Set("Connection", "close") // the upload may be incomplete
	}
	d := problem.Document{Status: http.StatusBadGateway, Code: "upstream_failed", Detail: "the upstream server sent no valid response"}
	switch opErr, isOpErr := errors.AsType[*net.OpError](err); {
	case errors.Is(err, ratelimit.ErrSlowBody):
		problem.Write(w, problem.Document{Status: http.StatusRequestTimeout, Code: "slow_body", Detail: "the upload is too slow"})
		return
	case errors.Is(context.Cause(r.Context()), context.Canceled):
		w.WriteHeader(statusClientClosedRequest)
		return
	case isOpErr && opErr.Op == "dial":
		// The upstream did not receive the request, so it must not count as a failed login or a sent message.
		decision.Refund(r)
		d.Code, d.Detail = "upstream_unavailable", "the upstream server is unreachable"
	case os.IsTimeout(err):
		d.Status, d.Code, d.Detail = http.StatusGatewayTimeout, "upstream_timeout", "the upstream server did not respond in time"
	}
	problem.Write(w, d)
	p.logError(err)
}

func (p *Proxy) logError(err error) {
	p.logLimiter.Do(func() { p.engine.Logger().Warn("weir: upstream error", "error", err) })
}

// An errorLogWriter applies logLimiter to the log of httputil.ReverseProxy.
type errorLogWriter struct{ proxy *Proxy }

func (w errorLogWriter) Write(line []byte) (int, error) {
	w.proxy.logError(errors.New(strings.TrimSpace(string(line))))
	return len(line), nil
}

// A bufferPool avoids the allocation of a copyBuffer for each response.
type bufferPool struct{ pool sync.Pool }

type copyBuffer = [32 << 10]byte

func (b *bufferPool) Get() []byte {
	if buffer, ok := b.pool.Get().(*copyBuffer); ok {
		return buffer[:]
	}
	return new(copyBuffer)[:]
}

func (b *bufferPool) Put(buffer []byte) { b.pool.Put((*copyBuffer)(buffer)) }
