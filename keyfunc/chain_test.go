package keyfunc_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/ratelimit"
)

func TestKeysInNestedChainsOverHTTP(t *testing.T) {
	account := keyfunc.Normalize(keyfunc.Field("user"), keyfunc.FoldAccount)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orgs/{id}", func(w http.ResponseWriter, r *http.Request) {
		name, _ := decision.Key(r, account)
		route, _ := decision.Key(r, keyfunc.Route)
		addr, _ := decision.Addr(r)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s|%s|%s|%s", name, route, addr, body)
	})
	outer := ratelimit.Limit(100, time.Hour, keyfunc.Join(keyfunc.Route, keyfunc.Field("user")))
	inner := ratelimit.Limit(1, time.Hour, keyfunc.Join(keyfunc.Path("id"), account))
	server := httptest.NewServer(outer(inner(mux)))
	defer server.Close()

	for _, c := range []struct {
		path, body string
		status     int
		expected   string
	}{
		{"/orgs/a", `{"user":"Alice"}`, 200, `alice|POST /orgs/{id}|127.0.0.1|{"user":"Alice"}`},
		{"/orgs/%61", `{"USER":" alice"}`, 429, "retry_after"},
		{"/orgs/b", `{"user":"alice"}`, 200, "alice|"},
		{"/orgs/a?user=bob", `{"user":"alice"}`, 400, "invalid_key"},
		{"/orgs/a", `{}`, 400, "field user is missing"},
	} {
		chunkedBody := io.MultiReader(strings.NewReader(c.body)) // hides the length from the client
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+c.path, chunkedBody)
		response, err := server.Client().Do(r)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.StatusCode != c.status || !strings.Contains(string(body), c.expected) {
			t.Errorf("%s %s: got %d %s", c.path, c.body, response.StatusCode, body)
		}
	}
}
