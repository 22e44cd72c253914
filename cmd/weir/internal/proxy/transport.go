package proxy

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

type transport struct{ http.Transport }

// newTransport returns a transport that dials socketPath for every request, unless it is "".
func newTransport(socketPath string, responseHeaderTimeout time.Duration) *transport {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	return &transport{http.Transport{
		DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if socketPath != "" {
				network, addr = "unix", socketPath
			}
			conn, err := dialer.DialContext(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return upstreamConn{conn}, nil
		},
		TLSHandshakeTimeout:   5 * time.Second,
		ResponseHeaderTimeout: responseHeaderTimeout,
		ExpectContinueTimeout: time.Second,
		MaxIdleConnsPerHost:   1024,
		// Node and Apache close idle connections after 5 seconds, and a POST sent at that moment is lost.
		IdleConnTimeout:    4 * time.Second,
		DisableCompression: true,
		ForceAttemptHTTP2:  true,
	}}
}

// RoundTrip hides 1xx responses from httputil.ReverseProxy. Forwarding one would clear
// the headers that guards have set, and duplicate the server's own 100 Continue.
func (t *transport) RoundTrip(r *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil {
		trace.Got1xxResponse = nil
	}
	return t.Transport.RoundTrip(r)
}

// An upstreamConn ignores write errors, so that only Read reports a disconnect. An
// upstream that refuses an upload and closes has already sent its response, which
// http.Transport would discard after a failed Write.
type upstreamConn struct{ net.Conn }

func (c upstreamConn) Write(p []byte) (int, error) {
	if n, err := c.Conn.Write(p); errors.Is(err, net.ErrClosed) {
		return n, err
	}
	return len(p), nil
}
