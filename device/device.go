// Package device has the guards that provide [keyfunc.Device]: [Cookie] for
// browsers, and [Fingerprint] for an identifier that the application sends.
//
// Both limit the new devices of each address. Otherwise a client could evade a
// per-device limit by presenting a new device with every request.
package device

import (
	"cmp"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Known is [keyfunc.Device] without its fallback to the address: it has no value for a
// request that identifies no device. It is optional, so such a request skips the guard.
var Known = keyfunc.Define(keyfunc.Definition{
	Name: "known device", Traits: keyfunc.Device.Traits(),
	Extract: func(r *keyfunc.Request) (string, error) {
		value, err := r.Key(keyfunc.Device.Optional())
		if fallback, _ := r.Key(fallbackKey.Optional()); value == fallback {
			return "", err
		}
		return value, err
	},
}).Optional()

// fallbackKey holds the value that provideAddress gave to keyfunc.Device. It is not a
// flag, because another guard or a nested chain may still identify the device.
var fallbackKey = keyfunc.Provided("device address fallback", keyfunc.Traits{})

// newRule returns the fields that both guards share. The address is optional because a job
// sets its device explicitly. The rule is not Exemptible, because a quota may need the key.
func newRule(name string) middleware.Rule {
	return middleware.Rule{Name: name, Key: keyfunc.IP.Optional(), Stage: middleware.StageVerify,
		Provides: []keyfunc.Key{keyfunc.Device, fallbackKey}}
}

// provideAddress gives all requests of one address that identify no device the same value.
func provideAddress(r *middleware.Request) {
	value := "ip=" + r.Value()
	r.Provide(keyfunc.Device, value)
	r.Provide(fallbackKey, value)
}

func validateDeviceLimit(limit int, per time.Duration) error {
	return cmp.Or(validate.Range("Limit", limit, 1, store.MaxMembers), validate.Duration("Per", per, time.Second, store.MaxDuration))
}
