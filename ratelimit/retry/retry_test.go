package retry_test

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/ratelimit/retry"
)

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// A fixedResponseTransport always returns the same response or error, and records each attempt.
type fixedResponseTransport struct {
	status        int
	header        http.Header
	err           error
	attemptTimes  []time.Time
	openBodyCount int
}

type countedBody struct {
	io.Reader
	openBodyCount *int
}

func (c countedBody) Close() error { *c.openBodyCount--; return nil }

func (s *fixedResponseTransport) RoundTrip(*http.Request) (*http.Response, error) {
	s.attemptTimes = append(s.attemptTimes, time.Now())
	if s.err != nil {
		return nil, s.err
	}
	s.openBodyCount++
	return &http.Response{StatusCode: s.status, Header: s.header, Body: countedBody{strings.NewReader("no"), &s.openBodyCount}}, nil
}

func newRequest(ctx context.Context, method string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, "http://api.test/orders", body)
	if err != nil {
		panic(err)
	}
	return req
}

func newRetryAfterHeader(text string) http.Header { return http.Header{"Retry-After": {text}} }

func TestRetryDependsOnResponseAndIdempotency(t *testing.T) {
	unknownHostErr := &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
	for name, c := range map[string]struct {
		server                                  fixedResponseTransport
		retriesIdempotent, retriesNonIdempotent bool
	}{
		"200":             {fixedResponseTransport{status: 200}, false, false},
		"401":             {fixedResponseTransport{status: 401, header: newRetryAfterHeader("1")}, false, false},
		"409":             {fixedResponseTransport{status: 409}, false, false},
		"409 Retry-After": {fixedResponseTransport{status: 409, header: newRetryAfterHeader("1")}, true, false},
		"429":             {fixedResponseTransport{status: 429}, true, true},
		"500":             {fixedResponseTransport{status: 500}, false, false},
		"503":             {fixedResponseTransport{status: 503, header: newRetryAfterHeader("1")}, true, false},
		"504":             {fixedResponseTransport{status: 504}, true, false},
		"refused":         {fixedResponseTransport{err: &net.OpError{Op: "dial", Err: errors.New("refused")}}, true, true},
		"unknown host":    {fixedResponseTransport{err: unknownHostErr}, false, false},
		"reset":           {fixedResponseTransport{err: &net.OpError{Op: "read", Err: errors.New("reset")}}, true, false},
		"closed":          {fixedResponseTransport{err: io.EOF}, true, false},
		"certificate":     {fixedResponseTransport{err: x509.UnknownAuthorityError{}}, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			withIdempotencyKey := newRequest(t.Context(), http.MethodPost, strings.NewReader("x"))
			withIdempotencyKey.Header.Set("Idempotency-Key", "1")
			for req, isRetried := range map[*http.Request]bool{
				newRequest(t.Context(), http.MethodGet, nil):                                    c.retriesIdempotent,
				withIdempotencyKey:                                                              c.retriesIdempotent,
				newRequest(t.Context(), http.MethodPost, strings.NewReader("x")):                c.retriesNonIdempotent,
				newRequest(t.Context(), http.MethodPut, io.MultiReader(strings.NewReader("x"))): false,
			} {
				server := c.server
				resp, err := retry.Transport{Base: &server}.RoundTrip(req)
				expected := map[bool]int{true: 5, false: 1}[isRetried]
				if len(server.attemptTimes) != expected {
					t.Errorf("%s, %s %v: sent %d times, expected %d",
						name, req.Method, req.Header, len(server.attemptTimes), expected)
				}
				if !errors.Is(err, server.err) || err == nil && (resp.StatusCode != server.status || server.openBodyCount != 1) {
					t.Errorf("%s: got %v, %v with %d bodies open, expected only the last response open",
						name, resp, err, server.openBodyCount)
				}
			}
		})
	}
}

func TestDelayFollowsRetryAfterOrBackoff(t *testing.T) {
	const s = time.Second
	dateHeader := newRetryAfterHeader("Mon, 07 Jan 2030 00:00:07 GMT")
	dateHeader.Set("Date", "Mon, 07 Jan 2030 00:00:00 GMT")
	backoff := [][2]time.Duration{{2 * s, 4 * s}, {4 * s, 8 * s}, {5 * s, 10 * s}}
	for _, c := range []struct {
		header      http.Header
		delayRanges [][2]time.Duration
	}{
		{nil, backoff}, {newRetryAfterHeader("soon"), backoff},
		{newRetryAfterHeader("-3"), backoff}, {newRetryAfterHeader("0"), backoff},
		{newRetryAfterHeader("3"), [][2]time.Duration{{3 * s, 4 * s}, {3 * s, 4 * s}, {3 * s, 4 * s}}},
		{dateHeader, [][2]time.Duration{{7 * s, 8 * s}, {7 * s, 8 * s}, {7 * s, 8 * s}}},
		{newRetryAfterHeader("11"), nil}, {newRetryAfterHeader("99999999999999999999999"), nil},
	} {
		synctest.Test(t, func(t *testing.T) {
			totalDelays := map[time.Duration]bool{}
			for range 20 {
				server := fixedResponseTransport{status: 429, header: c.header}
				transport := retry.Transport{Base: &server, Tries: 4, Backoff: 4 * s, MaxWait: 10 * s}
				_, err := transport.RoundTrip(newRequest(t.Context(), http.MethodGet, nil))
				if err != nil || len(server.attemptTimes) != len(c.delayRanges)+1 {
					t.Fatalf("%v: sent %d times, and got %v", c.header, len(server.attemptTimes), err)
				}
				for i, expected := range c.delayRanges {
					if got := server.attemptTimes[i+1].Sub(server.attemptTimes[i]); got < expected[0] || got > expected[1] {
						t.Errorf("%v: delay %d is %v, expected within %v", c.header, i+1, got, expected)
					}
				}
				totalDelays[time.Since(server.attemptTimes[0])] = true
			}
			if len(c.delayRanges) > 0 && len(totalDelays) < 10 {
				t.Errorf("%v: the delays have no jitter", c.header)
			}
		})
	}
}

func TestContextLimitsDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transport, start := retry.Transport{Base: &fixedResponseTransport{status: 429, header: newRetryAfterHeader("30")}}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		resp, err := transport.RoundTrip(newRequest(ctx, http.MethodGet, nil))
		if err != nil || resp.StatusCode != http.StatusTooManyRequests || time.Since(start) != 0 {
			t.Errorf("delay beyond the deadline: got %v after %v, expected an immediate 429", err, time.Since(start))
		}
		ctx, cancel = context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		_, err = transport.RoundTrip(newRequest(ctx, http.MethodGet, nil))
		if !errors.Is(err, context.Canceled) || time.Since(start) != time.Second {
			t.Errorf("canceled after a second: got %v after %v", err, time.Since(start))
		}
	})
}

func TestBlockedResponseBodyDoesNotDelayRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attemptCount := 0
		base := roundTripperFunc(func(*http.Request) (*http.Response, error) {
			attemptCount++
			blockedBody, _ := io.Pipe()
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: blockedBody}, nil
		})
		_, err := retry.Transport{Base: base}.RoundTrip(newRequest(t.Context(), http.MethodGet, nil))
		if err != nil || attemptCount != 5 {
			t.Errorf("got %v after %d attempts, expected 5 attempts", err, attemptCount)
		}
	})
}

func TestNegativeSettingIsAnError(t *testing.T) {
	transport := retry.Transport{Base: &fixedResponseTransport{status: 200}, Tries: -1}
	if _, err := transport.RoundTrip(newRequest(t.Context(), http.MethodGet, nil)); err == nil {
		t.Error("got no error")
	}
}

// A refused request has consumed its nonce, so an attempt that reused it would get a 401.
func TestEachAttemptIsSignedAndCausesNoStrike(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		secret := []byte("a secret of thirty-two bytes ...")
		chain := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "partner",
			ban.Escalating{Name: "ban", Key: keyfunc.IP, Strikes: 1},
			antireplay.Signature{Name: "signed", Secrets: antireplay.StaticSecrets{"acme": secret}},
			ratelimit.Window{Name: "rate", Key: antireplay.Signer, Limit: 2, Per: 10 * time.Second})
		echo := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
		attemptCount := 0
		inMemoryTransport := roundTripperFunc(func(r *http.Request) (*http.Response, error) {
			attemptCount++
			w, serverReq := httptest.NewRecorder(), httptest.NewRequest(r.Method, r.URL.RequestURI(), r.Body)
			serverReq.Host, serverReq.Header = r.URL.Host, r.Header
			echo.ServeHTTP(w, serverReq)
			return w.Result(), nil
		})
		signer := antireplay.Transport{Credentials: antireplay.Credentials{KeyID: "acme", Secret: secret}, Base: inMemoryTransport}
		time.Sleep(time.Minute)
		for i := range 10 {
			req := newRequest(t.Context(), http.MethodPost, strings.NewReader("order"))
			resp, err := retry.Transport{Base: signer}.RoundTrip(req)
			if err != nil {
				t.Fatal(err)
			}
			if body, _ := io.ReadAll(resp.Body); string(body) != "order" {
				t.Fatalf("request %d: got %d %s", i+1, resp.StatusCode, body)
			}
		}
		if attemptCount != 14 {
			t.Errorf("sent %d times, expected 10 and one more for each of 4 refusals", attemptCount)
		}
	})
}
