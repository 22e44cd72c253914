package login

import (
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store"
)

// subnetKey is the largest address block that one party can obtain cheaply.
var subnetKey = keyfunc.Subnet(24, 48)

// A subnetLimit replaces the account's captcha if there is no Verifier. Once the account
// has reached threshold, each subnet may fail limit times at it. An attacker then needs
// more subnets for more guesses, and cannot exhaust the limit of the owner's subnet.
type subnetLimit struct {
	threshold ratelimit.Window
	limit     int
}

func (g subnetLimit) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, err := g.threshold.Compile(s)
	subnetMeter := &store.Meter{Space: store.SpaceOf(store.Window, s.Chain, rule.Name, "networks"),
		Name: rule.Name, Kind: store.Window, Per: g.threshold.Per}
	chargeThreshold := rule.Check
	chargeSubnet := func(r *middleware.Request) {
		if subnet, ok := r.Key(subnetKey); ok {
			r.Add(store.Op{Meter: subnetMeter, ID: s.Engine.ID(subnet + " " + r.Value()), Limit: int64(g.limit), Cost: 1})
		}
	}
	rule.Meter.Challengeable, rule.Conditional = true, true
	rule.ChallengeKind, rule.VerifyChallenge = "per-subnet limit (the login preset has no Verifier)", chargeSubnet
	rule.Check = func(r *middleware.Request) {
		if chargeThreshold(r); r.IsInspection() {
			chargeSubnet(r) // so that Inspect and Reset cover the subnet's counter, if an address is given
		}
	}
	return rule, err
}
