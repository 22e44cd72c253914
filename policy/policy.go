package policy

import (
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// Config holds the options of a policy, and the names that the program registers for it. The zero value
// is valid. A registered name hides a built-in one. Do not modify the maps or their values after loading.
type Config struct {
	// Keys can be used by name wherever the file expects a key.
	Keys map[string]keyfunc.Key
	// Guards can be listed in chains. The file may set the exported fields of a
	// struct, on a copy. A field that it omits keeps the value given here.
	Guards map[string]middleware.Guard
	// Verifiers can be the verifier of a challenge. Their fields are set as for Guards.
	Verifiers map[string]captcha.Verifier
	// Values are used by name in the fields that YAML cannot express: a function,
	// an antireplay.Secrets or Scheme, or a [keyfunc.Folder].
	Values map[string]any

	// OnReload is called with the result of each reload, which is also logged. It
	// must not reload, mount or close the policy.
	OnReload func(error)
	// CookieOverride is the default of the file's cookie_override. Set it in a proxy whose upstream may be PHP.
	CookieOverride bool
	// FakeSecrets replaces each secret that cannot be read with a random one, to validate a file outside production.
	FakeSecrets bool
	// IgnoreShadow ignores every shadow field in the file, to show what it would refuse.
	IgnoreShadow bool
	// WrapGuard, if set, replaces each guard before it is compiled. On a reload, an unchanged guard keeps its
	// earlier replacement. It is for simulations, such as a log replay, so it disables the captcha endpoints.
	WrapGuard func(middleware.Guard) middleware.Guard
}

// A Policy is the last valid version of a file. It is safe for concurrent use. Use one policy per engine.
type Policy struct {
	engine     *middleware.Engine
	config     Config
	path       string               // "" after Parse
	baseSource keyfunc.SourceConfig // the engine's settings before the first load
	current    atomic.Pointer[snapshot]

	mu            sync.Mutex // held during a reload; protects the fields below
	lastLoaded    fileSet    // what the last load read, even if it failed
	mountedChains map[string]bool
	routesInUse   bool // Handler has been called
	watcher       *watcher
}

// Load builds the chains of the file at path on engine. Paths in the file are
// relative to its directory. The error for an invalid file is [Mistakes].
func Load(engine *middleware.Engine, path string, config Config) (*Policy, error) {
	p := newPolicy(engine, filepath.Clean(path), config)
	if err := p.loadFile(nil); err != nil {
		return nil, err
	}
	return p, nil
}

// Parse is [Load] for a policy in memory. Paths in it are relative to the working directory.
// The author of a policy can make it read any file or variable that the process can.
func Parse(engine *middleware.Engine, data []byte, config Config) (*Policy, error) {
	p := newPolicy(engine, "", config)
	if err := p.loadBytes(data, fileReader{loaded: fileSet{}}); err != nil {
		return nil, err
	}
	return p, nil
}

func newPolicy(engine *middleware.Engine, path string, config Config) *Policy {
	p := &Policy{engine: engine, config: config, path: path, baseSource: engine.Source(), mountedChains: map[string]bool{}}
	p.current.Store(&snapshot{sourceConfig: p.baseSource})
	return p
}

// Chain returns the current chain of that name, or nil. The result does not follow
// reloads, so call Chain for each job, and use [Policy.Mount] for handlers.
func (p *Policy) Chain(name string) *middleware.Chain {
	if c := p.current.Load().findChain(name); c != nil {
		return c.built
	}
	return nil
}

// Chains returns the current chains, in the order of the file.
func (p *Policy) Chains() (chains []*middleware.Chain) {
	for _, c := range p.current.Load().chains {
		chains = append(chains, c.built)
	}
	return chains
}

// A Route is one pattern of the file's routes.
type Route struct {
	// Pattern has the syntax of a [net/http.ServeMux].
	Pattern string
	// Chain is nil for an exempt route.
	Chain *middleware.Chain
	Line  int
}

// Routes returns the current routes, in the order of the file.
func (p *Policy) Routes() (routes []Route) {
	for _, r := range p.current.Load().routes {
		routes = append(routes, r.Route)
	}
	return routes
}

// Source returns the current settings for parsing requests: the file's, and the program's for those that it omits.
func (p *Policy) Source() keyfunc.SourceConfig { return p.current.Load().sourceConfig }
