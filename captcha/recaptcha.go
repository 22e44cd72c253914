package captcha

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/middleware"
)

// ReCAPTCHA verifies Google reCAPTCHA tokens from the field g-recaptcha-response.
// It uses v3 if Action is set, and v2 otherwise.
type ReCAPTCHA struct {
	Secret string
	// SiteKey, if set, is included in refusals.
	SiteKey string
	// Hostnames and Packages list the sites and Android apps that a token may come
	// from. If both are empty, only the key's settings at Google restrict them.
	Hostnames, Packages []string
	// Action is the action name that the page passes to reCAPTCHA v3.
	Action string
	// MinScore is the minimum accepted score. A higher score means a lower risk. The default is 0.5.
	MinScore float64
	// URL overrides the provider's verification endpoint.
	URL string
	// Timeout limits each call to the provider. The default is 5 seconds.
	Timeout time.Duration
}

// Method implements [Verifier].
func (v ReCAPTCHA) Method(*middleware.Engine) (Method, error) {
	if err := validateScore("MinScore", v.MinScore); err != nil {
		return Method{}, err
	}
	kind := "recaptcha_v2"
	if v.Action != "" {
		kind = "recaptcha_v3"
	} else if v.MinScore != 0 {
		return Method{}, validate.Errorf("Action", "must be set if MinScore is set, because scores require reCAPTCHA v3")
	}
	return siteverify{
		kind: kind, field: "g-recaptcha-response",
		url: cmp.Or(v.URL, "https://www.google.com/recaptcha/api/siteverify"), timeout: v.Timeout,
		secret: v.Secret, siteKey: v.SiteKey, hostnames: v.Hostnames, packages: v.Packages, action: v.Action,
		checkScore: v.checkScore,
	}.buildMethod()
}

// checkScore applies MinScore even if v2 is configured, because with a v3 key
// success means only that the token is valid.
func (v ReCAPTCHA) checkScore(score *float64) error {
	switch {
	case score == nil && v.Action != "":
		return newWrongAnswerError("the response has no score")
	case score != nil && *score < cmp.Or(v.MinScore, 0.5):
		return newWrongAnswerError("score %v is below MinScore", *score)
	}
	return nil
}
