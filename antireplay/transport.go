package antireplay

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"sync/atomic"
	"time"
)

const (
	maxAttempts   = 5
	maxRetryDelay = 10 * time.Second
)

// Transport is an [http.RoundTripper] that signs each request, and never sends a
// nonce twice. It buffers the request body in memory.
//
// It makes up to 5 attempts, each with a new signature. It retries where net/http would
// resend after a broken connection, and after the 503 of a store that has lost its state
// if the retry delay is at most 10 seconds. After a redirect to another scheme or host,
// requests are sent unsigned.
type Transport struct {
	Credentials
	// Base sends the signed requests. The default is [http.DefaultTransport].
	Base http.RoundTripper
}

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	base := cmp.Or(t.Base, http.DefaultTransport)
	if hasCrossOriginRedirect(req) {
		return base.RoundTrip(req)
	}
	body, err := readAndCloseBody(req)
	if err != nil {
		return nil, err
	}
	for attempt := 1; ; attempt++ {
		signedReq, signedAt := req.Clone(req.Context()), t.now()
		if err := t.signRequest(signedReq, body, signedAt); err != nil {
			return nil, err
		}
		resp, err := sendOnce(base, signedReq)
		if attempt < maxAttempts && errors.Is(err, errResend) {
			continue
		}
		if attempt == maxAttempts || err != nil {
			return resp, err
		}
		delay, shouldRetry := t.getRetryDelay(resp, signedAt)
		if !shouldRetry {
			return resp, nil
		}
		resp.Body.Close()
		select {
		case <-time.After(delay):
		case <-req.Context().Done():
			return nil, context.Cause(req.Context())
		}
	}
}

// CloseIdleConnections forwards [http.Client.CloseIdleConnections] to Base.
func (t Transport) CloseIdleConnections() { (&http.Client{Transport: t.Base}).CloseIdleConnections() }

// hasCrossOriginRedirect reports whether any earlier request in req's redirect chain had another
// origin. That origin must not choose what is signed, even by redirecting back to the first.
func hasCrossOriginRedirect(req *http.Request) bool {
	for hop := req; hop.Response != nil && hop.Response.Request != nil; {
		hop = hop.Response.Request
		from, to := hop.URL, req.URL
		if from.Scheme != to.Scheme || normalizeHost(from.Scheme, from.Host) != normalizeHost(to.Scheme, to.Host) {
			return true
		}
	}
	return false
}

// getRetryDelay reports whether resp requests a new signature, and the delay before it. The
// server requires a timestamp Retry-After seconds later than signedAt, which may already have passed.
func (t Transport) getRetryDelay(resp *http.Response, signedAt time.Time) (delay time.Duration, shouldRetry bool) {
	if resp.StatusCode != http.StatusServiceUnavailable || resp.Header[signAgainHeader] == nil {
		return 0, false
	}
	seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
	delay = time.Unix(signedAt.Unix()+int64(seconds), 0).Sub(t.now())
	return delay, err == nil && delay <= maxRetryDelay
}

var errResend = errors.New("antireplay: the connection closed before a response was received")

// sendOnce returns errResend where base would send req a second time, which the
// server would treat as a replay and count as a strike.
//
// net/http has no option to disable resending. Over HTTP/1, the only version that writes a
// Host field, a resend appears as a second connection after the first was written to.
// Closing that connection is the only reliable way to stop it. HTTP/2 resends only
// requests that the server has not processed.
func sendOnce(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	var wroteHost atomic.Bool
	trace := &httptrace.ClientTrace{
		WroteHeaderField: func(name string, _ []string) {
			if name == "Host" {
				wroteHost.Store(true)
			}
		},
		GotConn: func(info httptrace.GotConnInfo) {
			if wroteHost.Load() {
				cancel(errResend)
				info.Conn.Close()
			}
		},
	}
	resp, err := base.RoundTrip(req.WithContext(httptrace.WithClientTrace(ctx, trace)))
	switch {
	case err != nil:
		cancel(err)
		if errors.Is(context.Cause(ctx), errResend) {
			return nil, errResend
		}
		return nil, err
	case resp.StatusCode == http.StatusSwitchingProtocols || resp.Body == nil:
		cancel(nil) // canceling does not affect an upgraded connection
	default:
		resp.Body = cancelOnClose{resp.Body, cancel}
	}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelCauseFunc
}

func (b cancelOnClose) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
