package captcha

import (
	"cmp"
	"time"

	"github.com/weir/weir/middleware"
)

// Turnstile verifies Cloudflare Turnstile tokens from the field cf-turnstile-response.
type Turnstile struct {
	Secret string
	// SiteKey, if set, is included in refusals.
	SiteKey string
	// Hostnames lists the sites that a token may come from. If it is empty, only the
	// widget's settings at Cloudflare restrict them.
	Hostnames []string
	// Action, if set, must equal the action name that the page passes to the widget.
	Action string
	// URL overrides the provider's verification endpoint.
	URL string
	// Timeout limits each call to the provider. The default is 5 seconds.
	Timeout time.Duration
}

// Method implements [Verifier].
func (v Turnstile) Method(*middleware.Engine) (Method, error) {
	return siteverify{
		kind: "turnstile", field: "cf-turnstile-response", maxTokenBytes: 2048,
		url: cmp.Or(v.URL, "https://challenges.cloudflare.com/turnstile/v0/siteverify"), timeout: v.Timeout,
		secret: v.Secret, siteKey: v.SiteKey, hostnames: v.Hostnames, action: v.Action,
	}.buildMethod()
}
