package policy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// A workload has 1,000 routes, or a mounted chain if pattern is empty. pattern and target
// are format strings for the route's index. fallback is an optional additional route.
type workload struct{ name, pattern, target, fallback string }

var workloads = []workload{
	{"mounted", "", "/%d", ""},
	{"literal", "/api/v1/thing%d", "/api/v1/thing%d", ""},
	{"subtree", "/api/thing%d/", "/api/thing%d/a/b", ""},
	{"wildcard", "GET /api/thing%d/{id}", "/api/thing%d/42?page=2", ""},
	{"file name", "GET /api/thing%d/{id}", "/api/thing%d/Report.pdf", ""},
	{"fallback", "GET /api/thing%d/{id}", "/api/thing%d/42?page=2", "/"},
	{"uppercase", "/api/thing%d/", "/api/Other%d/a", "/"},
}

func (w workload) buildGoHandler(t testing.TB) http.Handler {
	chain := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", ban.Escalating{Name: "abuse", Key: keyfunc.IP},
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 1e9, Per: time.Minute})
	if w.pattern == "" {
		return chain.Handler(weirtest.OK)
	}
	mux := http.NewServeMux()
	for i := range 1000 {
		mux.Handle(fmt.Sprintf(w.pattern, i), chain.Handler(weirtest.OK))
	}
	if w.fallback != "" {
		mux.Handle(w.fallback, chain.Handler(weirtest.OK))
	}
	return mux
}

func (w workload) buildPolicyHandler(t testing.TB) http.Handler {
	var text strings.Builder
	text.WriteString("chains:\n  api: [{ban: {name: abuse, key: ip}}, {window: {name: ip, key: ip, limit: 1_000_000_000, per: 1m}}]\n")
	if w.pattern == "" {
		return mountChain(t, parsePolicy(t, text.String()), "api", weirtest.OK)
	}
	text.WriteString("routes:\n")
	for i := range 1000 {
		fmt.Fprintf(&text, "  - {match: %q, chain: api}\n", fmt.Sprintf(w.pattern, i))
	}
	if w.fallback != "" {
		fmt.Fprintf(&text, "  - {match: %q, chain: api}\n", w.fallback)
	}
	return newPolicyHandler(t, parsePolicy(t, text.String()), weirtest.OK)
}

// newRequestLoop returns a function that serves one of 1,000 clients on each call.
func (w workload) newRequestLoop(h http.Handler) func() {
	requests := make([]*http.Request, 1000)
	for i := range requests {
		requests[i] = weirtest.NewRequest(fmt.Sprintf("198.18.%d.%d", i/250, i%250), fmt.Sprintf(w.target, i), "",
			"Accept", "*/*", "Accept-Encoding", "gzip", "Accept-Language", "en", "Cookie", "a=b", "User-Agent", "test")
	}
	return weirtest.NewRequestLoop(h, requests)
}

func TestRoutingAddsNoAllocs(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("the race detector changes what allocates")
	}
	baseline := testing.AllocsPerRun(2000, workloads[0].newRequestLoop(workloads[0].buildGoHandler(t)))
	for _, w := range workloads {
		if got := testing.AllocsPerRun(2000, w.newRequestLoop(w.buildPolicyHandler(t))); got > baseline {
			t.Errorf("%s: %v allocations, and the chain without a policy has %v", w.name, got, baseline)
		}
	}
}

func BenchmarkFileAgainstGo(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			newLoopFactory := func(h http.Handler) func(int) func() {
				return func(int) func() { return w.newRequestLoop(h) }
			}
			testenv.CompareSpeed(b, newLoopFactory(w.buildGoHandler(b)), newLoopFactory(w.buildPolicyHandler(b)))
		})
	}
}
