package main

import (
	"net/http"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/device"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

// The handlers read these keys too, so that they use the same values as the guards.
var (
	phone   = sms.Phone("phone", "CN")
	account = login.Config{}.Account()
	coupon  = keyfunc.Path("code")
)

// middlewareByChain holds the middleware of each chain, by name.
type middlewareByChain map[string]func(http.Handler) http.Handler

// buildChains builds the same chains as policy.yaml does.
func (s *shop) buildChains() (middlewareByChain, error) {
	shanghai, err := time.LoadLocation("Asia/Shanghai")
	if err != nil {
		return nil, err
	}
	// By default, 20 strikes in 10 minutes start a ban of 1 minute, then 2, 4, 8 and so on.
	// The ban applies to every chain that includes this guard.
	abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	// CaptchaAfter is lower than the default, so that the captchas are easy to trigger.
	smsConfig := sms.Config{Region: "CN", Zone: shanghai, DailyBudget: 1000, Cooldown: resendCooldown,
		Verifier: s.signInCaptcha, CaptchaAfter: 1, SuccessStatuses: []int{http.StatusOK}, Ban: abuse}
	loginConfig := login.Config{
		Verifier: s.loginCaptcha, CaptchaAfter: 2, SuccessStatuses: []int{http.StatusOK}, Ban: abuse}

	guardsByChain := map[string][]middleware.Guard{
		"api": {
			abuse,
			ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute,
				Costs: ratelimit.Costs{Key: keyfunc.Route, Values: map[string]int{"/api/export": 20}}},
		},
		"coupon": {
			abuse,
			ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 30, Per: time.Minute},
			ratelimit.Lock{Name: "one-at-a-time", Key: coupon},
		},
		"partner": {
			abuse,
			antireplay.Signature{Name: "signed", Secrets: antireplay.StaticSecrets{"acme": []byte(s.config.partnerSecret)}},
			ratelimit.Bucket{Name: "rate", Key: antireplay.Signer, Limit: 50, Per: time.Second, Burst: 100},
		},
		// These limits are low enough to reach with curl. For a real SMS gateway, copy "signin".
		"sms": {
			abuse,
			ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 60, Per: time.Hour},
			ratelimit.Window{Name: "cooldown", Key: phone, Limit: 1, Per: 5 * time.Second},
			ratelimit.Quota{Name: "daily", Key: phone, Limit: 3, Period: ratelimit.Day, Zone: shanghai},
		},
		"signin": sms.Guards(smsConfig),
		"verify": sms.VerifyGuards(smsConfig),
		"login":  login.Guards(loginConfig),
		"page":   {device.Cookie{Name: "device"}},
	}

	chains := middlewareByChain{}
	for name, guards := range guardsByChain {
		chain, err := s.engine.Chain(name, guards...)
		if err != nil {
			return nil, err
		}
		chains[name] = chain.Handler
	}
	return chains, nil
}
