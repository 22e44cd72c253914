package admin_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const (
	highLimit              = 1 << 30
	ipv4Format, ipv6Format = "10.0.%d.%d:1234", "[2001:db8:%d:%d::1]:1234"
)

var workloads = []struct {
	name   string
	guards []middleware.Guard
}{
	{"admitted", []middleware.Guard{newHourlyWindow("ip", keyfunc.IP, highLimit)}},
	{"refused", []middleware.Guard{newHourlyWindow("ip", keyfunc.IP, 1)}},
	{"denied", []middleware.Guard{denyAll}},
	{"shadow", []middleware.Guard{middleware.Shadow(newHourlyWindow("ip", keyfunc.IP, 1))}},
	{"budget", []middleware.Guard{ratelimit.Window{Name: "all", Key: keyfunc.Global, Limit: highLimit, Per: time.Hour}}},
}

// newGuardedHandler returns a handler on a memory store. If observed is true, metrics and admin observe its engine.
func newGuardedHandler(t testing.TB, observed bool, guards []middleware.Guard) http.Handler {
	var instance *weirtest.Instance
	if observed {
		instance = newFixture(t, middleware.Config{}).Instance
		metrics.New(instance.Engine, metrics.Config{})
	} else {
		instance = weirtest.NewInstance(t, middleware.Config{})
	}
	return instance.NewChain("api", guards...).Handler(weirtest.OK)
}

// newSender returns a function that sends one request, from each of 256 addresses in turn.
func newSender(h http.Handler, format string, network int) func() {
	var requests [256]*http.Request
	for i := range requests {
		requests[i] = httptest.NewRequest(http.MethodGet, "/", nil)
		requests[i].RemoteAddr = fmt.Sprintf(format, network%256, i)
	}
	w, next := weirtest.DiscardWriter{}, uint8(0)
	return func() {
		clear(w)
		h.ServeHTTP(w, requests[next])
		next++
	}
}

func TestObserversAddNoAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector empties pools at random")
	}
	for _, workload := range workloads {
		for _, addrFormat := range []string{ipv4Format, ipv6Format} {
			countAllocs := func(observed bool) float64 {
				send := newSender(newGuardedHandler(t, observed, workload.guards), addrFormat, 0)
				for range 512 {
					send()
				}
				return testing.AllocsPerRun(400, send) // few enough that no refusal is skipped by sampling
			}
			countAllocs(false) // warms up any process-wide caches
			if with, without := countAllocs(true), countAllocs(false); with > without {
				t.Errorf("%s, %s: %v allocations, and %v without metrics and admin", workload.name, addrFormat, with, without)
			}
		}
	}
}

// BenchmarkOverhead compares a chain with and without observers. Run it with -cpu 1,N.
func BenchmarkOverhead(b *testing.B) {
	for _, workload := range workloads {
		b.Run(workload.name, func(b *testing.B) {
			newSenders := func(observed bool) func(int) func() {
				h := newGuardedHandler(b, observed, workload.guards)
				return func(network int) func() { return newSender(h, ipv4Format, network) }
			}
			testenv.CompareSpeed(b, newSenders(false), newSenders(true))
		})
	}
}
