package antireplay_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

var (
	secret         = []byte("0123456789abcdef0123456789abcdef")
	secrets        = antireplay.StaticSecrets{"acme": secret, "zeta": []byte("another secret of enough bytes")}
	schemes        = map[string]antireplay.Scheme{"rfc9421": antireplay.RFC9421{}, "plain": antireplay.Plain{}}
	signatureGuard = antireplay.Signature{Name: "signed", Secrets: secrets}
	// banOnFirstStrike makes every strike visible as a ban.
	banOnFirstStrike = ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 1}
)

// newServer returns a server whose handler responds with the signer and the request body.
func newServer(t testing.TB, b weirtest.Backend, guards ...middleware.Guard) *weirtest.Server {
	t.Helper()
	s := weirtest.NewServer(t, b, guards...)
	s.Handler = func(w http.ResponseWriter, r *http.Request) {
		signer, _ := decision.Key(r, antireplay.Signer)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s:%s", signer, body)
	}
	return s
}

func newMemoryServer(t testing.TB, guards ...middleware.Guard) *weirtest.Server {
	t.Helper()
	return newServer(t, weirtest.NewMemoryBackend(t), guards...)
}

// newBackend returns a backend for s. A nil clock selects the system clock.
func newBackend(s store.Store, clock *testenv.Clock) weirtest.Backend {
	return weirtest.Backend{Clock: clock, Open: func() store.Store { return s }}
}

func newCredentials(s *weirtest.Server, scheme antireplay.Scheme) antireplay.Credentials {
	return antireplay.Credentials{KeyID: "acme", Secret: secret, Scheme: scheme, Clock: s.Now}
}

func newOrder() *http.Request {
	return httptest.NewRequest(http.MethodPost, "/orders?a=1&a=2", strings.NewReader(`{"sku":"A1"}`))
}

// newSignedOrder returns a request that is signed at the server's time, in the default scheme.
func newSignedOrder(t testing.TB, s *weirtest.Server) *http.Request {
	t.Helper()
	return signRequest(t, newCredentials(s, nil), newOrder())
}

func signRequest(t testing.TB, c antireplay.Credentials, req *http.Request) *http.Request {
	t.Helper()
	if req.URL.Host == "" {
		req.URL.Host = req.Host
	}
	if err := c.Sign(req); err != nil {
		t.Fatal(err)
	}
	return req
}

// replaceBody replaces the body without updating the signature.
func replaceBody(req *http.Request, body io.Reader) *http.Request {
	req.Body, req.GetBody, req.ContentLength = io.NopCloser(body), nil, -1
	return req
}

// sendCopy sends a copy of req, so that a signed request can be sent again.
func sendCopy(s *weirtest.Server, req *http.Request) weirtest.Response {
	req = req.Clone(req.Context())
	if req.GetBody != nil {
		req.Body, _ = req.GetBody()
	}
	return weirtest.Send(s, req)
}

// formatStatus returns the status and any problem code, such as "200" or "401 replayed".
func formatStatus(response weirtest.Response) string {
	return strings.TrimSpace(fmt.Sprint(response.Code, " ", response.ProblemCode))
}

// assertStatus compares the result of formatStatus with expected.
func assertStatus(t testing.TB, response weirtest.Response, expected string) weirtest.Response {
	t.Helper()
	if formatStatus(response) != expected {
		t.Errorf("got %d %s, expected %s", response.Code, response.Body, expected)
	}
	return response
}

func assertHandlerCalls(t testing.TB, s *weirtest.Server, expected int64) {
	t.Helper()
	if got := s.HandlerCalls.Load(); got != expected {
		t.Errorf("got %d handler calls, expected %d", got, expected)
	}
}

// A slowReader advances the clock by delay before its first read.
type slowReader struct {
	io.Reader
	clock *testenv.Clock
	delay time.Duration
}

func (r *slowReader) Read(p []byte) (int, error) {
	r.clock.Advance(r.delay)
	r.delay = 0
	return r.Reader.Read(p)
}

// A spyReader is a one-byte body that records whether it was read.
type spyReader struct{ wasRead bool }

func (r *spyReader) Read(p []byte) (int, error) {
	r.wasRead = true
	return copy(p, "x"), io.EOF
}
