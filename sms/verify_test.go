package sms_test

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/sms"
)

func TestResendDoesNotResetGuessLimit(t *testing.T) {
	forEachStore(t, sms.Config{}, func(t *testing.T, f *fixture) {
		for round := range 4 {
			got := weirtest.SendConcurrently(30, func(int) weirtest.Response { return f.postWrongCode(f.newIP(), victimPhone) })
			if got[401] != 5 || got[429] != 25 {
				t.Fatalf("round %d: statuses %v", round, got)
			}
			f.requestCode(f.newIP(), victimPhone).AssertAdmitted(t)
			f.postCorrectCode(f.newIP(), victimPhone).AssertStatus(t, 429, "rate_limited")
			f.Clock.Advance(10 * time.Minute)
		}
		weirtest.AssertRefusedBy(t, f.postWrongCode(f.newIP(), victimPhone), "sms-guesses-day")
	})
}

func TestGuessLimitFailsClosed(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		if b.Redis == nil {
			return
		}
		s := weirtest.NewServer(t, b, sms.VerifyGuards(sms.Config{Region: "CN", HandlerReports: true})...)
		for range 5 {
			postPhone(s, attackerIP, victimPhone).AssertAdmitted(t)
		}
		b.Redis.Kill()
		weirtest.AssertRefusedBy(t, postPhone(s, attackerIP, victimPhone), "sms-guesses").AssertStatus(t, 503, "store_unavailable")
	})
}

func TestCodeFailsUnlessKnownToSucceed(t *testing.T) {
	forEachStore(t, sms.Config{RangeBudget: 1}, func(t *testing.T, f *fixture) {
		f.requestCode(ownerIP, getRangePhone(0)).AssertAdmitted(t)
		for _, script := range []string{"200", "302", "500", "fail 204", "401"} {
			if r := postPhone(f.verifyServer, attackerIP, getRangePhone(0), "Do", script); r.Rule != "" {
				t.Fatalf("%s: %s", script, r.Body)
			}
		}
		weirtest.AssertRefusedBy(t, f.postCorrectCode(ownerIP, getRangePhone(0)), "sms-guesses")
		weirtest.AssertRefusedBy(t, f.requestCode(ownerIP, getRangePhone(1)), "sms-range") // no code was refunded
	})
}

func TestGuessingBansAttackerAndNotOwner(t *testing.T) {
	forEachStore(t, sms.Config{}, func(t *testing.T, f *fixture) {
		for i := range 30 {
			f.postWrongCode(attackerIP, victimPhone)
			if i >= 5 {
				weirtest.AssertRefusedBy(t, f.postCorrectCode(ownerIP, victimPhone), "sms-guesses")
			}
			f.Clock.Advance(time.Second)
		}
		f.postWrongCode(attackerIP, getSpreadPhone(0)).AssertStatus(t, 429, "banned")
	})
}

func TestAddressGuessLimitCoversAllPhones(t *testing.T) {
	forEachStore(t, sms.Config{AddressGuesses: 3}, func(t *testing.T, f *fixture) {
		for i := range 3 {
			f.postCorrectCode(attackerIP, getSpreadPhone(9)).AssertStatus(t, 204, "")
			f.postWrongCode(attackerIP, getSpreadPhone(i)).AssertStatus(t, 401, "")
		}
		weirtest.AssertRefusedBy(t, f.postWrongCode(attackerIP, getSpreadPhone(3)), "sms-guesses-address")
	})
}

func TestVerificationRefundsOneCodeOnce(t *testing.T) {
	forEachStore(t, sms.Config{RangeBudget: 4, Guesses: 100, GuessesPerDay: 100}, func(t *testing.T, f *fixture) {
		for _, i := range []int{0, 1, 2, 0} {
			f.requestCode(f.newIP(), getRangePhone(i)).AssertAdmitted(t)
			f.Clock.Advance(time.Minute)
		}
		assertRangeExhausted := func() {
			t.Helper()
			weirtest.AssertRefusedBy(t, f.requestCode(f.newIP(), getRangePhone(9)), "sms-range")
		}
		assertRangeExhausted()
		f.requestCode(f.newIP(), getSpreadPhone(0)).AssertAdmitted(t)

		f.postCorrectCode(ownerIP, getSpreadPhone(0)) // in another range
		f.postCorrectCode(ownerIP, getRangePhone(8))  // was sent no code
		assertRangeExhausted()

		weirtest.SendConcurrently(30, func(int) weirtest.Response { return f.postCorrectCode(f.newIP(), getRangePhone(0)) })
		f.postCorrectCode(ownerIP, getRangePhone(0))
		f.requestCode(f.newIP(), getRangePhone(3)).AssertAdmitted(t)
		assertRangeExhausted()

		f.Clock.Advance(time.Hour)
		f.postCorrectCode(ownerIP, getRangePhone(1)) // more than an hour after its code
		assertRangeExhausted()
	})
}

func TestRepeatedVerificationDoesNotRefundOtherCodes(t *testing.T) {
	forEachStore(t, sms.Config{RangeBudget: 3}, func(t *testing.T, f *fixture) {
		f.requestCode(attackerIP, getRangePhone(1)).AssertAdmitted(t)
		f.requestCode(attackerIP, getRangePhone(2)).AssertAdmitted(t)
		for range 5 {
			f.requestCode(attackerIP, getRangePhone(0)).AssertAdmitted(t)
			f.postCorrectCode(attackerIP, getRangePhone(0))
			f.postCorrectCode(attackerIP, getRangePhone(0))
			f.Clock.Advance(time.Minute)
		}
		f.requestCode(attackerIP, getRangePhone(3)).AssertAdmitted(t)
		weirtest.AssertRefusedBy(t, f.requestCode(attackerIP, getRangePhone(4)), "sms-range")
	})
}

func TestVerifiedCodesCountOnlyAgainstDailyBudget(t *testing.T) {
	c := sms.Config{Region: "CN", Verifier: weirtest.FakeVerifier{}, CaptchaAfter: 100,
		RangeBudget: 1, AddressBudget: 1, RangeCaptchaAfter: 1, ServiceCaptchaAfter: 1, DailyBudget: 9}
	forEachStore(t, c, func(t *testing.T, f *fixture) {
		const addr = "[2001:db8::1]"
		for i := range 9 {
			f.requestCode(addr, getRangePhone(i)).AssertAdmitted(t)
			switch i % 3 {
			case 0:
				f.postCorrectCode(addr, getRangePhone(i))
			case 1:
				postPhone(f.verifyServer, addr, getRangePhone(i), "Do", "succeed 302")
			case 2:
				if err := c.Verified(t.Context(), f.Engine, "+86 "+getRangePhone(i), addr); err != nil {
					t.Fatal(err)
				}
			}
		}
		weirtest.AssertRefusedBy(t, f.requestCode(addr, getRangePhone(9)), "sms-budget") // DailyBudget is never refunded
		if c.Verified(t.Context(), f.Engine, "12345", "") == nil || c.Verified(t.Context(), f.Engine, victimPhone, "nowhere") == nil {
			t.Error("Verified accepted an invalid number or address")
		}
	})
}

func TestPresetsWithSameNameShareBudget(t *testing.T) {
	forEachStore(t, sms.Config{DailyBudget: 1}, func(t *testing.T, f *fixture) {
		requestOnNewChain := func(chain, presetName string) weirtest.Response {
			guards := sms.Guards(sms.Config{Name: presetName, Region: "CN", DailyBudget: 1})
			return postPhone(weirtest.NewChain(t, f.Engine, chain, guards...).Handler(weirtest.OK), ownerIP, getSpreadPhone(1))
		}
		f.requestCode(ownerIP, getSpreadPhone(0)).AssertAdmitted(t)
		weirtest.AssertRefusedBy(t, requestOnNewChain("reset", ""), "sms-budget").AssertRetryAfter(t, "quota_exceeded", 24*3600)
		requestOnNewChain("tenant", "tenant").AssertAdmitted(t)
	})
}
