package device

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Fingerprint identifies devices by a value that the application sends, such as an
// installation ID in a header. The requests of an address that lack it share one counter.
//
// The identifier is not verified. A client can invent identifiers, so an address that
// sends too many is refused. It can also send another device's identifier, if it knows it.
type Fingerprint struct {
	Name string
	// Key reads the identifier.
	Key keyfunc.Key
	// Limit is the number of distinct identifiers that one address may send within Per.
	// At the limit, those that were already counted are still admitted. The default is 100.
	Limit int
	// Per is the window of Limit. The default is one hour.
	Per time.Duration
}

// Compile implements [middleware.Guard].
func (g Fingerprint) Compile(s middleware.Setup) (middleware.Rule, error) {
	g.Limit, g.Per = cmp.Or(g.Limit, 100), cmp.Or(g.Per, time.Hour)
	rule, key := newRule(g.Name), g.Key.Optional()
	if err := cmp.Or(validateDeviceLimit(g.Limit, g.Per), s.DeclareKey("Key", g.Key)); err != nil {
		return rule, err
	}
	if len(g.Key.Traits().Dependencies) > 0 {
		return rule, middleware.Invalid("Key", "is %v, which another guard provides; use that key directly in the limit", g.Key)
	}
	rule.Meter = store.Meter{Kind: store.Set, Per: g.Per}
	rule.Check = func(r *middleware.Request) {
		value, ok := r.Key(key)
		if !ok {
			provideAddress(r)
			if r.IsInspection() {
				r.Take(int64(g.Limit), 1) // so that Inspect and Reset need only the address
			}
			return
		}
		r.Provide(keyfunc.Device, "id="+value)
		id := s.Engine.ID(value)
		r.Take(int64(g.Limit), 1).Member = binary.LittleEndian.Uint64(id[:])
	}
	rule.BuildRefusal = func(_ *store.Op, refusal *middleware.Refusal) { refusal.Detail = "too many devices at this address" }
	return rule, nil
}
