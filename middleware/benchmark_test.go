package middleware_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

var workloads = []struct {
	name      string
	guards    []middleware.Guard
	maxAllocs float64
}{
	{"one rule", []middleware.Guard{newMinuteWindow("ip", keyfunc.IP, 1e9)}, 2},
	{"one rule and a ban", []middleware.Guard{abuseBan, newMinuteWindow("ip", keyfunc.IP, 1e9)}, 2},
	{"three rules", []middleware.Guard{newMinuteWindow("ip", keyfunc.IP, 1e9), newMinuteWindow("user", userKey, 1e9), newMinuteWindow("route", keyfunc.Route, 1e9)}, 4},
	{"recording the status", []middleware.Guard{ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 1e9, Per: time.Minute, Count: ratelimit.Successes}}, 3},
	{"refused", []middleware.Guard{newMinuteWindow("ip", keyfunc.IP, 1)}, 3},
}

// newRequestLoop returns a function that serves one of 1,000 clients on each call.
func newRequestLoop(t testing.TB, guards []middleware.Guard) func() {
	h := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", guards...).Handler(weirtest.OK)
	requests := make([]*http.Request, 1000)
	for i := range requests {
		requests[i] = weirtest.NewRequest(fmt.Sprintf("10.0.%d.%d", i/250, i%250), "/", "", "X-User", fmt.Sprint("user", i))
		requests[i].Pattern = "/"
	}
	return weirtest.NewRequestLoop(h, requests)
}

func TestDecisionAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector changes what allocates")
	}
	for _, w := range workloads {
		if got := testing.AllocsPerRun(5000, newRequestLoop(t, w.guards)); got > w.maxAllocs {
			t.Errorf("%s: %v allocations, expected at most %v", w.name, got, w.maxAllocs)
		}
	}
}

func BenchmarkDecision(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			next := newRequestLoop(b, w.guards)
			b.ReportAllocs()
			for b.Loop() {
				next()
			}
		})
	}
}
