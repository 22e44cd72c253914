package ratelimit_test

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

type guardList = []middleware.Guard

const clientIP = "192.0.2.1"

var (
	clientKeys = middleware.Keys{keyfunc.IP: clientIP}
	userKey    = keyfunc.Field("user")
	planKey    = keyfunc.Field("plan")
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newChain builds a chain on a private memory store, with the system clock or that of a synctest bubble.
func newChain(t testing.TB, guards ...middleware.Guard) *middleware.Chain {
	t.Helper()
	return newChainOn(t, weirtest.Backend{}, guards...)
}

// newChainOn builds a chain on one more engine of b.
func newChainOn(t testing.TB, b weirtest.Backend, guards ...middleware.Guard) *middleware.Chain {
	t.Helper()
	return weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "test", guards...)
}

func newMinuteWindow(limit int) ratelimit.Window {
	return ratelimit.Window{Name: "g", Key: keyfunc.IP, Limit: limit, Per: time.Minute}
}

// queryHandler extends [weirtest.ScriptedHandler] with the query parameters
// sleep=DURATION, setcost=COST, disconnect, and disconnectlast, which follows the script.
var queryHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if query.Has("sleep") {
		time.Sleep(must(time.ParseDuration(query.Get("sleep"))))
	}
	if query.Has("setcost") {
		decision.SetCost(r, "g", int64(getQueryInt(r, "setcost")))
	}
	if query.Has("disconnect") {
		disconnectClient(r)
	}
	weirtest.ScriptedHandler(w, r)
	if query.Has("disconnectlast") {
		disconnectClient(r)
	}
})

type cancelContextKey struct{}

// disconnectClient cancels the context of a request from sendQuery.
func disconnectClient(r *http.Request) { r.Context().Value(cancelContextKey{}).(context.CancelFunc)() }

func getQueryInt(r *http.Request, name string) int {
	n, _ := strconv.Atoi(r.URL.Query().Get(name))
	return n
}

func getQueryCost(r *http.Request) int { return getQueryInt(r, "cost") }

// sendQuery sends one request from clientIP. The query parameter "do" holds the commands
// for [weirtest.ScriptedHandler]. The command "panic" results in status 500.
func sendQuery(h http.Handler, query string) weirtest.Response {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	req := weirtest.NewRequest(clientIP, "/?"+query, "", "Do", must(url.ParseQuery(query)).Get("do"))
	return weirtest.Send(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			switch value := recover(); value {
			case nil:
			case "panic":
				w.WriteHeader(http.StatusInternalServerError)
			default:
				panic(value)
			}
		}()
		h.ServeHTTP(w, r)
	}), req.WithContext(context.WithValue(ctx, cancelContextKey{}, cancel)))
}

// assertResponses sends query once for each expected response. A response is written
// as its status, followed by a slash and Retry-After if it has that header: "429/40".
func assertResponses(t *testing.T, h http.Handler, query string, expectedResponses ...string) {
	t.Helper()
	for i, expected := range expectedResponses {
		response := sendQuery(h, query)
		got := strconv.Itoa(response.Code)
		if retryAfter := response.Header().Get("Retry-After"); retryAfter != "" {
			got += "/" + retryAfter
		}
		if got != expected {
			t.Fatalf("request %d of ?%s: got %s, expected %s\n%s", i+1, query, got, expected, response.Body)
		}
	}
}

// countAdmitted sends requestCount requests in sequence, and counts those with status 200.
func countAdmitted(h http.Handler, query string, requestCount int) (admitted int) {
	for range requestCount {
		if sendQuery(h, query).Code == http.StatusOK {
			admitted++
		}
	}
	return admitted
}

// getUsage returns the amount charged to clientIP by the chain's first guard.
func getUsage(t *testing.T, chain *middleware.Chain) int64 {
	t.Helper()
	return must(chain.Inspect(t.Context(), clientKeys))[0].Result().Used
}

func assertEqual[T comparable](t *testing.T, label string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, expected %v", label, got, expected)
	}
}
