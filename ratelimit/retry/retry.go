// Package retry provides an HTTP client transport that retries rate-limited and failed requests.
package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// Transport is an [http.RoundTripper] that retries after the Retry-After delay, or else
// with exponential backoff and jitter. When it stops retrying, it returns the last
// response or error unchanged. The zero value is ready to use.
//
// Any request is retried after a 429 or a failure to connect, because it was not processed.
// An idempotent request is also retried after a broken connection, a 408, 502, 503 or
// 504, or a 409 with Retry-After. GET, HEAD, OPTIONS, TRACE, PUT, DELETE and any request
// with an Idempotency-Key are idempotent. A request with a body is retried only if it
// has GetBody, which [http.NewRequest] sets for in-memory bodies.
type Transport struct {
	// Base sends each attempt, so a signing transport here signs each one separately.
	// The default is [http.DefaultTransport].
	Base http.RoundTripper
	// Tries is the maximum number of attempts, including the first. The default is 5.
	Tries int
	// Backoff is the maximum first delay without a Retry-After, and doubles with each
	// attempt. The actual delay is from 50% to 100% of it. The default is 500 ms.
	Backoff time.Duration
	// MaxWait caps the backoff. A response whose Retry-After exceeds MaxWait or the
	// request's deadline is returned immediately. The default is a minute.
	MaxWait time.Duration
}

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.Tries < 0 || t.Backoff < 0 || t.MaxWait < 0 {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, fmt.Errorf("weir: retry.Transport: Tries, Backoff and MaxWait must not be negative, got %d, %v and %v",
			t.Tries, t.Backoff, t.MaxWait)
	}
	ctx, maxWait := req.Context(), cmp.Or(t.MaxWait, time.Minute)
	backoff := min(cmp.Or(t.Backoff, 500*time.Millisecond), maxWait)
	for attempt, attemptReq := 1, req; ; attempt++ {
		resp, err := t.getBase().RoundTrip(attemptReq)
		if attempt == cmp.Or(t.Tries, 5) || ctx.Err() != nil || !isRetryable(req, resp, err) {
			return resp, err
		}
		delay, hasRetryAfter := parseRetryAfter(resp)
		if !hasRetryAfter {
			delay = backoff - rand.N(backoff/2+1)
			backoff += min(backoff, maxWait-backoff)
		}
		maxDelay := maxWait
		if deadline, ok := ctx.Deadline(); ok {
			maxDelay = min(maxDelay, time.Until(deadline)-1)
		}
		if delay > maxDelay {
			return resp, err
		}
		if hasRetryAfter { // add jitter, so that clients with the same Retry-After do not retry simultaneously
			delay += rand.N(min(delay/10, time.Second, (maxDelay-delay)/2) + 1)
		}
		if err := sleepAndDrain(ctx, delay, resp); err != nil {
			return nil, err
		}
		attemptReq = req.Clone(ctx)
		if hasBody(req) {
			if attemptReq.Body, err = req.GetBody(); err != nil {
				return nil, fmt.Errorf("weir: retry.Transport: GetBody failed: %w", err)
			}
		}
	}
}

func (t Transport) getBase() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// CloseIdleConnections forwards [http.Client.CloseIdleConnections] to Base.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.getBase()}).CloseIdleConnections()
}

// parseRetryAfter parses seconds or an HTTP date, and reports whether the delay is positive.
// A date is relative to the response's Date header, because the server's clock may differ.
func parseRetryAfter(resp *http.Response) (time.Duration, bool) {
	if resp == nil {
		return 0, false
	}
	text := resp.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(text, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second, seconds > 0
	}
	retryAt, err := http.ParseTime(text)
	if err != nil {
		return 0, false
	}
	now, err := http.ParseTime(resp.Header.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return retryAt.Sub(now), retryAt.After(now)
}

// sleepAndDrain sleeps for delay, and meanwhile drains and closes resp.Body so that its
// connection can be reused. A body that never ends does not extend the delay.
func sleepAndDrain(ctx context.Context, delay time.Duration, resp *http.Response) error {
	const maxDrainBytes = 64 << 10
	delayElapsed := time.After(delay)
	if resp != nil {
		closeBody := sync.OnceFunc(func() { _ = resp.Body.Close() })
		drainTimer := time.AfterFunc(delay, closeBody)
		_, _ = io.CopyN(io.Discard, resp.Body, maxDrainBytes)
		drainTimer.Stop()
		closeBody()
	}
	select {
	case <-delayElapsed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
