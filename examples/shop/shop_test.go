package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

func TestRetryAfterIsExact(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		assertEqual(t, "admitted of 130", d.countAdmitted(70, "/api/products")+d.countAdmitted(60, "/api/products"), 120)
		d.clock.Advance(20 * time.Second)
		assertEqual(t, "Retry-After", d.getRetryDelay("429 rate_limited ip", "/api/products"), 40*time.Second)
		d.clock.Advance(39 * time.Second)
		d.assertResponse("429 rate_limited ip", "/api/products")
		d.clock.Advance(time.Second)
		d.assertResponse("200", "/api/products")
	})
}

func TestBanDurationDoubles(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		for _, banDuration := range []time.Duration{time.Minute, 2 * time.Minute, 4 * time.Minute} {
			assertEqual(t, "admitted", d.countAdmitted(121, "/api/products"), 120)
			for range 19 {
				d.clock.Advance(time.Second)
				d.assertResponse("429 rate_limited ip", "/api/products")
			}
			d.clock.Advance(time.Second)
			assertEqual(t, "the ban", d.getRetryDelay("429 banned abuse", "/api/products"), banDuration)
			d.clock.Advance(banDuration - time.Second)
			d.assertResponse("429 banned abuse", "/login", "username=alice", "password=wonderland")
			d.clock.Advance(time.Second)
		}
		d.assertResponse("200", "/api/products")
	})
}

func TestDailyQuotaNormalizesPhoneNumbers(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		for _, number := range []string{"13800138000", "+86 138-0013-8000", "008613800138000"} {
			d.assertResponse("200", "/sms", "phone="+number)
			d.clock.Advance(time.Hour)
		}
		retryDelay := d.getRetryDelay("429 quota_exceeded daily", "/sms", "phone=１３８００１３８０００")
		assertEqual(t, "the delay until midnight in Shanghai", retryDelay, 13*time.Hour)
		assertEqual(t, "messages", strings.Count(d.smsLog.String(), "SMS to +8613800138000:"), 3)
		d.assertResponse("200", "/sms", "phone=13900139000")
		d.assertResponse("400 invalid_key cooldown", "/sms", "phone=12")
		d.clock.Advance(retryDelay)
		d.assertResponse("200", "/sms", "phone=(+86)13800138000")
	})
}

func TestExportCostsTwentyRequests(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		export := d.assertResponse("200", "/api/export")
		assertContains(t, export.Body.String(), "A1,Teapot")
		assertEqual(t, "remaining", export.Header().Get("X-RateLimit-Remaining"), "100")
		assertContains(t, d.runCurl("--head", d.nextURL("/api/export")), "Remaining: 80")
		assertEqual(t, "products", d.countAdmitted(61, "/api/products"), 61)
		d.assertResponse("429 rate_limited ip", "/api/export")
		assertEqual(t, "products after the refused export", d.countAdmitted(20, "/api/products"), 19)
	})
}

func TestConcurrentCouponClaimsSucceedOnce(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		t.Parallel()
		const claims = "/api/coupons/WELCOME?n=[1-5]"
		out := d.runCurl("-Z", "--parallel-immediate", "-X", "POST", d.nextURL(claims), d.nextURL(claims))
		assertEqual(t, "claims", strings.Count(out, `{"claimed":"WELCOME"}`), 1)
		assertContains(t, out, `"status":409`)
		d.assertResponse("410", "/api/coupons/WELCOME", "n=1")
		d.assertResponse("404", "/api/coupons/welcome", "n=1")
	})
}

// solveCaptcha returns the form fields that answer a new image captcha.
func (d *deployment) solveCaptcha() []string {
	var puzzle image.Puzzle
	assertNoError(d.t, json.Unmarshal(d.assertResponse("200", "/captcha/image").Body.Bytes(), &puzzle))
	return []string{"captcha_id=" + puzzle.ID, "captcha_answer=" + d.shop.loginCaptcha.Solution(puzzle.ID)}
}

func TestPhoneSignIn(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		const number = "phone=138 0013 8000"
		retryDelay := d.getRetryDelay("200", "/signin/code", number)
		code := "code=" + d.findLastCode()
		assertEqual(t, "the cooldown", d.getRetryDelay("429 rate_limited sms-cooldown", "/signin/code", "phone=+8613800138000"), retryDelay)
		d.assertResponse("401", "/signin/verify", "phone=13900139000", code)
		d.assertResponse("401", "/signin/verify", number, "code=wrong")
		assertContains(t, d.assertResponse("200", "/signin/verify", number, code).Body.String(), "+8613800138000")
		d.assertResponse("401", "/signin/verify", number, code)

		d.clock.Advance(retryDelay)
		d.assertResponse("403 captcha_required sms-phone-captcha", "/signin/code", number)
		d.assertResponse("200", "/signin/code", append(d.solveCaptcha(), number)...)
		for range 3 {
			d.assertResponse("401", "/signin/verify", number, "code=wrong")
		}
		d.assertResponse("429 rate_limited sms-guesses", "/signin/verify", number, "code="+d.findLastCode())
	})
}

func TestLogin(t *testing.T) {
	forEachConfiguration(t, func(t *testing.T, d *deployment) {
		credentials := []string{"username=Alice", "password=wonderland"}
		d.assertResponse("200", "/login", credentials...)
		d.assertResponse("401", "/login", "username=alice", "password=guess")
		d.assertResponse("401", "/login", "username=bob", "password=wonderland")
		d.assertResponse("403 captcha_required login-address-captcha", "/login", credentials...)
		solved := append(d.solveCaptcha(), credentials...)
		d.assertResponse("200", "/login", solved...)
		d.assertResponse("403 captcha_wrong login-address-captcha", "/login", solved...)
	})
}

func TestMetricsRequirePassword(t *testing.T) {
	d := startDeployment(t, config{}, 1)
	d.countAdmitted(3, "/api/products")
	d.assertResponse("401", "/metrics")
	assertContains(t, d.runCurl("-u", "ops:"+adminPassword, d.nextURL("/metrics")), `chain="api"`)
}

func TestPolicyMatchesGoChains(t *testing.T) {
	describeGuards := func(c config) string {
		var lines strings.Builder
		for _, chain := range startDeployment(t, c, 1).shop.engine.Chains() {
			for _, g := range chain.Guards() {
				kind, settings := policy.Describe(g.Guard)
				fmt.Fprintln(&lines, chain.Name(), g.Name, g.Key, kind, settings)
			}
			// A preset's limits are visible only in its counters.
			counts, err := chain.Inspect(t.Context(), middleware.Keys{keyfunc.IP: "192.0.2.1", phone: "13800138000", account: "alice"})
			assertNoError(t, err)
			for _, count := range counts {
				fmt.Fprintln(&lines, chain.Name(), count.Guard(), count.Limit(), "per", count.Per())
			}
		}
		return lines.String()
	}
	inGo := describeGuards(config{})
	assertContains(t, inGo, "api ip 120 per 1m0s", "signin sms-cooldown 1 per 1m0s")
	assertEqual(t, "guards", describeGuards(config{policy: "policy.yaml"}), inGo)
}

func TestEditedPolicyIsReloaded(t *testing.T) {
	file, text := filepath.Join(t.TempDir(), "policy.yaml"), readFile(t, "policy.yaml")
	assertNoError(t, os.WriteFile(file, []byte(text), 0o600))
	d := startDeployment(t, config{policy: file}, 1)
	d.countAdmitted(20, "/api/products")
	before := d.shop.policy.Chain("api")
	assertNoError(t, os.WriteFile(file, []byte(strings.Replace(text, "limit: 120", "limit: 25", 1)), 0o600))
	testenv.WaitUntil(t, "the reload", func() error {
		if d.shop.policy.Chain("api") == before {
			return errors.New("the old chain is still in use")
		}
		return nil
	})
	assertEqual(t, "admitted", d.countAdmitted(10, "/api/products"), 5)
}
