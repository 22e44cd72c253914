package antireplay_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
)

func startHTTPServer(t *testing.T, h http.Handler) *httptest.Server {
	t.Helper()
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server
}

func newSigningClient(s *weirtest.Server, server *httptest.Server) *http.Client {
	return &http.Client{Transport: antireplay.Transport{Credentials: newCredentials(s, nil), Base: server.Client().Transport}}
}

// fetchText sends a body that can be read only once, and returns the status and text.
func fetchText(t *testing.T, client *http.Client, method, url, body string, headers ...string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, url, io.MultiReader(strings.NewReader(body)))
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	if len(req.Header) != len(headers)/2 {
		t.Errorf("the caller's headers became %v", req.Header)
	}
	text, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

func TestTransport(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		for _, http2 := range []bool{false, true} {
			s := newMemoryServer(t, guard)
			server := httptest.NewUnstartedServer(s)
			server.EnableHTTP2 = http2
			server.StartTLS()
			defer server.Close()
			client := &http.Client{Transport: antireplay.Transport{Credentials: newCredentials(s, guard.Scheme),
				Base: server.Client().Transport}}
			for _, target := range []string{"", "/", "?", "//a/../b", "/a%2Fb/é x|y?q=%zz&q='+#fragment"} {
				for _, body := range []string{"", "a body"} {
					got := fetchText(t, client, http.MethodPost, server.URL+target, body, "Content-Type", " text/plain ")
					if got != "200 acme:"+body {
						t.Errorf("HTTP/2 %t, %q: %s", http2, target, got)
					}
				}
			}
		}
	})
}

func TestTransportSignsAgainAfterBrokenConnection(t *testing.T) {
	s := newMemoryServer(t, banOnFirstStrike, signatureGuard)
	var pendingAborts atomic.Int64
	s.Handler = func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if pendingAborts.Add(-1) >= 0 {
			panic(http.ErrAbortHandler)
		}
		w.Write(body)
	}
	server := startHTTPServer(t, s)
	client := newSigningClient(s, server)
	for _, c := range []struct {
		method, body string
		headers      []string
		resent       bool
	}{
		{http.MethodGet, "", nil, true},
		{http.MethodPost, "pay", []string{"Idempotency-Key", "k1"}, true},
		{http.MethodPost, "pay", nil, false},
	} {
		// net/http retries only on a reused connection.
		if got := fetchText(t, client, http.MethodGet, server.URL, ""); got != "200 " {
			t.Fatal(got)
		}
		pendingAborts.Store(1)
		s.HandlerCalls.Store(0)
		got := fetchText(t, client, c.method, server.URL, c.body, c.headers...)
		if c.resent && got != "200 "+c.body || !c.resent && (s.HandlerCalls.Load() != 1 || !strings.Contains(got, "EOF")) {
			t.Errorf("%s %v: %s, after %d handler calls", c.method, c.headers, got, s.HandlerCalls.Load())
		}
	}
}

func TestTransportSignsOnlySameOriginRedirects(t *testing.T) {
	s := newMemoryServer(t, signatureGuard)
	mux := http.NewServeMux()
	origin := startHTTPServer(t, mux)
	otherOrigin := startHTTPServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Signature") != "" {
			t.Error("another host was sent a signature")
		}
		http.Redirect(w, r, origin.URL+"/signed", http.StatusFound)
	}))
	mux.Handle("/signed", s)
	mux.Handle("/moved", http.RedirectHandler("/signed", http.StatusFound))
	mux.Handle("/away", http.RedirectHandler(otherOrigin.URL, http.StatusFound))
	for path, expected := range map[string]string{"/moved": "200 acme:", "/away": "missing_signature"} {
		if got := fetchText(t, newSigningClient(s, origin), http.MethodGet, origin.URL+path, ""); !strings.Contains(got, expected) {
			t.Errorf("%s: %s", path, got)
		}
	}
}

type transportFunc func(*http.Request) *httptest.ResponseRecorder

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) {
	return f(req).Result(), nil
}

func TestTransportSignsAgainAfterStateLoss(t *testing.T) {
	for _, c := range []struct {
		clockOffset, expectedDelay time.Duration
		expected                   string
	}{{time.Millisecond, time.Millisecond, "200 acme:x"}, {4 * time.Second, 4 * time.Second, "200 acme:x"}, {time.Minute, 0, "503 "}} {
		synctest.Test(t, func(t *testing.T) {
			s, start := newServer(t, weirtest.Backend{}, signatureGuard), time.Now()
			slowCredentials := newCredentials(s, nil)
			slowCredentials.Clock = func() time.Time { return time.Now().Add(-c.clockOffset) }
			client := &http.Client{Transport: antireplay.Transport{Credentials: slowCredentials,
				Base: transportFunc(func(req *http.Request) *httptest.ResponseRecorder {
					return sendCopy(s, req).ResponseRecorder
				})}}
			if got := fetchText(t, client, http.MethodPost, "http://example.com/", "x"); !strings.HasPrefix(got, c.expected) ||
				time.Since(start) != c.expectedDelay {
				t.Errorf("a clock %v behind: %s after %v", c.clockOffset, got, time.Since(start))
			}
		})
	}
}

func TestRetriesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requestCount, header := 0, "Sign-Again"
		client := &http.Client{Transport: antireplay.Transport{
			Credentials: antireplay.Credentials{KeyID: "acme", Secret: secret},
			Base: transportFunc(func(*http.Request) *httptest.ResponseRecorder {
				requestCount++
				w := httptest.NewRecorder()
				w.Header().Set(header, "?1")
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusServiceUnavailable)
				return w
			})}}
		if got := fetchText(t, client, http.MethodPost, "http://example.com/", ""); got != "503 " || requestCount != 5 {
			t.Errorf("%s after %d requests", got, requestCount)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://example.com/", nil)
		if _, err := client.Do(req); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a deadline during the retry delay resulted in %v", err)
		}
		// Any other 503 may come from a handler that has already processed the request.
		requestCount, header = 0, "X-Other"
		if got := fetchText(t, client, http.MethodPost, "http://example.com/", ""); got != "503 " || requestCount != 1 {
			t.Errorf("%s after %d requests", got, requestCount)
		}
	})
}

func TestSignErrorNamesInvalidInput(t *testing.T) {
	for expected, change := range map[string]func(*antireplay.Credentials, *http.Request){
		"Secret":        func(c *antireplay.Credentials, _ *http.Request) { c.Secret = nil },
		"Scheme":        func(c *antireplay.Credentials, _ *http.Request) { c.Scheme = (*antireplay.Plain)(nil) },
		"key ID":        func(c *antireplay.Credentials, _ *http.Request) { c.KeyID = "a\nb" },
		"Lifetime must": func(c *antireplay.Credentials, _ *http.Request) { c.Lifetime = 60 },
		"plain scheme": func(c *antireplay.Credentials, _ *http.Request) {
			c.Lifetime, c.Scheme = time.Minute, antireplay.Plain{}
		},
		"host":            func(_ *antireplay.Credentials, r *http.Request) { r.Host = "bücher.example" },
		"percent-encoded": func(_ *antireplay.Credentials, r *http.Request) { r.URL.RawQuery = "q=a b" },
	} {
		c, req := antireplay.Credentials{KeyID: "acme", Secret: secret}, newOrder()
		change(&c, req)
		if err := c.Sign(req); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected an error that contains %q", err, expected)
		}
	}
}
