package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

func TestOutcome(t *testing.T) {
	type outcome = middleware.Outcome
	for name, c := range map[string]struct {
		handler  http.HandlerFunc
		expected outcome
	}{
		"nothing written": {weirtest.OK, outcome{Status: 200, NoResponse: true}},
		"early hints": {func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusNotFound)
		},
			outcome{Status: 404, Failed: true}},
		"body before status": {func(w http.ResponseWriter, _ *http.Request) {
			w.Write(nil)
			w.WriteHeader(http.StatusInternalServerError)
		},
			outcome{Status: 200}},
		"a panic": {func(http.ResponseWriter, *http.Request) { panic("boom") }, outcome{Status: 500, NoResponse: true, Panicked: true, Failed: true}},
		"Fail":    {func(_ http.ResponseWriter, r *http.Request) { decision.Fail(r) }, outcome{Status: 200, NoResponse: true, Failed: true, Reported: true}},
		"reports": {func(_ http.ResponseWriter, r *http.Request) {
			decision.Refund(r, "another")
			decision.SetCost(r, "watch", 7)
			decision.Strike(r, "probing")
		}, outcome{Status: 200, NoResponse: true, Cost: 7, HasCost: true, Strikes: 1, Reason: "probing"}},
	} {
		t.Run(name, func(t *testing.T) {
			e, _ := newMemoryEngine(t, middleware.Config{})
			var got outcome
			h := weirtest.NewChain(t, e, "api", ruleGuard{Name: "watch", Key: keyfunc.IP, Watch: true,
				Meter:  store.Meter{Kind: store.Window, Per: time.Minute},
				Check:  func(r *middleware.Request) { r.Take(1, 1) },
				Settle: func(_ *middleware.Request, _ *store.Op, o outcome) { got = o },
			}).Handler(c.handler)
			defer func() {
				if panicked := recover() != nil; got != c.expected || panicked != c.expected.Panicked {
					t.Errorf("got %+v (panic propagated: %v), expected %+v", got, panicked, c.expected)
				}
			}()
			weirtest.Get(h, clientIP)
		})
	}
}

func TestRefundSkipsOuterChain(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		e := weirtest.NewEngineOn(t, b)
		outer, inner := weirtest.NewChain(t, e, "outer", newMinuteWindow("outer", keyfunc.IP, 3)), weirtest.NewChain(t, e, "inner", newMinuteWindow("ip", keyfunc.IP, 1))
		h := outer.Handler(inner.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			decision.Refund(r)
			decision.Refund(r)
		})))
		for range 3 {
			weirtest.Get(h, clientIP).AssertAdmitted(t)
		}
		if response := weirtest.Get(h, clientIP); response.Rule != "outer" {
			t.Errorf("got %s", response.Body)
		}
	})
}

func TestRefusalAfterChargeIsRefunded(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var deferredOutcomes []middleware.Outcome
		c := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", newMinuteWindow("ip", keyfunc.IP, 1), ruleGuard{Name: "late", Key: userKey.Optional(),
			Meter: store.Meter{Kind: store.Counter, Per: time.Minute},
			Check: func(r *middleware.Request) {
				r.Take(1, 1)
				r.Defer(func(o middleware.Outcome) { deferredOutcomes = append(deferredOutcomes, o) })
			},
			OnCharged: func(r *middleware.Request, _ *store.Op) { r.Refuse(middleware.Unavailable("busy", nil)) },
		})
		for range 2 {
			weirtest.Get(c.Handler(weirtest.OK), clientIP, "X-User", "alice").AssertStatus(t, 503, "busy")
		}
		weirtest.Get(c.Handler(weirtest.OK), clientIP).AssertAdmitted(t)
		if len(deferredOutcomes) != 2 || !deferredOutcomes[0].Refused {
			t.Errorf("Defer saw %+v", deferredOutcomes)
		}
	})
}

func TestJobsShareCountersWithRequests(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		c := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", newMinuteWindow("user", userKey, 2))
		job := middleware.Job{Keys: middleware.Keys{keyfunc.Header("x-user"): "alice"}}
		permit, err := c.Allow(t.Context(), job)
		if err != nil {
			t.Fatal(err)
		}
		permit.Done(nil)
		permit.Done(nil)
		weirtest.Get(c.Handler(weirtest.OK), clientIP, "X-User", "alice").AssertAdmitted(t)
		_, err = c.Allow(t.Context(), job)
		if f, ok := errors.AsType[*middleware.Refusal](err); !ok || f.RetryAfter != time.Minute {
			t.Errorf("the third got %v", err)
		}
		if _, err := c.Wait(t.Context(), middleware.Job{}); err == nil || err.Error() != "weir: refused by user: header X-User is missing" {
			t.Errorf("a job without its key got %v", err)
		}
	})
}

func TestWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "jobs", newMinuteWindow("all", keyfunc.Global, 2))
		start := time.Now()
		for range 5 {
			permit, err := c.Wait(t.Context(), middleware.Job{})
			if err != nil {
				t.Fatal(err)
			}
			permit.Done(nil)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := c.Wait(ctx, middleware.Job{Cost: 2}); err == nil || time.Since(start) != 2*time.Minute {
			t.Errorf("after %v, a delay beyond the deadline returned %v", time.Since(start), err)
		}
	})
}

func TestInspectResetAndGiveBack(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		c := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", ban.Deny{Name: "deny", Ranges: []string{otherIP}},
			newMinuteWindow("ip", keyfunc.IP, 2), newMinuteWindow("user", userKey, 9), newMinuteWindow("all", keyfunc.Global, 9))
		assertCounts := func(addr string, used map[string]int64, refusing string) {
			t.Helper()
			counts, err := c.Inspect(t.Context(), middleware.Keys{keyfunc.IP: addr})
			if err != nil || len(counts) != len(used) {
				t.Fatalf("got %d counts and %v, expected %v", len(counts), err, used)
			}
			for _, count := range counts {
				if count.Result().Used != used[count.Guard()] || count.Refusing() != (count.Guard() == refusing) {
					t.Errorf("%s has %+v", count.Guard(), count.Result())
				}
				if count.Used()+count.Remaining() != count.Limit() || (count.RetryAfter() == time.Minute) != (count.Guard() == "ip" && refusing == "ip") {
					t.Errorf("%s has %d remaining and a retry delay of %v", count.Guard(), count.Remaining(), count.RetryAfter())
				}
			}
		}
		for range 2 {
			weirtest.Get(c.Handler(weirtest.OK), clientIP, "X-User", "alice").AssertAdmitted(t)
		}
		assertCounts(clientIP, map[string]int64{"ip": 2, "all": 2}, "ip")
		assertCounts(otherIP, map[string]int64{"deny": 0, "ip": 0, "all": 2}, "deny")
		keys := middleware.Keys{keyfunc.IP: "::ffff:" + clientIP}
		if err := c.GiveBack(t.Context(), keys, "ip", 1); err != nil {
			t.Fatal(err)
		}
		assertCounts(clientIP, map[string]int64{"ip": 1, "all": 2}, "")
		if err := c.Reset(t.Context(), keys); err != nil {
			t.Fatal(err)
		}
		assertCounts(clientIP, map[string]int64{"ip": 0, "all": 2}, "")
		if err := c.Reset(t.Context(), keys, "user"); err == nil {
			t.Error("a guard whose key was not given was reset")
		}
	})
}

func TestUploadedFilesAreRemoved(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	countFiles := func() int {
		entries, _ := os.ReadDir(dir)
		return len(entries)
	}
	h := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", abuseBan).Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := r.ParseMultipartForm(1); err != nil || countFiles() != 1 {
			t.Errorf("the upload returned %d files and %v", countFiles(), err)
		}
	}))
	const body = "--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ncontent\r\n--b--\r\n"
	weirtest.Send(h, weirtest.NewRequest(clientIP, "POST /", body, "Content-Type", "multipart/form-data; boundary=b"))
	if countFiles() != 0 {
		t.Error("the upload is still on disk")
	}
}

func TestResetSkipsSubnetCounters(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		net := keyfunc.Subnet(24, 48)
		c := weirtest.NewChain(t, weirtest.NewEngineOn(t, b), "api", newMinuteWindow("ip", keyfunc.IP, 9), newMinuteWindow("net", net, 9),
			newMinuteWindow("net-all", keyfunc.Join(net, keyfunc.Global), 9), newMinuteWindow("net-ip", keyfunc.Join(net, keyfunc.IP), 9))
		weirtest.Get(c.Handler(weirtest.OK), clientIP).AssertAdmitted(t)
		keys := middleware.Keys{keyfunc.IP: clientIP}
		if err := c.Reset(t.Context(), keys); err != nil {
			t.Fatal(err)
		}
		counts, err := c.Inspect(t.Context(), keys)
		if err != nil || len(counts) != 4 {
			t.Fatalf("got %d counts and %v", len(counts), err)
		}
		for _, count := range counts {
			if expected := map[string]int64{"net": 1, "net-all": 1}[count.Guard()]; count.Used() != expected {
				t.Errorf("%s has %d, expected %d", count.Guard(), count.Used(), expected)
			}
		}
	})
}
