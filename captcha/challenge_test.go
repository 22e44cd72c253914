package captcha_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func TestCaptchaIsRequiredAboveThreshold(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b, requireAfter(2, stubVerifier{}))
		assertAnswer(t, s, firstIP, "", admitted)
		assertAnswer(t, s, firstIP, "incorrect", admitted) // below the threshold, the answer is ignored
		assertAnswer(t, s, firstIP, "", required)
		assertAnswer(t, s, secondIP, "", admitted)
		assertAnswer(t, s, firstIP, "correct", admitted)
		assertAnswer(t, s, firstIP, "", required)
		b.Clock.Advance(time.Hour)
		assertAnswer(t, s, firstIP, "", admitted)
	})
}

func TestOnlyWrongAnswerIsStrike(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b, requireAlways(stubVerifier{}), ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 2})
		for range 10 {
			assertAnswer(t, s, firstIP, "", required)
			assertAnswer(t, s, firstIP, "outage", unavailable)
			b.Clock.Advance(time.Second)
		}
		assertAnswer(t, s, firstIP, "incorrect", wrong)
		assertAnswer(t, s, firstIP, "correct", admitted)
		assertAnswer(t, s, firstIP, "correct", banned) // a used answer is a strike
		assertAnswer(t, s, firstIP, "correct again", banned)
		assertAnswer(t, s, secondIP, "correct again", admitted)
	})
}

func TestRateLimitRefusesWithoutConsumingAnswer(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var calls atomic.Int64
		s := weirtest.NewServer(t, b, requireAlways(stubVerifier{calls: &calls}),
			ratelimit.Window{Name: "rate", Key: keyfunc.IP, Limit: 1, Per: time.Minute})
		assertAnswer(t, s, firstIP, "", required) // not charged to the rate limit
		assertAnswer(t, s, firstIP, "correct 1", admitted)
		assertAnswer(t, s, firstIP, "", rateLimited)
		assertAnswer(t, s, firstIP, "correct 2", rateLimited)
		if n := calls.Load(); n != 1 {
			t.Fatalf("%d answers were verified, expected 1", n)
		}
		b.Clock.Advance(time.Minute)
		assertAnswer(t, s, firstIP, "correct 1", wrong) // not charged either
		assertAnswer(t, s, firstIP, "correct 2", admitted)
	})
}

func TestThresholdCountsOnlyFailures(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		g := requireAfter(2, stubVerifier{})
		g.Count = ratelimit.Failures
		s := weirtest.NewServer(t, b, g)
		assertOutcome(t, s, newScriptedRequest(firstIP, "401", ""), admitted)
		for range 5 {
			assertAnswer(t, s, firstIP, "", admitted)
		}
		assertOutcome(t, s, newScriptedRequest(firstIP, "401", ""), admitted)
		assertAnswer(t, s, firstIP, "", required)
		assertAnswer(t, s, firstIP, "correct", admitted)
		assertAnswer(t, s, firstIP, "correct", wrong) // the success refunded the request, but not the answer
		assertAnswer(t, s, firstIP, "", required)     // the earlier failures still count

		got := weirtest.CountConcurrently(100, func(int) string { return getOutcome(s, newScriptedRequest(secondIP, "401", "")) })
		if got[admitted] != 2 || got[required] != 98 {
			t.Fatalf("100 concurrent failures: %v", got)
		}
	})
}

func TestRefundDoesNotRestoreAnswer(t *testing.T) {
	s := weirtest.NewServer(t, privateBackend, requireAfter(1, stubVerifier{}))
	assertOutcome(t, s, newScriptedRequest(firstIP, "refund", ""), admitted)
	assertAnswer(t, s, firstIP, "", admitted)
	assertOutcome(t, s, newScriptedRequest(firstIP, "refund", "correct"), admitted)
	assertAnswer(t, s, firstIP, "correct", wrong)
}

func TestRefusalContainsHints(t *testing.T) {
	w := weirtest.Send(weirtest.NewServer(t, privateBackend, requireAfter(0, stubVerifier{})), newAnswerRequest(firstIP, "/", ""))
	var got map[string]any
	if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	delete(got, "detail")
	expected := map[string]any{"title": "Forbidden", "status": 403.0, "code": required, "rule": "human",
		"captcha": "stub", "fields": "stub", "site_key": "public"}
	if w.Code != http.StatusForbidden || !maps.Equal(got, expected) {
		t.Errorf("got %d %v", w.Code, got)
	}
	if h := w.Header(); h.Get("Retry-After") != "" || h.Get("X-Ratelimit-Limit") != "" {
		t.Errorf("the headers reveal the threshold: %v", h)
	}
}

func TestAnswerIsReadFromBodyOrHeader(t *testing.T) {
	const multipart = "--b\r\nContent-Disposition: form-data; name=\"stub\"\r\n\r\ncorrect\r\n--b--\r\n"
	for _, c := range []struct{ name, contentType, body, header, expected, detail string }{
		{"form", "application/x-www-form-urlencoded", "a=1&stub=correct", "", "", ""},
		{"JSON", "application/json", `{"stub":"correct"}`, "", "", ""},
		{"multipart", "multipart/form-data; boundary=b", multipart, "", "", ""},
		{"header with an upload", "image/png", "\x89PNG\x00", "correct", "", ""},
		{"empty field", "application/json", `{"stub":" "}`, "", required, ""},
		{"upload", "application/xml", "<a/>", "", required, "JSON object"},
		{"twice", "application/x-www-form-urlencoded", "stub=incorrect&stub=correct", "", required, "more than once"},
		{"huge", "application/json", `{"stub":"correct` + strings.Repeat("x", 9000) + `"}`, "", required, "longer than"},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := weirtest.NewRequest(firstIP, "POST /", c.body, "Content-Type", c.contentType)
			if c.header != "" {
				r.Header.Set(captcha.Header, c.header)
			}
			s := weirtest.NewServer(t, privateBackend, requireAlways(stubVerifier{}))
			s.Handler = func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }
			w := weirtest.Send(s, r)
			got := w.Body.String()
			if c.expected == "" && got != c.body || !strings.Contains(got, c.expected) || !strings.Contains(got, c.detail) {
				t.Errorf("got %d %.300q", w.Code, got)
			}
		})
	}
}

func TestAllowListsShadowModeAndJobs(t *testing.T) {
	exemptAll := guardFunc(func(r *middleware.Request) { r.Exempt() })
	assertAnswer(t, weirtest.NewServer(t, privateBackend, requireAlways(stubVerifier{}), exemptAll), firstIP, "", admitted)

	var calls atomic.Int64
	assertAnswer(t, weirtest.NewServer(t, privateBackend, middleware.Shadow(requireAlways(stubVerifier{calls: &calls})),
		banOnFirstStrike), firstIP, "incorrect", admitted)
	if calls.Load() != 0 {
		t.Error("a shadow challenge verified an answer")
	}

	_, err := weirtest.NewServer(t, privateBackend, requireAlways(stubVerifier{})).Chain.Allow(t.Context(),
		middleware.Job{Keys: middleware.Keys{keyfunc.IP: firstIP}})
	if refusal, ok := errors.AsType[*middleware.Refusal](err); !ok || refusal.Code != required {
		t.Errorf("a job got %v", err)
	}
}

type guardFunc func(*middleware.Request)

func (f guardFunc) Compile(middleware.Setup) (middleware.Rule, error) {
	return middleware.Rule{Name: "func", Stage: middleware.StageList, Check: f}, nil
}

func TestStoreOutageFailsClosed(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		if b.Redis != nil {
			s := weirtest.NewServer(t, b, requireAfter(5, stubVerifier{}))
			b.Redis.Kill()
			assertAnswer(t, s, firstIP, "correct", "store_unavailable")
		}
	})
}

func TestFailedProviderCallsAreLimited(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var calls atomic.Int64
		g := requireAlways(stubVerifier{remote: true, calls: &calls})
		g.Tries, g.TotalTries = 3, 10
		instances := []*weirtest.Server{weirtest.NewServer(t, b, g), weirtest.NewServer(t, b, g)}
		for range 20 {
			assertAnswer(t, instances[0], firstIP, "correct", admitted) // only failures count
		}
		calls.Store(0)

		got := weirtest.CountConcurrently(50, func(i int) string {
			return getOutcome(instances[i%2], newAnswerRequest(firstIP, "/", "incorrect"))
		})
		if got[wrong] != 3 || got[rateLimited] != 47 || calls.Load() != 3 {
			t.Fatalf("wrong answers from one address: %v in %d calls", got, calls.Load())
		}
		assertAnswer(t, instances[0], secondIP, "correct", admitted)

		calls.Store(0)
		got = weirtest.CountConcurrently(50, func(i int) string {
			return getOutcome(instances[i%2], newAnswerRequest(fmt.Sprint("192.0.2.", i), "/", "incorrect"))
		})
		if got[wrong] != 7 || got[unavailable] != 43 || calls.Load() != 7 {
			t.Fatalf("wrong answers from many addresses: %v in %d calls", got, calls.Load())
		}
		if retryAfter := weirtest.Send(instances[0], newAnswerRequest(firstIP, "/", "correct")).
			Header().Get("Retry-After"); retryAfter != "60" {
			t.Fatalf("Retry-After is %q", retryAfter)
		}
		b.Clock.Advance(time.Minute)
		assertAnswer(t, instances[1], firstIP, "correct", admitted)
	})
}

func TestConfigErrorNamesField(t *testing.T) {
	modifyChallenge := func(change func(*captcha.Challenge)) captcha.Challenge {
		g := requireAfter(1, stubVerifier{})
		change(&g)
		return g
	}
	for field, guards := range map[string][]captcha.Challenge{
		"Key": {modifyChallenge(func(g *captcha.Challenge) { g.Key = keyfunc.Key{} })},
		"After": {requireAfter(-1, stubVerifier{}),
			modifyChallenge(func(g *captcha.Challenge) { g.After, g.Count = 0, ratelimit.Failures })},
		"Within": {modifyChallenge(func(g *captcha.Challenge) { g.Within = 0 })},
		"Pass": {modifyChallenge(func(g *captcha.Challenge) { g.Pass = 2 * time.Hour }),
			modifyChallenge(func(g *captcha.Challenge) { g.PassUses = 1 })},
		"Tries": {modifyChallenge(func(g *captcha.Challenge) { g.Tries = -1 })},
		"Verifier": {requireAlways(nil), requireAlways((*image.Captcha)(nil)), requireAlways((*altcha.Captcha)(nil)),
			requireAlways((*captcha.Turnstile)(nil))},
		"Verifier.Secret": {requireAlways(captcha.Turnstile{}), requireAlways(captcha.ReCAPTCHA{Secret: "s\n"}),
			requireAlways(captcha.GeeTest{CaptchaID: "i"})},
		"Verifier.Hostnames": {requireAlways(captcha.Turnstile{Secret: "s", Hostnames: []string{"https://example.com"}})},
		"Verifier.URL":       {requireAlways(captcha.Turnstile{Secret: "s", URL: "localhost:80"})},
		"Verifier.Timeout": {requireAlways(captcha.Turnstile{Secret: "s", Timeout: -1}),
			requireAlways(captcha.Turnstile{Secret: "s", Timeout: 5})},
		"Verifier.SiteKey":   {requireAlways(captcha.HCaptcha{Secret: "s"})},
		"Verifier.MaxRisk":   {requireAlways(captcha.HCaptcha{Secret: "s", SiteKey: "k", MaxRisk: 80})},
		"Verifier.Action":    {requireAlways(captcha.ReCAPTCHA{Secret: "s", MinScore: 0.7})},
		"Verifier.CaptchaID": {requireAlways(captcha.GeeTest{Secret: "s"})},
		"Verifier.Digits":    {requireAlways(&image.Captcha{Digits: 3})},
		"Verifier.Language":  {requireAlways(&image.Captcha{Language: "de"})},
		"Verifier.Path":      {requireAlways(&image.Captcha{Path: "captcha"}), requireAlways(&altcha.Captcha{Path: "/{x}"})},
		"Verifier.TTL":       {requireAlways(&altcha.Captcha{TTL: 300})},
		"Verifier.PerMinute": {requireAlways(&altcha.Captcha{PerMinute: -1})},
		"Verifier.Cost":      {requireAlways(&altcha.Captcha{Cost: -1})},
		"Verifier.Attempts":  {requireAlways(&altcha.Captcha{Attempts: -1})},
	} {
		for _, g := range guards {
			_, err := weirtest.NewEngineOn(t, privateBackend).Chain("test", g)
			if fieldErr, ok := errors.AsType[*middleware.FieldError](err); !ok || fieldErr.Field != field ||
				!strings.Contains(err.Error(), `"human"`) {
				t.Errorf("got %v, expected an error for field %s", err, field)
			}
		}
	}
}
