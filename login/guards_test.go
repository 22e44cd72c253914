package login_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
)

const attackerIP, ownerIP = "203.0.113.9", "198.51.100.7"

// forEachStore runs test on each store. Unless c has HandlerReports, status 200 is a success.
func forEachStore(t *testing.T, c login.Config, test func(*testing.T, *weirtest.Server)) {
	t.Helper()
	if !c.HandlerReports {
		c.SuccessStatuses = []int{http.StatusOK}
	}
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) { test(t, weirtest.NewServer(t, b, login.Guards(c)...)) })
}

// postLogin sends an attempt for which [weirtest.ScriptedHandler] executes script.
func postLogin(h http.Handler, addr, account, script string, header ...string) weirtest.Response {
	return weirtest.Send(h, weirtest.NewRequest(addr, "POST /", `{"username":"`+account+`"}`, append(header, "Do", script)...))
}

func postCorrectPassword(h http.Handler, addr, account string, header ...string) weirtest.Response {
	return postLogin(h, addr, account, "200", header...)
}

func postWrongPassword(h http.Handler, addr, account string) weirtest.Response {
	return postLogin(h, addr, account, "401")
}

// getSubnetIP returns an address in a different /24 for each i.
func getSubnetIP(i int) string { return fmt.Sprintf("10.%d.%d.1", i/256, i%256) }

func TestGuessingBansAttackerAndAdmitsOwner(t *testing.T) {
	for _, verifier := range []captcha.Verifier{nil, weirtest.FakeVerifier{}} {
		forEachStore(t, login.Config{Verifier: verifier}, func(t *testing.T, s *weirtest.Server) {
			for range 50 {
				postWrongPassword(s, attackerIP, "alice")
				s.Clock.Advance(time.Second)
			}
			postCorrectPassword(s, attackerIP, "mallory").AssertStatus(t, 429, "banned")
			if verifier != nil {
				postCorrectPassword(s, ownerIP, "alice").AssertStatus(t, 403, "captcha_required")
			}
			postCorrectPassword(s, ownerIP, "alice", captcha.Header, weirtest.CorrectAnswer).AssertAdmitted(t)
		})
	}
}

func TestSuccessRefundsOnlyItsOwnCharge(t *testing.T) {
	for guard, c := range map[string]login.Config{
		"login-account-address": {Failures: 5}, "login-address-minute": {AddressPerMinute: 5},
		"login-address-hour":    {AddressPerHour: 5},
		"login-account-captcha": {AccountAfter: 5},
		"login-address-captcha": {CaptchaAfter: 5}, "login-service-captcha": {ServiceCaptchaAfter: 5},
	} {
		c.Verifier = weirtest.FakeVerifier{}
		forEachStore(t, c, func(t *testing.T, s *weirtest.Server) {
			for range 4 {
				postWrongPassword(s, attackerIP, "alice").AssertStatus(t, 401, "")
			}
			for range 30 {
				postCorrectPassword(s, attackerIP, "mallory").AssertAdmitted(t)
				postCorrectPassword(s, attackerIP, "alice").AssertAdmitted(t)
			}
			postWrongPassword(s, attackerIP, "alice").AssertStatus(t, 401, "")
			weirtest.AssertRefusedBy(t, postWrongPassword(s, attackerIP, "alice"), guard)
		})
	}
}

func TestConcurrentGuessesDoNotExceedLimit(t *testing.T) {
	c := login.Config{Failures: 5, AccountAfter: 5, Verifier: weirtest.FakeVerifier{}}
	forEachStore(t, c, func(t *testing.T, s *weirtest.Server) {
		oneAddress := weirtest.SendConcurrently(100, func(int) weirtest.Response { return postWrongPassword(s, attackerIP, "alice") })
		manyAddresses := weirtest.SendConcurrently(100, func(i int) weirtest.Response {
			return postWrongPassword(s, getSubnetIP(i), "bob")
		})
		if oneAddress[401] != 5 || manyAddresses[401] != 5 || manyAddresses[403] != 95 {
			t.Errorf("from one address %v, from many %v", oneAddress, manyAddresses)
		}
	})
}

func TestAttemptFailsUnlessKnownToSucceed(t *testing.T) {
	for _, test := range []struct {
		config    login.Config
		script    string
		isFailure bool
	}{
		{login.Config{HandlerReports: true}, "200", true},
		{login.Config{HandlerReports: true}, "302", true},
		{login.Config{HandlerReports: true}, "succeed 302", false},
		{login.Config{SuccessStatuses: []int{303}}, "303", false},
		{login.Config{SuccessStatuses: []int{303}}, "200", true},
		{login.Config{SuccessStatuses: []int{303}}, "500", true},
		{login.Config{SuccessStatuses: []int{303}}, "fail 303", true},
		{login.Config{SuccessStatuses: []int{303}}, "303 panic", true},
	} {
		test.config.Failures = 1
		s := weirtest.NewServer(t, weirtest.Backend{}, login.Guards(test.config)...)
		func() {
			defer func() { _ = recover() }()
			postLogin(s, attackerIP, "alice", test.script)
		}()
		if r := postCorrectPassword(s, attackerIP, "alice"); (r.Code == 429) != test.isFailure {
			t.Errorf("after %q with statuses %v: got %d", test.script, test.config.SuccessStatuses, r.Code)
		}
	}
}

func TestAccountFormatsShareHiddenCounter(t *testing.T) {
	forEachStore(t, login.Config{Failures: 3}, func(t *testing.T, s *weirtest.Server) {
		for _, name := range []string{"Alice@Example.com ", "ａlice@example.com", "ali\u200bce@example.com"} {
			for header := range postWrongPassword(s, attackerIP, name).AssertStatus(t, 401, "").Header() {
				if strings.Contains(strings.ToLower(header), "ratelimit") {
					t.Errorf("the response has %s", header)
				}
			}
		}
		postWrongPassword(s, attackerIP, "alice@example.com").AssertRetryAfter(t, "rate_limited", 15*60)
		postWrongPassword(s, attackerIP, "").AssertStatus(t, 400, "missing_key")
	})
}

func TestAccountsPerAddressCountsOnlyFailures(t *testing.T) {
	forEachStore(t, login.Config{AccountsPerAddress: 3}, func(t *testing.T, s *weirtest.Server) {
		for i := range 30 {
			postCorrectPassword(s, attackerIP, fmt.Sprint("user", i)).AssertAdmitted(t)
		}
		for _, name := range []string{"a", "b", "c", "a"} {
			postWrongPassword(s, attackerIP, name).AssertStatus(t, 401, "")
		}
		postWrongPassword(s, attackerIP, "d").AssertStatus(t, 429, "too_many_distinct")
	})
}

func TestSharedLimitsCauseNoStrikes(t *testing.T) {
	for guard, c := range map[string]login.Config{
		"login-address-hour": {AddressPerHour: 2}, "login-address-accounts": {AccountsPerAddress: 1},
		"login-account-minute": {AccountPerMinute: 2}, "login-account-ration": {AccountAfter: 1, Ration: 1},
	} {
		c.Ban.Strikes = 1
		forEachStore(t, c, func(t *testing.T, s *weirtest.Server) {
			addr, account := ownerIP, "bob"
			if strings.HasPrefix(guard, "login-account") {
				addr, account = "198.51.100.8", "alice"
			}
			postWrongPassword(s, addr, account).AssertStatus(t, 401, "")
			postWrongPassword(s, addr, account).AssertStatus(t, 401, "")
			for range 5 {
				s.Clock.Advance(2 * time.Second)
				weirtest.AssertRefusedBy(t, postCorrectPassword(s, ownerIP, "alice"), guard)
			}
		})
	}
}

func TestSubnetLimitAppliesWithoutVerifier(t *testing.T) {
	forEachStore(t, login.Config{}, func(t *testing.T, s *weirtest.Server) {
		guessCount := 0
		for i := range 200 { // 20 hosts in each of 10 subnets
			if postWrongPassword(s, fmt.Sprintf("[2001:db8:%x:%x::1]", i%10, i), "alice").Code == 401 {
				guessCount++
			}
			s.Clock.Advance(5 * time.Second)
			postCorrectPassword(s, ownerIP, "alice").AssertAdmitted(t)
		}
		if guessCount != 10+10*3 {
			t.Errorf("%d guesses were checked", guessCount)
		}

		r := weirtest.AssertRefusedBy(t, postWrongPassword(s, "[2001:db8::1]", "alice"), "login-account-ration")
		s.Clock.Advance(time.Duration(r.RetryAfter) * time.Second)
		postWrongPassword(s, "[2001:db8::1]", "alice").AssertStatus(t, 401, "")
	})
}

func TestAccountPerMinuteDelaysOwnerForOneMinute(t *testing.T) {
	forEachStore(t, login.Config{}, func(t *testing.T, s *weirtest.Server) {
		got := weirtest.SendConcurrently(100, func(i int) weirtest.Response { return postWrongPassword(s, getSubnetIP(i), "alice") })
		if got[401] != 20 {
			t.Errorf("statuses: %v", got)
		}
		postCorrectPassword(s, ownerIP, "alice").AssertRetryAfter(t, "rate_limited", 60)
		s.Clock.Advance(time.Minute)
		postCorrectPassword(s, ownerIP, "alice").AssertAdmitted(t)
	})
}

func TestSubnetLimitConflictsWithCaptchaGuard(t *testing.T) {
	guards := append(login.Guards(login.Config{HandlerReports: true}),
		captcha.Challenge{Name: "always", Verifier: weirtest.FakeVerifier{}})
	_, err := weirtest.NewEngine(t, middleware.Config{}).Chain("login", guards...)
	if err == nil || !strings.Contains(err.Error(), "Verifier") {
		t.Errorf("got %v, expected an error that names Verifier", err)
	}
}

func TestResetClearsAccountCounters(t *testing.T) {
	c := login.Config{AccountAfter: 1, Verifier: weirtest.FakeVerifier{}}
	forEachStore(t, c, func(t *testing.T, s *weirtest.Server) {
		postWrongPassword(s, attackerIP, "alice")
		postCorrectPassword(s, ownerIP, "alice").AssertStatus(t, 403, "captcha_required")
		if err := s.Chain.Reset(t.Context(), middleware.Keys{c.Account(): "Alice"}); err != nil {
			t.Fatal(err)
		}
		postCorrectPassword(s, ownerIP, "alice").AssertAdmitted(t)
	})
}

func TestResetWithAddressClearsSubnetCounter(t *testing.T) {
	c := login.Config{AccountAfter: 1, Ration: 1}
	forEachStore(t, c, func(t *testing.T, s *weirtest.Server) {
		for range 2 {
			postWrongPassword(s, attackerIP, "alice").AssertStatus(t, 401, "")
			postWrongPassword(s, ownerIP, "alice").AssertStatus(t, 401, "")
			weirtest.AssertRefusedBy(t, postCorrectPassword(s, ownerIP, "alice"), "login-account-ration")
			keys := middleware.Keys{c.Account(): "Alice", keyfunc.IP: ownerIP}
			if err := s.Chain.Reset(t.Context(), keys, "login-account-ration"); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestConfigErrorNamesField(t *testing.T) {
	validConfig := login.Config{HandlerReports: true}
	weirtest.AssertRejectsNegatives(t, validConfig, login.Guards)
	weirtest.AssertFieldError(t, "SuccessStatuses", login.Guards(login.Config{}))
	for field, c := range map[string]login.Config{
		"SuccessStatuses": {SuccessStatuses: []int{2}},
		"Within":          {Within: 900},
		"Ban.Max":         {Ban: ban.Escalating{Base: time.Hour, Max: time.Minute}},
		"Ban.Key":         {Ban: ban.Escalating{Key: validConfig.Account()}},
		"Verifier.Secret": {Verifier: captcha.Turnstile{}},
	} {
		c.HandlerReports = true
		weirtest.AssertFieldError(t, field, login.Guards(c))
	}
}

func TestInspectReportsRefusalOnlyForExhaustedSubnet(t *testing.T) {
	forEachStore(t, login.Config{AccountAfter: 2, Ration: 1}, func(t *testing.T, s *weirtest.Server) {
		guards := s.Chain.Guards()
		account := guards[slices.IndexFunc(guards, func(g middleware.GuardInfo) bool { return g.Name == "login-account-ration" })].Key
		isRefused := func(addr string) bool {
			counts, err := s.Chain.Inspect(t.Context(), middleware.Keys{keyfunc.IP: addr, account: "alice"})
			if err != nil {
				t.Fatal(err)
			}
			return slices.ContainsFunc(counts, func(c middleware.Count) bool { return c.Refusing() || c.RetryAfter() > 0 })
		}
		for range 3 {
			postWrongPassword(s, attackerIP, "alice")
		}
		if !isRefused(attackerIP) || isRefused(ownerIP) {
			t.Errorf("refused: attacker %t, owner %t", isRefused(attackerIP), isRefused(ownerIP))
		}
		postCorrectPassword(s, ownerIP, "alice").AssertAdmitted(t)
	})
}
