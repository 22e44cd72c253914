package ratelimit_test

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

var sensitiveBreaker = ratelimit.Breaker{Name: "breaker", Failures: 1}

func TestBreakerOpensAndProbesAfterCooldown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, ratelimit.Breaker{Name: "g"}).Handler(queryHandler)
		countAdmitted(h, "do=500", 9)
		assertResponses(t, h, "do=404", "404")
		countAdmitted(h, "do=502", 9)
		assertResponses(t, h, "do=panic", "500", "503/30")
		time.Sleep(29 * time.Second)
		assertResponses(t, h, "", "503/1")
		time.Sleep(time.Second)
		assertResponses(t, h, "do=500", "500", "503/30")
		time.Sleep(30 * time.Second)
		statuses := weirtest.CountConcurrently(20, func(int) int { return sendQuery(h, "sleep=1s").Code })
		assertEqual(t, "admitted probes", statuses[200], 1)
		assertResponses(t, h, "do=500", "500", "500")
	})
}

func TestBreakerIgnoresClientErrorsAndDisconnects(t *testing.T) {
	h := newChain(t, sensitiveBreaker).Handler(queryHandler)
	for _, query := range []string{"do=401", "do=fail", "disconnect&do=500"} {
		sendQuery(h, query)
		assertResponses(t, h, "", "200")
	}
}

func TestBreakerWithCustomFailureStatuses(t *testing.T) {
	guard := sensitiveBreaker
	guard.FailureStatuses = []int{http.StatusGatewayTimeout}
	h := newChain(t, guard).Handler(queryHandler)
	assertResponses(t, h, "do=500", "500", "500")
	assertResponses(t, h, "do=504", "504", "503/30")

	chain := newChain(t, guard)
	must(chain.Allow(t.Context(), middleware.Job{})).Done(errors.New("failed"))
	assertResponses(t, chain.Handler(queryHandler), "", "503/30")
}

// lateRefusalGuard refuses, just before the handler, a request with the query parameter "refuse".
type lateRefusalGuard struct{}

func (lateRefusalGuard) Compile(middleware.Setup) (middleware.Rule, error) {
	return middleware.Rule{Name: "late", Check: func(r *middleware.Request) {
		if r.HTTP().URL.Query().Has("refuse") {
			r.BeforeHandler(func(r *middleware.Request) { r.Refuse(middleware.Unavailable("no", nil)) })
		}
	}}, nil
}

func TestRefusedRequestIsNeitherSuccessNorFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		window := newMinuteWindow(100)
		window.Costs.Func = getQueryCost
		h := newChain(t, ratelimit.Breaker{Name: "breaker", Failures: 2}, window, lateRefusalGuard{}).Handler(queryHandler)
		sendRefusedRequests := func() {
			assertResponses(t, h, "cost=999", "429", "429")
			assertResponses(t, h, "refuse", "503/1", "503/1")
		}
		assertResponses(t, h, "do=500", "500")
		sendRefusedRequests()
		assertResponses(t, h, "do=500", "500", "503/30")
		time.Sleep(30 * time.Second)
		sendRefusedRequests()
		assertResponses(t, h, "do=500", "500", "503/30") // the refused requests did not consume the probe
	})
}

func TestOpenBreakerRecordsOnlyLatestProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, sensitiveBreaker).Handler(queryHandler)
		go sendQuery(h, "sleep=35s")
		synctest.Wait()
		assertResponses(t, h, "do=500", "500")
		time.Sleep(30 * time.Second)
		go sendQuery(h, "sleep=1h")
		time.Sleep(29 * time.Second)
		assertResponses(t, h, "", "503/1")
		time.Sleep(time.Second)
		assertResponses(t, h, "", "200", "200")
		time.Sleep(time.Hour)
	})
}

func TestShadowBreakerOnlyReports(t *testing.T) {
	chain := newChain(t, middleware.Shadow(sensitiveBreaker))
	assertResponses(t, chain.Handler(queryHandler), "do=500", "500", "500")
	result, _ := decision.Of(acquirePermit(t, chain).Request())
	assertEqual(t, "shadow refusals", len(result.Shadowed), 1)
}
