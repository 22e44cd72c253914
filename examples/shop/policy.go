package main

import (
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/policy"
)

// loadPolicyChains loads the chains from the policy file, and reloads them when it changes.
func (s *shop) loadPolicyChains() (_ middlewareByChain, err error) {
	s.policy, err = policy.Load(s.engine, s.config.policy, policy.Config{
		// Without the widget, the verifier "altcha" is also the image captcha.
		Verifiers: map[string]captcha.Verifier{"image": s.loginCaptcha, "altcha": s.signInCaptcha},
		OnReload:  s.metrics.Reloaded,
	})
	if err != nil {
		return nil, err
	}
	chains := middlewareByChain{}
	for _, name := range []string{"api", "coupon", "partner", "sms", "signin", "verify", "login", "page"} {
		if chains[name], err = s.policy.Mount(name); err != nil {
			return nil, err
		}
	}
	return chains, s.policy.Watch()
}
