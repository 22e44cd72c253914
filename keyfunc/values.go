package keyfunc

import (
	"context"
	"net/netip"
)

// Values is the context that carries the key values of one decision to the
// handler. The engine fills it with [Request.SaveValues].
type Values struct {
	context.Context
	addr  netip.Addr
	first keyValue // most chains derive one value, which then needs no allocation
	rest  []keyValue
}

type keyValue struct {
	def   *Definition
	value string
}

type valuesContextKey struct{}

// Value implements [context.Context].
func (v *Values) Value(key any) any {
	if key == (valuesContextKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// SaveValues makes v, which must be zero, a child of the request's context, and
// copies the values derived so far into it. v remains valid after r is reset.
func (r *Request) SaveValues(v *Values) {
	v.Context = r.HTTP.Context()
	v.addr, _ = r.Addr() // the zero Addr on error
	for i := range r.cache {
		switch cached := &r.cache[i]; {
		case cached.value == "":
		case v.first.def == nil:
			v.first = cached.keyValue
		case v.rest == nil:
			v.rest = append(make([]keyValue, 0, len(r.cache)-i), cached.keyValue)
		default:
			v.rest = append(v.rest, cached.keyValue)
		}
	}
}

// Find returns the value of k in this decision or in an enclosing one.
func (v *Values) Find(k Key) (string, bool) { return lookupValue(v, k.String()) }

// Addr returns the client's full address, or the zero Addr if there is none.
func (v *Values) Addr() netip.Addr { return v.addr }

// lookupValue searches the decisions in ctx, innermost first. It matches by name,
// so that a handler can create its own copy of the key.
func lookupValue(ctx context.Context, name string) (string, bool) {
	v, ok := ctx.Value(valuesContextKey{}).(*Values)
	if !ok {
		return "", false
	}
	if v.first.def != nil && v.first.def.Name == name {
		return v.first.value, true
	}
	for _, saved := range v.rest {
		if saved.def.Name == name {
			return saved.value, true
		}
	}
	return lookupValue(v.Context, name)
}
