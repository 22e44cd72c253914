package policy

import (
	"cmp"
	"maps"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/device"
	"github.com/weir/weir/internal/preset"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

// The names of Go values in a file. Their fields are found by reflection.
var (
	builtinGuards = map[string]any{ // each is a middleware.Guard or a presetConfig
		"window":             ratelimit.Window{},
		"fixed":              ratelimit.Fixed{},
		"quota":              ratelimit.Quota{},
		"bucket":             ratelimit.Bucket{},
		"queue":              ratelimit.Queue{},
		"distinct":           ratelimit.Distinct{},
		"concurrency":        ratelimit.Concurrency{},
		"lock":               ratelimit.Lock{},
		"adaptive":           ratelimit.Adaptive{},
		"breaker":            ratelimit.Breaker{},
		"slow_body":          ratelimit.SlowBody{},
		"ban":                ban.Escalating{},
		"allow":              ban.Allow{},
		"deny":               ban.Deny{},
		"signature":          antireplay.Signature{},
		"webhook":            antireplay.Webhook{},
		"challenge":          captcha.Challenge{},
		"device_cookie":      device.Cookie{},
		"device_fingerprint": device.Fingerprint{},
		"sms":                smsPreset{},
		"sms_verify":         smsVerifyPreset{},
		"login":              loginPreset{},
	}
	builtinVerifiers = map[string]captcha.Verifier{
		"turnstile": captcha.Turnstile{},
		"hcaptcha":  captcha.HCaptcha{},
		"recaptcha": captcha.ReCAPTCHA{},
		"geetest":   captcha.GeeTest{},
		"image":     (*image.Captcha)(nil),
		"altcha":    (*altcha.Captcha)(nil),
	}
	builtinSchemes = map[string]antireplay.Scheme{
		"rfc9421": antireplay.RFC9421{},
		"plain":   antireplay.Plain{},
	}
	builtinKeys = map[string]keyfunc.Key{
		"ip":     keyfunc.IP,
		"route":  keyfunc.Route,
		"global": keyfunc.Global,
		"device": keyfunc.Device,
		"signer": antireplay.Signer,
	}
	builtinNormalizers = map[string]keyfunc.Folder{
		"account": keyfunc.FoldAccount,
		"email":   keyfunc.FoldEmail,
		"integer": keyfunc.FoldInteger,
	}
)

// addRegistered returns a copy of builtin with the registered values that have type T.
func addRegistered[T, R any](builtin map[string]T, registered map[string]R) map[string]T {
	all := maps.Clone(builtin)
	for name, value := range registered {
		if value, ok := any(value).(T); ok {
			all[name] = value
		}
	}
	return all
}

// A presetConfig is the settings of a predefined list of guards.
type presetConfig interface {
	newGuards() []middleware.Guard
	getSubjectField() string // the request field with the phone number or account
}

type (
	smsPreset       struct{ sms.Config }
	smsVerifyPreset struct{ sms.Config }
	loginPreset     struct{ login.Config }
)

func (p smsPreset) newGuards() []middleware.Guard       { return sms.Guards(p.Config) }
func (p smsVerifyPreset) newGuards() []middleware.Guard { return sms.VerifyGuards(p.Config) }
func (p loginPreset) newGuards() []middleware.Guard     { return login.Guards(p.Config) }

func (p smsPreset) getSubjectField() string       { return cmp.Or(p.Field, preset.PhoneField) }
func (p smsVerifyPreset) getSubjectField() string { return cmp.Or(p.Field, preset.PhoneField) }
func (p loginPreset) getSubjectField() string     { return cmp.Or(p.Field, preset.AccountField) }
