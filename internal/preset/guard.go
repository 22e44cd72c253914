package preset

import "github.com/weir/weir/middleware"

// ModifyRule returns a guard that compiles g and passes its rule to modify.
func ModifyRule(g middleware.Guard, modify func(middleware.Setup, *middleware.Rule)) middleware.Guard {
	return modifiedGuard{g, modify}
}

type modifiedGuard struct {
	guard  middleware.Guard
	modify func(middleware.Setup, *middleware.Rule)
}

func (g modifiedGuard) Unwrap() middleware.Guard { return g.guard }

func (g modifiedGuard) Compile(s middleware.Setup) (middleware.Rule, error) {
	rule, err := g.guard.Compile(s)
	g.modify(s, &rule)
	return rule, err
}

// NewInvalidGuards replaces a preset whose configuration is invalid. Building a chain
// with the result fails with err.
func NewInvalidGuards(presetName string, err error) []middleware.Guard {
	return []middleware.Guard{invalidGuard{presetName, err}}
}

type invalidGuard struct {
	name string
	err  error
}

func (g invalidGuard) Compile(middleware.Setup) (middleware.Rule, error) {
	return middleware.Rule{Name: g.name}, g.err
}
