package weirtest

import (
	"log/slog"
	"testing"

	"github.com/weir/weir/middleware"
)

// Secret is the engine secret of [NewEngineOn], [NewInstance] and [NewServer].
var Secret = []byte("a secret for tests, and for nothing else")

// NewEngine builds an engine. If config has no Logger, the log is discarded.
func NewEngine(t testing.TB, config middleware.Config) *middleware.Engine {
	t.Helper()
	if config.Logger == nil {
		config.Logger = slog.New(slog.DiscardHandler)
	}
	engine, err := middleware.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = engine.Close() })
	return engine
}

// NewEngineOn builds one more engine on the backend.
func NewEngineOn(t testing.TB, b Backend) *middleware.Engine {
	t.Helper()
	return NewEngine(t, b.NewConfig())
}

// NewChain builds a chain, and fails the test on a configuration error.
func NewChain(t testing.TB, engine *middleware.Engine, name string, guards ...middleware.Guard) *middleware.Chain {
	t.Helper()
	chain, err := engine.Chain(name, guards...)
	if err != nil {
		t.Fatal(err)
	}
	return chain
}

// An Instance is an engine whose log is recorded.
type Instance struct {
	*middleware.Engine
	Log Log

	t testing.TB
}

// NewInstance builds an engine from config, with [Secret] and a recording logger.
func NewInstance(t testing.TB, config middleware.Config) *Instance {
	t.Helper()
	in := &Instance{t: t}
	config.Secret, config.Logger = Secret, in.Log.Logger()
	in.Engine = NewEngine(t, config)
	return in
}

// NewChain builds a chain on the instance.
func (in *Instance) NewChain(name string, guards ...middleware.Guard) *middleware.Chain {
	in.t.Helper()
	return NewChain(in.t, in.Engine, name, guards...)
}
