package ratelimit

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Distinct admits at most Limit distinct values of Of for each value of Key. A value
// expires Per after its last request, and until then is admitted any number of times.
// A refund removes a value only if this request added it and no later request had it.
type Distinct struct {
	Name string
	// Key identifies the client whose values are counted, such as the address.
	Key keyfunc.Key
	// Of is the key whose values are counted, such as the account. Only digests are stored.
	Of keyfunc.Key
	// Limit is at most 10,000.
	Limit int
	Per   time.Duration

	// Tiers and the following fields are as in [Window].
	Tiers             Tiers
	Count             Count
	FailureStatuses   []int
	Hidden, NoStrikes bool
}

// Compile implements [middleware.Guard].
func (g Distinct) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, spec, err := Window{
		Name: g.Name, Key: g.Key, Limit: g.Limit, Per: g.Per, Tiers: g.Tiers,
		Count: g.Count, FailureStatuses: g.FailureStatuses, Hidden: g.Hidden, NoStrikes: g.NoStrikes,
	}.compileRule(s, store.Set)

	rule.Check = func(r *middleware.Request) {
		value, ok := r.Key(g.Of)
		if !ok && !r.IsInspection() {
			return
		}
		limit, _ := spec.resolveLimitAndCost(r)
		// With a limit of 0, Member stays unset so that a value already in the set is refused too.
		if op := r.Take(limit, 1); ok && limit > 0 {
			id := s.Engine.ID(value)
			op.Member = binary.LittleEndian.Uint64(id[:])
		}
	}
	rule.BuildRefusal = withRefusalCode("too_many_distinct", "too many distinct values from one client")
	err = cmp.Or(err, s.DeclareKey("Of", g.Of))
	if err == nil && g.Of.Is(g.Key) {
		err = middleware.Invalid("Of", "must differ from Key, got %v for both", g.Of)
	}
	return rule, err
}
