package preset_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/sms"
)

const (
	clientIP    = "203.0.113.9"
	phone       = "13800138000" // also the account name
	warningText = "no status was observed"
)

// A guardsFunc returns a preset that admits one failure.
type guardsFunc func(successStatus int) []middleware.Guard

// forEachPreset runs test for both presets that check a credential, on each store.
func forEachPreset(t *testing.T, test func(*testing.T, weirtest.Backend, guardsFunc)) {
	for name, newGuards := range map[string]guardsFunc{
		"login": func(status int) []middleware.Guard {
			return login.Guards(login.Config{Field: "phone", SuccessStatuses: []int{status}, Failures: 1})
		},
		"sms": func(status int) []middleware.Guard {
			return sms.VerifyGuards(sms.Config{Region: "CN", SuccessStatuses: []int{status}, Guesses: 1})
		},
	} {
		t.Run(name, func(t *testing.T) {
			weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) { test(t, b, newGuards) })
		})
	}
}

func newAttempt(addr, phone, script string) *http.Request {
	return weirtest.NewRequest(addr, "POST /?phone="+phone, "", "Do", script)
}

// serveWithDecide does what Chain.Handler does, in the way of a framework adapter.
func serveWithDecide(chain *middleware.Chain, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		permit, refusal := chain.Decide(w, r)
		if refusal != nil {
			chain.WriteRefusal(w, r, refusal)
			return
		}
		recorder := &statusRecorder{ResponseWriter: w}
		panicked := true
		defer func() { permit.Settle(middleware.HandlerResult{Status: recorder.status, Panicked: panicked}) }()
		next.ServeHTTP(recorder, permit.Request())
		panicked = false
	})
}

type statusRecorder struct {
	http.ResponseWriter
	status int
}

func (r *statusRecorder) WriteHeader(status int) { r.status = status }

func TestUnknownOutcomeIsFailure(t *testing.T) {
	adapters := map[string]func(*middleware.Chain, http.Handler) http.Handler{
		"Handler": (*middleware.Chain).Handler, "Decide": serveWithDecide,
	}
	tests := []struct {
		name           string
		successStatus  int
		script         string
		disconnects    bool
		expectFailure  bool
		expectWarnings int
	}{
		{name: "no status", successStatus: 200, expectFailure: true, expectWarnings: 1},
		{name: "no status and 200 not listed", successStatus: 204, expectFailure: true},
		{name: "no status and Succeed", successStatus: 200, script: "succeed"},
		{name: "no status and Fail", successStatus: 200, script: "fail", expectFailure: true},
		{name: "explicit 200", successStatus: 200, script: "200"},
		{name: "panic", successStatus: 200, script: "panic", expectFailure: true},
		{name: "disconnect", successStatus: 200, disconnects: true, expectFailure: true},
	}
	forEachPreset(t, func(t *testing.T, b weirtest.Backend, newGuards guardsFunc) {
		for adapterName, adapt := range adapters {
			for _, test := range tests {
				name, instance := adapterName+", "+test.name, weirtest.NewInstance(t, b.NewConfig())
				chain := instance.NewChain(name, newGuards(test.successStatus)...)
				for i := range 2 { // two clients, and at most one warning
					addr, phone := fmt.Sprint("203.0.113.", i), fmt.Sprint("1380013800", i)
					ctx, cancel := context.WithCancel(t.Context())
					h := adapt(chain, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if test.disconnects {
							cancel()
						}
						weirtest.ScriptedHandler(w, r)
					}))
					func() {
						defer func() { _ = recover() }()
						weirtest.Send(h, newAttempt(addr, phone, test.script).WithContext(ctx))
					}()
					cancel()
					response := weirtest.Send(chain.Handler(weirtest.ScriptedHandler), newAttempt(addr, phone, "succeed"))
					if failed := response.Code == http.StatusTooManyRequests; failed != test.expectFailure {
						t.Errorf("%s: the next attempt got %d, expected failure: %t", name, response.Code, test.expectFailure)
					}
				}
				warnings := instance.Log.FindLines(warningText)
				if len(warnings) != test.expectWarnings {
					t.Errorf("%s: got the warnings %q, expected %d", name, warnings, test.expectWarnings)
				}
				for _, line := range warnings {
					for _, expected := range []string{"level=WARN", "write the status inside the chain", "decision.Succeed", name} {
						if !strings.Contains(line, expected) {
							t.Errorf("%s: the warning %q lacks %q", name, line, expected)
						}
					}
				}
			}
		}
	})
}

func TestJobSucceedsOnlyWithKnownOutcome(t *testing.T) {
	job := middleware.Job{Keys: middleware.Keys{keyfunc.IP: clientIP, keyfunc.Field("phone"): phone}}
	forEachPreset(t, func(t *testing.T, b weirtest.Backend, newGuards guardsFunc) {
		for name, test := range map[string]struct {
			settle        func(*middleware.Permit)
			expectFailure bool
		}{
			"Done(nil)":         {func(p *middleware.Permit) { p.Done(nil) }, false},
			"Done(err)":         {func(p *middleware.Permit) { p.Done(errors.New("wrong credential")) }, true},
			"Settle, no status": {func(p *middleware.Permit) { p.Settle(middleware.HandlerResult{}) }, true},
		} {
			chain := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), name, newGuards(http.StatusOK)...)
			permit, err := chain.Allow(t.Context(), job)
			if err != nil {
				t.Fatal(err)
			}
			test.settle(permit)
			if permit, err = chain.Allow(t.Context(), job); err == nil {
				permit.Done(nil)
			}
			if (err != nil) != test.expectFailure {
				t.Errorf("%s: the next job got %v, expected failure: %t", name, err, test.expectFailure)
			}
		}
	})
}

func TestUnknownOutcomeDoesNotRefundCode(t *testing.T) {
	const sameRangePhone = "13800138001"
	config := sms.Config{Region: "CN", DailyBudget: 10, RangeBudget: 1, SuccessStatuses: []int{http.StatusOK}}
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		sendServer, verifyServer := weirtest.NewServer(t, b, sms.Guards(config)...), weirtest.NewServer(t, b, sms.VerifyGuards(config)...)
		weirtest.Send(sendServer, newAttempt(clientIP, phone, "")).AssertAdmitted(t)
		for _, h := range []http.Handler{verifyServer, serveWithDecide(verifyServer.Chain, weirtest.OK)} {
			weirtest.Send(h, newAttempt(clientIP, phone, "")).AssertAdmitted(t)
			weirtest.AssertRefusedBy(t, weirtest.Send(sendServer, newAttempt(clientIP, sameRangePhone, "")), "sms-range")
		}
		weirtest.Send(verifyServer, newAttempt(clientIP, phone, "200")).AssertAdmitted(t)
		weirtest.Send(sendServer, newAttempt(clientIP, sameRangePhone, "")).AssertAdmitted(t)
	})
}
