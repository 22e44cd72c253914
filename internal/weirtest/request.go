package weirtest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/middleware"
)

// NewRequest returns a request from addr. The target may start with a method,
// and header alternates names and values.
func NewRequest(addr, target, body string, header ...string) *http.Request {
	method, path, ok := strings.Cut(target, " ")
	if !ok {
		method, path = http.MethodGet, target
	}
	var content io.Reader
	if body != "" {
		content = strings.NewReader(body)
	}
	r := httptest.NewRequest(method, path, content)
	r.RemoteAddr = addr + ":4000"
	for i := 0; i < len(header); i += 2 {
		r.Header.Add(header[i], header[i+1])
	}
	return r
}

// Partners holds the secret of key ID "acme", which [NewSignedRequest] signs with.
var Partners = antireplay.StaticSecrets{"acme": Secret}

// NewSignedRequest signs a POST at the backend's time. Each call of the returned
// function returns a copy of that request.
func NewSignedRequest(t testing.TB, b Backend, addr, path, body string, header ...string) func() *http.Request {
	t.Helper()
	original := NewRequest(addr, "POST http://example.com"+path, body, header...)
	if err := (antireplay.Credentials{KeyID: "acme", Secret: Secret, Clock: b.Clock.Now}).Sign(original); err != nil {
		t.Fatal(err)
	}
	return func() *http.Request {
		r := NewRequest(addr, "POST "+path, body)
		r.Header = original.Header.Clone()
		return r
	}
}

// Send serves r with h.
func Send(h http.Handler, r *http.Request) Response {
	response := Response{ResponseRecorder: httptest.NewRecorder()}
	h.ServeHTTP(response.ResponseRecorder, r)
	_ = json.Unmarshal(response.Body.Bytes(), &response) // a body that is not JSON leaves the fields empty
	return response
}

// Get sends GET / from addr.
func Get(h http.Handler, addr string, header ...string) Response {
	return Send(h, NewRequest(addr, "/", "", header...))
}

// SendRepeatedly sends count requests for target from addr, and returns the last
// status. The chain guards a ServeMux with the routes /a/{id}, /b and /.
func SendRepeatedly(chain *middleware.Chain, count int, addr, target string) (status int) {
	mux := http.NewServeMux()
	for _, pattern := range []string{"/", "/a/{id}", "/b"} {
		mux.HandleFunc(pattern, OK)
	}
	h := chain.Handler(mux)
	for range count {
		status = Send(h, NewRequest(addr, target, "")).Code
	}
	return status
}

// NewRequestLoop returns a function that serves the next of requests on each call, and
// discards the response. It first serves each request twice, so that its counters exist.
func NewRequestLoop(h http.Handler, requests []*http.Request) (serveNext func()) {
	w, i := DiscardWriter{}, 0
	serveNext = func() {
		clear(w)
		h.ServeHTTP(w, requests[i%len(requests)])
		i++
	}
	for range 2 * len(requests) {
		serveNext()
	}
	return serveNext
}

// SendConcurrently calls send on count goroutines, and counts the responses by status.
func SendConcurrently(count int, send func(i int) Response) map[int]int {
	return CountConcurrently(count, func(i int) int { return send(i).Code })
}

// CountConcurrently calls f on count goroutines, and counts each distinct result.
func CountConcurrently[T comparable](count int, f func(i int) T) map[T]int {
	var mu sync.Mutex
	var wg sync.WaitGroup
	counts := map[T]int{}
	for i := range count {
		wg.Go(func() {
			result := f(i)
			mu.Lock()
			defer mu.Unlock()
			counts[result]++
		})
	}
	wg.Wait()
	return counts
}
