package keyfunc_test

import (
	"bufio"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
)

// parseRequest parses a request line and header lines as a server does. It skips
// the test if they are malformed.
func parseRequest(t *testing.T, requestLine, headerLines string) *keyfunc.Request {
	t.Helper()
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(requestLine + " HTTP/1.1\r\n" + headerLines + "\r\n\r\n")))
	if err != nil {
		t.Skip()
	}
	return &keyfunc.Request{HTTP: request, Source: newSource(keyfunc.SourceConfig{})}
}

// tryHandle registers pattern unless it is invalid or conflicts with another.
func tryHandle(mux *http.ServeMux, pattern string, handler http.Handler) {
	defer func() { _ = recover() }()
	mux.Handle(pattern, handler)
}

// Around a ServeMux, Route and Path return what the handler later reads from
// Pattern and PathValue. If no handler runs, Route is still a registered pattern
// or "unmatched", so a client cannot create counters.
func FuzzServeMuxRoute(f *testing.F) {
	for _, requestLine := range []string{
		"GET /users/1", "HEAD /users/%32?x=1", "GET /users/a%2Fb", "GET /%75sers/a%2541", "PUT /users/1", "GET /users/é%2f",
		"GET /files/", "GET /files/a/%62/", "GET /files", "GET //users/../users/1", "GET /users/%2e%2e", "POST /dirs/a",
		"POST /dirs/a/b", "GET http://example.com:80/hosts/1", "OPTIONS *", "CONNECT example.com:443", "CONNECT /dirs/a",
		"CONNECT /files//a/../b", "GET /x/1/", "CONNECT /dirs//", "GET /three/a/b/c", "CONNECT /three//b/c",
	} {
		f.Add(requestLine, "/x/{id}/{$}")
	}
	f.Add("POST /a%2Fb/1", "POST \t/a%2Fb/{id}")
	f.Add("PUT /a/b/", "//{id}/{$}")
	f.Add("PUT /a/b/c/d", "/{x}//{id...}")
	f.Add("GET /", "/{id...}")
	idKey := keyfunc.Path("id").Optional()
	f.Fuzz(func(t *testing.T, requestLine, extraPattern string) {
		r, mux := parseRequest(t, requestLine, "Host: example.com"), http.NewServeMux()
		if len(requestLine)+len(extraPattern) > keyfunc.MaxValueBytes {
			t.Skip()
		}
		var route, id string
		handler := http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
			if route != request.Pattern {
				t.Errorf("got route %q, expected %q", route, request.Pattern)
			}
			// Path may refuse a CONNECT, for which PathValue can panic.
			if isRefused := id == invalidKey && request.Method == http.MethodConnect; !isRefused && id != request.PathValue("id") {
				t.Errorf("got id %q, expected %q", id, request.PathValue("id"))
			}
			inner := &keyfunc.Request{HTTP: request, Source: r.Source}
			assertKey(t, inner, keyfunc.Route, route)
			assertKey(t, inner, idKey, id)
		})
		patterns := []string{
			"GET /users/{id}", "/files/{id...}", "/dirs/{id}/", "example.com/hosts/{id}", "/three/{a}/{id}/{b}", "/{$}", extraPattern,
		}
		for _, pattern := range patterns {
			tryHandle(mux, pattern, handler)
		}
		r.Next = mux
		route, id = formatResult(r.Key(keyfunc.Route)), formatResult(r.Key(idKey))
		if route != "unmatched" && !slices.Contains(patterns, route) {
			t.Errorf("route %q is not a registered pattern", route)
		}
		mux.ServeHTTP(weirtest.DiscardWriter{}, r.HTTP)
	})
}
