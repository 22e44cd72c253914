package keyfunc_test

import (
	"context"
	"io"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
)

type workload struct {
	name      string
	maxAllocs float64
	run       func()
}

// newWorkloads returns the calls that the engine makes per request: Key, SaveValues and Reset.
func newWorkloads(tb testing.TB) []workload {
	tb.Helper()
	newIteration := func(k keyfunc.Key, template *keyfunc.Request) func() {
		r, values := new(keyfunc.Request), new(keyfunc.Values)
		return func() {
			r.HTTP, r.Source, r.Next = template.HTTP, template.Source, template.Next
			if _, err := r.Key(k); err != nil {
				tb.Fatal(err)
			}
			*values = keyfunc.Values{}
			r.SaveValues(values)
			r.Reset()
		}
	}
	directSource := newSource(keyfunc.SourceConfig{})
	headers := []string{"Accept: */*", "Accept-Encoding: gzip", "User-Agent: curl", "X-Api-Token: abc", "Authorization: Bearer abc"}

	router, routeContext := chi.NewRouter(), chi.NewRouteContext()
	router.Post("/users/{id}", weirtest.OK)
	routeContext.Routes = router
	routed, unrouted := newRequest("/users/1", ""), newRequest("/users/1", "")
	routed.HTTP.Pattern, routed.Next = "POST /users/{id}", weirtest.OK
	unrouted.HTTP = unrouted.HTTP.WithContext(context.WithValue(tb.Context(), chi.RouteCtxKey, routeContext))

	const text = `{"name":"Alice","tags":["a","b"],"address":{"city":"Shanghai"},"phone":"13800138000"}`
	jsonRequest, body := newRequest("/", text, jsonContentType), strings.NewReader(text)
	jsonRequest.HTTP.Body = io.NopCloser(body)
	evaluateField := newIteration(phoneKey, jsonRequest)

	return []workload{
		{"IP", 0, newIteration(keyfunc.IP, newRequest("/", "", headers...))},
		{"IP/private", 0, newIteration(keyfunc.IP, newRequestFrom(directSource, "10.0.0.1:50001", headers...))},
		{"IP/X-Forwarded-For", 0, newIteration(keyfunc.IP,
			newRequestFrom(newProxiedSource(""), proxyAddr, "X-Forwarded-For: 203.0.113.9, 10.0.0.1"))},
		{"IP/Forwarded", 0, newIteration(keyfunc.IP,
			newRequestFrom(newProxiedSource("Forwarded"), proxyAddr, "Forwarded: for=203.0.113.9;proto=https"))},
		{"IP/v6", 1, newIteration(keyfunc.IP, newRequestFrom(directSource, "[2001:db8:1:2::1]:50001"))},
		{"Header", 0, newIteration(keyfunc.Header("X-Api-Token"), newRequest("/", "", headers...))},
		{"Header/Authorization", 0, newIteration(keyfunc.Header("Authorization"), newRequest("/", "", headers...))},
		{"Route", 0, newIteration(keyfunc.Route, routed)},
		{"Route/chi root", 0, newIteration(keyfunc.Route, unrouted)},
		{"Join", 2, newIteration(keyfunc.Join(keyfunc.IP, keyfunc.Route), routed)},
		{"Field/JSON", 3, func() { body.Reset(text); evaluateField() }},
	}
}

func TestKeyAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector empties pools at random")
	}
	for _, c := range newWorkloads(t) {
		if got := testing.AllocsPerRun(100, c.run); got > c.maxAllocs {
			t.Errorf("%s allocates %v times, expected at most %v", c.name, got, c.maxAllocs)
		}
	}
}

func BenchmarkKey(b *testing.B) {
	for _, c := range newWorkloads(b) {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}
