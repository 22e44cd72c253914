package captcha_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

const (
	firstIP  = "203.0.113.9"
	secondIP = "198.51.100.7"

	// The results of getOutcome.
	admitted    = "admitted"
	required    = "captcha_required"
	wrong       = "captcha_wrong"
	expired     = "captcha_expired"
	unavailable = "captcha_unavailable"
	rateLimited = "rate_limited"
	banned      = "banned"
)

// banOnFirstStrike makes every strike visible as a ban.
var banOnFirstStrike = ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 1}

// privateBackend gives each engine its own memory store on the system clock.
var privateBackend weirtest.Backend

func newFormRequest(addr string, fields url.Values) *http.Request {
	return weirtest.NewRequest(addr, "POST /", fields.Encode(), "Content-Type", "application/x-www-form-urlencoded")
}

// newAnswerRequest returns a request with the answer, if any, in [captcha.Header].
func newAnswerRequest(addr, target, answer string) *http.Request {
	r := weirtest.NewRequest(addr, "POST "+target, "")
	if answer != "" {
		r.Header.Set(captcha.Header, answer)
	}
	return r
}

// newScriptedRequest returns a request with a command for [weirtest.ScriptedHandler].
func newScriptedRequest(addr, command, answer string) *http.Request {
	r := newAnswerRequest(addr, "/", answer)
	r.Header.Set("Do", command)
	return r
}

// getOutcome sends r, and returns the code of its refusal, or admitted.
func getOutcome(s *weirtest.Server, r *http.Request) string {
	return cmp.Or(weirtest.Send(s, r).ProblemCode, admitted)
}

func assertOutcome(t testing.TB, s *weirtest.Server, r *http.Request, expected string) {
	t.Helper()
	if got := getOutcome(s, r); got != expected {
		t.Fatalf("got %s, expected %s", got, expected)
	}
}

// assertAnswer sends answer from addr, and asserts the outcome.
func assertAnswer(t testing.TB, s *weirtest.Server, addr, answer, expected string) {
	t.Helper()
	assertOutcome(t, s, newAnswerRequest(addr, "/", answer), expected)
}

// stubVerifier uses only the exported API. It accepts answers with the prefix
// "correct", and fails for the answer "outage".
type stubVerifier struct {
	remote bool
	calls  *atomic.Int64
}

func (v stubVerifier) Method(engine *middleware.Engine) (captcha.Method, error) {
	return captcha.Method{Kind: "stub", Fields: []string{"stub"}, Remote: v.remote,
		Hints: map[string]string{"site_key": "public", "unset": ""},
		Verify: func(_ context.Context, a captcha.Answer) (captcha.Ticket, error) {
			if v.calls != nil {
				v.calls.Add(1)
			}
			switch answer := a.Values[0]; {
			case answer == "outage":
				return captcha.Ticket{}, errors.New("injected provider failure")
			case strings.HasPrefix(answer, "correct"):
				return captcha.Ticket{ID: answer, Issued: engine.Now(), Expires: engine.Now().Add(24 * time.Hour)}, nil
			}
			return captcha.Ticket{}, captcha.ErrWrong
		}}, nil
}

func requireAlways(v captcha.Verifier) captcha.Challenge {
	return captcha.Challenge{Name: "human", Verifier: v}
}

func requireAfter(threshold int, v captcha.Verifier) captcha.Challenge {
	return captcha.Challenge{Name: "human", Key: keyfunc.IP, After: threshold, Within: time.Hour, Verifier: v}
}
