package captcha_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	pow "github.com/altcha-org/altcha-lib-go/v2"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// A selfHostedFixture has the constructors of a self-hosted captcha, and a solver.
type selfHostedFixture struct {
	newVerifier, newEasierVerifier func() captcha.SelfHosted
	// solveChallenge returns two representations of a correct answer.
	solveChallenge func(t *testing.T, v captcha.SelfHosted) []url.Values
}

var (
	imageFixture = selfHostedFixture{
		func() captcha.SelfHosted { return &image.Captcha{} },
		func() captcha.SelfHosted { return &image.Captcha{Digits: 4} },
		func(t *testing.T, v captcha.SelfHosted) []url.Values {
			id := fetchChallenge[image.Puzzle](t, v).ID
			answer := v.(*image.Captcha).Solution(id)
			return []url.Values{
				{"captcha_id": {id}, "captcha_answer": {answer}},
				{"captcha_id": {id[:9] + "\n" + id[9:]}, "captcha_answer": {answer[:3] + " " + answer[3:]}},
			}
		},
	}
	altchaFixture = selfHostedFixture{
		func() captcha.SelfHosted { return &altcha.Captcha{Cost: 2, Attempts: 50} },
		func() captcha.SelfHosted { return &altcha.Captcha{Cost: 2, Attempts: 5} },
		func(t *testing.T, v captcha.SelfHosted) []url.Values {
			p := solveALTCHA(t, v)
			first := encodeALTCHA(t, p)
			p.Solution.Counter++
			p.Solution.DerivedKey = strings.ToUpper(p.Solution.DerivedKey)
			return []url.Values{first, encodeALTCHA(t, p)}
		},
	}
)

func fetchChallenge[T any](t *testing.T, v http.Handler) (challenge T) {
	t.Helper()
	if w := weirtest.Get(v, firstIP); w.Code != http.StatusOK || json.Unmarshal(w.Body.Bytes(), &challenge) != nil {
		t.Fatalf("fetching a challenge: %d %s", w.Code, w.Body)
	}
	return challenge
}

func solveALTCHA(t *testing.T, v http.Handler) pow.Payload {
	challenge := fetchChallenge[pow.Challenge](t, v)
	solution, err := pow.SolveChallenge(pow.SolveChallengeOptions{Challenge: challenge, DeriveKey: pow.DeriveKeyPBKDF2()})
	if err != nil || solution == nil {
		t.Fatalf("solving: %v", err)
	}
	return pow.Payload{Challenge: challenge, Solution: *solution}
}

func encodeALTCHA(t *testing.T, p pow.Payload) url.Values {
	text, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	return url.Values{"altcha": {base64.StdEncoding.EncodeToString(text)}}
}

func forEachCaptchaAndStore(t *testing.T, test func(*testing.T, selfHostedFixture, weirtest.Backend)) {
	for name, fixture := range map[string]selfHostedFixture{"image": imageFixture, "altcha": altchaFixture} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) { test(t, fixture, b) })
		})
	}
}

func TestAnswerIsAcceptedOnceAcrossInstances(t *testing.T) {
	forEachCaptchaAndStore(t, func(t *testing.T, fixture selfHostedFixture, b weirtest.Backend) {
		v := fixture.newVerifier()
		weirtest.NewServer(t, b, requireAlways(v))
		instances := []*weirtest.Server{weirtest.NewServer(t, b, requireAlways(fixture.newVerifier())),
			weirtest.NewServer(t, b, requireAlways(fixture.newVerifier()))}
		for _, representation := range []int{0, 1} {
			assertOutcome(t, instances[0], newFormRequest(firstIP, fixture.solveChallenge(t, v)[representation]), admitted)
		}
		answers := fixture.solveChallenge(t, v)
		got := weirtest.CountConcurrently(20, func(i int) string {
			return getOutcome(instances[i%2], newFormRequest(firstIP, answers[i/2%2]))
		})
		if got[admitted] != 1 || got[wrong] != 19 {
			t.Fatalf("got %v", got)
		}
	})
}

func TestExpiredChallengeIsNotStrike(t *testing.T) {
	forEachCaptchaAndStore(t, func(t *testing.T, fixture selfHostedFixture, b weirtest.Backend) {
		v := fixture.newVerifier()
		s := weirtest.NewServer(t, b, requireAlways(v), banOnFirstStrike)
		used, late := fixture.solveChallenge(t, v)[0], fixture.solveChallenge(t, v)[0]
		b.Clock.Advance(5*time.Minute - time.Second)
		assertOutcome(t, s, newFormRequest(firstIP, used), admitted)
		b.Clock.Advance(time.Second)
		assertOutcome(t, s, newFormRequest(firstIP, used), expired)
		assertOutcome(t, s, newFormRequest(firstIP, late), expired)
	})
}

func TestStateLossInvalidatesEarlierChallenges(t *testing.T) {
	forEachCaptchaAndStore(t, func(t *testing.T, fixture selfHostedFixture, b weirtest.Backend) {
		v := fixture.newVerifier()
		s := weirtest.NewServer(t, b, requireAlways(v))
		answer := fixture.solveChallenge(t, v)[0]
		assertOutcome(t, s, newFormRequest(firstIP, answer), admitted)
		b.Clock.Advance(2 * time.Second)
		if b.Redis != nil {
			b.Redis.Do("FLUSHALL")
		} else {
			b.Open = func() store.Store {
				emptyStore, _ := memstore.New(memstore.Config{Clock: b.Clock.Now})
				return emptyStore
			}
			v = fixture.newVerifier()
			s = weirtest.NewServer(t, b, requireAlways(v))
		}
		assertOutcome(t, s, newFormRequest(firstIP, answer), expired)
		assertOutcome(t, s, newFormRequest(firstIP, fixture.solveChallenge(t, v)[0]), admitted)
	})
}

func TestChallengeOfLowerDifficultyIsRefused(t *testing.T) {
	forEachCaptchaAndStore(t, func(t *testing.T, fixture selfHostedFixture, b weirtest.Backend) {
		easy := fixture.newEasierVerifier()
		weirtest.NewServer(t, b, requireAlways(easy))
		assertOutcome(t, weirtest.NewServer(t, b, requireAlways(fixture.newVerifier())),
			newFormRequest(firstIP, fixture.solveChallenge(t, easy)[0]), wrong)
	})
}

func TestEndpointIsRateLimitedAndStoresNoChallenge(t *testing.T) {
	for _, v := range []captcha.SelfHosted{&image.Captcha{PerMinute: 20}, &altcha.Captcha{Cost: 1, PerMinute: 20}} {
		if w := weirtest.Get(v, firstIP); w.Code != http.StatusInternalServerError || !strings.Contains(w.Body.String(), "Verifier") {
			t.Errorf("before a chain is built: %d %s", w.Code, w.Body)
		}
		engine := weirtest.NewEngineOn(t, privateBackend)
		if _, err := engine.Chain("test", requireAlways(v)); err != nil {
			t.Fatal(err)
		}
		got := weirtest.CountConcurrently(30, func(int) string {
			w := weirtest.Get(v, firstIP)
			return fmt.Sprint(w.Code, " ", w.Header().Get("Cache-Control"))
		})
		if keys := engine.Status().Keys; got["200 no-store"] != 20 || got["429 no-store"] != 10 || keys != 1 {
			t.Errorf("got %v, and %d keys in the store", got, keys)
		}
		if _, err := weirtest.NewEngineOn(t, privateBackend).Chain("test", requireAlways(v)); err == nil {
			t.Error("one verifier was accepted by two engines")
		}
	}
}

func TestSelfHostedCaptchaOnRedisRequiresSecret(t *testing.T) {
	forEachCaptchaAndStore(t, func(t *testing.T, fixture selfHostedFixture, b weirtest.Backend) {
		engine, err := middleware.New(middleware.Config{Store: b.Open()})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := engine.Chain("test", requireAlways(fixture.newVerifier())); (err != nil) != (b.Redis != nil) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestImageChallengeAllowsOneAttempt(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		v := &image.Captcha{}
		s, other := weirtest.NewServer(t, b, requireAlways(v)), weirtest.NewServer(t, b, requireAlways(&image.Captcha{}))
		correctAnswer := imageFixture.solveChallenge(t, v)[0]
		id := correctAnswer.Get("captcha_id")
		assertOutcome(t, s, newFormRequest(firstIP, url.Values{"captcha_id": {id}, "captcha_answer": {"1"}}), wrong)
		assertOutcome(t, other, newFormRequest(secondIP, correctAnswer), wrong)

		for _, id := range []string{id, "unknown", strings.Repeat("A", len(id))} {
			assertOutcome(t, s, newFormRequest(firstIP, url.Values{"captcha_id": {id}, "captcha_answer": {""}}), required)
			assertOutcome(t, s, newFormRequest(firstIP, url.Values{"captcha_id": {id}, "captcha_answer": {"-"}}), wrong)
		}
		assertAnswer(t, s, firstIP, imageFixture.solveChallenge(t, v)[0].Encode(), admitted)
	})
}

func TestModifiedALTCHAPayloadIsRefused(t *testing.T) {
	v := altchaFixture.newVerifier()
	s := weirtest.NewServer(t, privateBackend, requireAlways(v))
	for name, change := range map[string]func(*pow.Payload){
		"no key":       func(p *pow.Payload) { p.Solution.DerivedKey = "" },
		"the prefix":   func(p *pow.Payload) { p.Solution.DerivedKey = p.Challenge.Parameters.KeyPrefix },
		"no signature": func(p *pow.Payload) { p.Challenge.Signature = "" },
		"later expiry": func(p *pow.Payload) { p.Challenge.Parameters.ExpiresAt++ },
		"no expiry":    func(p *pow.Payload) { p.Challenge.Parameters.ExpiresAt = 0 },
		"new nonce":    func(p *pow.Payload) { p.Challenge.Parameters.Nonce += "00" },
		"huge cost":    func(p *pow.Payload) { p.Challenge.Parameters.Cost, p.Challenge.Parameters.KeySignature = 1<<30, "" },
		"later issue":  func(p *pow.Payload) { p.Challenge.Parameters.Data = map[string]any{"issued": 1 << 32} },
	} {
		p := solveALTCHA(t, v)
		change(&p)
		if got := getOutcome(s, newFormRequest(firstIP, encodeALTCHA(t, p))); got != wrong {
			t.Errorf("%s: got %s", name, got)
		}
	}
	for _, malformed := range []string{"!", "e30=", "bnVsbA==", "W10="} {
		assertAnswer(t, s, firstIP, malformed, wrong)
	}
}
