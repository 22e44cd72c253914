package middleware

import (
	"iter"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/store"
)

// An Event describes a decision to an observer. It is valid only during the call:
// copy the values that you keep.
type Event struct {
	Chain *Chain
	// Refusal is nil if the request was admitted.
	Refusal *Refusal
	// Shadowed lists the refusals that guards in shadow mode would have made.
	Shadowed []Refusal
	// StoreLatency is the time spent waiting for a remote store.
	StoreLatency time.Duration
	// StoreErr is the store's error, if the failure mode decided.
	StoreErr error

	evaluation *evaluation
	storeTime  store.Time
	hasResults bool // the ops have results from a store or the refusal cache
}

type observer struct{ notify func(*Event) }

// Observe calls f for every decision until stop is called. f runs before the handler
// or the refusal's response, so it must be fast. It must be safe for concurrent use.
func (e *Engine) Observe(f func(*Event)) (stop func()) {
	o := &observer{f}
	e.updateObservers(func(all []*observer) []*observer { return append(all, o) })
	return func() {
		e.updateObservers(func(all []*observer) []*observer {
			return slices.DeleteFunc(all, func(other *observer) bool { return other == o })
		})
	}
}

// updateObservers replaces the list of observers with update applied to a copy of it.
func (e *Engine) updateObservers(update func([]*observer) []*observer) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var all []*observer
	if current := e.observers.Load(); current != nil {
		all = slices.Clone(*current)
	}
	e.observers.Store(new(update(all)))
}

// publishEvent logs a refusal, and passes every decision to the observers.
func (e *evaluation) publishEvent(v verdict) {
	if v.refusal != nil || len(e.shadowRefusals) > 0 {
		e.logRefusal(v.refusal)
	}
	observers := e.chain.engine.observers.Load()
	if observers == nil {
		return
	}
	e.event = Event{Chain: e.chain, Shadowed: e.shadowRefusals, StoreLatency: v.storeLatency, StoreErr: v.storeErr,
		evaluation: e, storeTime: v.storeTime, hasResults: v.store != nil || v.refusal != nil && v.refusal.exceededOp != nil}
	if v.refusal != nil {
		e.event.Refusal = &v.refusal.Refusal
	}
	for _, o := range *observers {
		o.notify(&e.event)
	}
}

// Request returns the request, whose body must not be read. For a job it is empty.
func (ev *Event) Request() *http.Request { return ev.evaluation.keys.HTTP }

// Time returns the time of the decision on the store's clock.
func (ev *Event) Time() time.Time {
	if ev.storeTime == 0 {
		ev.storeTime = store.TimeOf(ev.Chain.engine.client.Clock.Now())
	}
	return ev.storeTime.Time()
}

// Stripe returns a number that differs between concurrent decisions, as the index of
// a striped counter.
func (ev *Event) Stripe() uint32 { return ev.evaluation.stripe }

// Client returns the value of [keyfunc.IP], or "" if there is none.
func (ev *Event) Client() string { return ev.evaluation.getClient() }

// Network is [Event.Client] as a prefix, which is invalid if there is no address.
func (ev *Event) Network() netip.Prefix {
	network, _ := ev.evaluation.keys.Network() // the zero value on error
	return network
}

// Route returns the route's pattern, or "" if it is not known.
func (ev *Event) Route() string { return ev.evaluation.keys.Pattern() }

func (e *evaluation) getClient() string {
	value, _ := e.keys.Key(keyfunc.IP) // "" on error
	return value
}

// Counts yields the counters on which the decision is based.
func (ev *Event) Counts() iter.Seq[Count] {
	return func(yield func(Count) bool) {
		e := ev.evaluation
		for i := 0; ev.hasResults && i < len(e.ops); i++ {
			if !yield(Count{owner: &e.opOwners[i], op: &e.ops[i]}) {
				return
			}
		}
	}
}
