package captcha_test

import (
	"testing"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
)

var challengeWithPass = captcha.Challenge{Name: "human", Key: keyfunc.Query("user"), Verifier: stubVerifier{},
	Pass: time.Minute, PassUses: 3}

func TestExemptionIsScopedToKeyAndAddressAndExpires(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s, other := weirtest.NewServer(t, b, challengeWithPass), weirtest.NewServer(t, b, challengeWithPass)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", ""), required)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", "correct"), admitted)
		assertOutcome(t, other, newAnswerRequest(firstIP, "/?user=a", ""), admitted)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=b", ""), required)
		assertOutcome(t, s, newAnswerRequest(secondIP, "/?user=a", ""), required)

		assertOutcome(t, s, newAnswerRequest(secondIP, "/?user=a", "correct"), wrong)
		assertOutcome(t, s, newAnswerRequest(secondIP, "/?user=a", ""), required) // a used answer creates no exemption

		b.Clock.Advance(59 * time.Second)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", ""), admitted)
		b.Clock.Advance(time.Second)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", ""), required)
	})
}

func TestExemptionIsLimitedToPassUses(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b, challengeWithPass, banOnFirstStrike)
		for _, answer := range []string{"correct 1", "correct 2"} {
			assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", answer), admitted)
			got := weirtest.CountConcurrently(30, func(int) string { return getOutcome(s, newAnswerRequest(firstIP, "/?user=a", "")) })
			if got[admitted] != 3 || got[required] != 27 {
				t.Fatalf("30 concurrent requests with PassUses 3: %v", got)
			}
		}
	})
}

func TestExemptionDoesNotApplyToOtherChallenges(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := weirtest.NewServer(t, b,
			captcha.Challenge{Name: "address", Verifier: stubVerifier{}, Pass: time.Minute},
			captcha.Challenge{Name: "account", Key: keyfunc.Query("user"), After: 2, Within: time.Hour, Verifier: stubVerifier{}})
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", "correct 1"), admitted)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", ""), admitted)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", ""), required)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=b", ""), admitted)
		assertOutcome(t, s, newAnswerRequest(firstIP, "/?user=a", "correct 2"), admitted) // an answer satisfies both challenges
	})
}
