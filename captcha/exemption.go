package captcha

import (
	"context"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// exemptions implements Challenge.Pass, which exempts a client that has recently solved a captcha.
//
// An exemption is a counter in the store that starts at 1 and is incremented by each use.
// The client has no token that it could share, and needs no cookies.
type exemptions struct {
	engine *middleware.Engine
	meter  store.Meter // its Per is the TTL of an exemption
	limit  int64
}

func newExemptions(c Challenge, setup middleware.Setup) *exemptions {
	return &exemptions{engine: setup.Engine, limit: 1 + int64(c.PassUses),
		meter: store.Meter{Space: store.SpaceOf(store.Counter, setup.Chain, c.Name, "pass"),
			Name: c.Name, Kind: store.Counter, Per: c.Pass}}
}

// newOp identifies the exemption by both address and key, because the key may be an
// account that many addresses are attacking.
func (e *exemptions) newOp(r *middleware.Request, opType store.OpType) store.Op {
	addr, _ := r.Key(optionalIP)
	return store.Op{Meter: &e.meter, ID: e.engine.ID(addr + " " + r.Value()), Type: opType, Limit: e.limit, Cost: 1}
}

// useExemption reports whether the client has an exemption, and if so adds an op that
// charges one use. It returns false if the store fails.
func (e *exemptions) useExemption(r *middleware.Request) bool {
	peek := []store.Op{e.newOp(r, store.Peek)}
	if _, err := e.engine.Apply(r.HTTP().Context(), peek); err != nil || peek[0].Used == 0 || peek[0].Verdict != store.Fits {
		return false
	}
	take := e.newOp(r, store.Take)
	take.Deadlines[0] = peek[0].Reset // prevents recreating an exemption that expires between the two calls
	r.Add(take)
	setExemptionState(r, exemptionState{owner: e})
	return true
}

func (e *exemptions) storeExemption(r *middleware.Request) {
	put := e.newOp(r, store.Put)
	put.Deadlines[0] = store.TimeOf(e.engine.Now().Add(e.meter.Per))
	_, _ = e.engine.Apply(r.HTTP().Context(), []store.Op{put}) // after a failure, the client is challenged again
}

// An exemptionState records that a request has solved owner's captcha, or else has used an exemption.
type exemptionState struct {
	owner  *exemptions
	solved bool
}

// An exemptionStateKey is specific to one decision, so that a nested chain does not see the state.
type exemptionStateKey struct{ decision *middleware.Request }

func setExemptionState(r *middleware.Request, state exemptionState) {
	req := r.HTTP()
	r.SetHTTPRequest(req.WithContext(context.WithValue(req.Context(), exemptionStateKey{r}, state)))
}

func getExemptionState(r *middleware.Request) (state exemptionState, ok bool) {
	state, ok = r.HTTP().Context().Value(exemptionStateKey{r}).(exemptionState)
	return state, ok
}
