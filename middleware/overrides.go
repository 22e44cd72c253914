package middleware

import "github.com/weir/weir/internal/enum"

// FailureMode determines how a request is decided when the store fails.
type FailureMode uint8

// The failure modes, from the most permissive to the strictest.
const (
	// FailDefault selects the strictest mode among the guards.
	FailDefault FailureMode = iota
	// FailOpen admits the request without counting it. A signed request can then be replayed.
	FailOpen
	// FailLocal counts in this instance's memory, and enforces cached bans. Nonces
	// cannot be recorded locally, so a signed request is refused with a 503.
	FailLocal
	// FailClosed refuses with a 503.
	FailClosed
)

var failureModeNames = enum.Names[FailureMode]{"default", "open", "local", "closed"}

func (m FailureMode) String() string { return failureModeNames.Format(m) }

// MarshalText returns "default", "open", "local" or "closed".
func (m FailureMode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText parses the output of MarshalText, ignoring case.
func (m *FailureMode) UnmarshalText(text []byte) error { return failureModeNames.Parse(m, text) }

// SetFailureMode overrides the guards' failure mode at run time. It applies to all
// chains of this name on this engine, and to chains that extend them and have no
// override of their own.
func (c *Chain) SetFailureMode(m FailureMode) { c.registration.failureMode.Store(uint32(m)) }

// FailureMode returns the effective mode, and whether it was set by
// [Chain.SetFailureMode] instead of being derived from the guards.
func (c *Chain) FailureMode() (mode FailureMode, overridden bool) {
	if mode = c.getFailureOverride(); mode != FailDefault {
		return mode, true
	}
	for _, ru := range c.rules {
		if !ru.shadow {
			mode = max(mode, ru.Failure)
		}
	}
	return max(mode, FailOpen), false
}

// getFailureOverride returns the override of c or its nearest ancestor, or FailDefault.
func (c *Chain) getFailureOverride() FailureMode {
	for ; c != nil; c = c.parent {
		if m := FailureMode(c.registration.failureMode.Load()); m != FailDefault {
			return m
		}
	}
	return FailDefault
}

// SetShadow turns [Shadow] mode on or off for all the chain's guards at run time. It
// applies to all chains of this name on this engine. Guards that an extending chain
// adds are not affected.
func (c *Chain) SetShadow(enabled bool) { c.registration.shadow.Store(enabled) }

// Shadow returns the last value given to [Chain.SetShadow].
func (c *Chain) Shadow() bool { return c.registration.shadow.Load() }

// shadowDepth returns 1 + the depth of the nearest chain (c or an ancestor) that is
// in shadow mode, or 0 if there is none.
func (c *Chain) shadowDepth() int {
	for ; c != nil; c = c.parent {
		if c.Shadow() {
			return c.depth + 1
		}
	}
	return 0
}

// isShadow reports whether ru is in shadow mode in a chain with the given shadowDepth.
func (ru *rule) isShadow(shadowDepth int) bool { return ru.shadow || ru.owner.depth < shadowDepth }
