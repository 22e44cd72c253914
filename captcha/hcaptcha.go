package captcha

import (
	"cmp"
	"time"

	"github.com/weir/weir/middleware"
)

// HCaptcha verifies hCaptcha tokens from the field h-captcha-response.
type HCaptcha struct {
	Secret string
	// SiteKey is required. It binds a token to your site. The host name that hCaptcha
	// reports cannot do that, because the browser supplies it.
	SiteKey string
	// MaxRisk is the maximum accepted score, for plans that return one. Unlike in
	// reCAPTCHA, a higher score means a higher risk. The default is 0.8.
	MaxRisk float64
	// URL overrides the provider's verification endpoint.
	URL string
	// Timeout limits each call to the provider. The default is 5 seconds.
	Timeout time.Duration
}

// Method implements [Verifier].
func (v HCaptcha) Method(*middleware.Engine) (Method, error) {
	if err := cmp.Or(validateCredential("SiteKey", v.SiteKey), validateScore("MaxRisk", v.MaxRisk)); err != nil {
		return Method{}, err
	}
	return siteverify{
		kind: "hcaptcha", field: "h-captcha-response",
		url: cmp.Or(v.URL, "https://api.hcaptcha.com/siteverify"), timeout: v.Timeout,
		secret: v.Secret, siteKey: v.SiteKey, sendSiteKey: true,
		checkScore: func(score *float64) error {
			if score != nil && *score > cmp.Or(v.MaxRisk, 0.8) {
				return newWrongAnswerError("score %v is above MaxRisk", *score)
			}
			return nil
		},
	}.buildMethod()
}
