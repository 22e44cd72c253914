package middleware_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/device"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// statefulGuard admits one request per compiled rule, and has an auxiliary chain.
type statefulGuard struct{}

func (statefulGuard) Compile(setup middleware.Setup) (middleware.Rule, error) {
	_, err := setup.NewChain("auxiliary", abuseBan)
	requestCount := 0
	return middleware.Rule{Name: "stateful", Check: func(r *middleware.Request) {
		if requestCount++; requestCount > 1 {
			r.Refuse(middleware.Unavailable("used", nil))
		}
	}}, err
}

func addChain(t *testing.T, set *middleware.ChainSet, name string, guards ...middleware.Guard) *middleware.Chain {
	t.Helper()
	chain, err := set.Add(nil, name, guards...)
	if err != nil {
		t.Fatal(err)
	}
	return chain
}

func assertChainNames(t *testing.T, e *middleware.Engine, expected string) {
	t.Helper()
	var names []string
	for _, chain := range e.Chains() {
		names = append(names, chain.Name())
	}
	if got := fmt.Sprint(names); got != expected {
		t.Errorf("the engine lists %s, expected %s", got, expected)
	}
}

func TestChainSetHasNoEffectUntilPublished(t *testing.T) {
	e, _ := newMemoryEngine(t, middleware.Config{})
	source, err := keyfunc.NewSource(keyfunc.SourceConfig{IPv6Prefix: 48})
	if err != nil {
		t.Fatal(err)
	}
	set := e.NewChainSet(source, nil)
	chain := addChain(t, set, "api", statefulGuard{}, ban.Deny{Name: "deny", Key: keyfunc.IP, Values: []string{"2001:db8:1:2::1"}})
	if assertChainNames(t, e, "[]"); e.Source().IPv6Prefix != 0 {
		t.Error("the settings changed before Publish")
	}
	set.Publish()
	assertChainNames(t, e, "[api auxiliary]")
	weirtest.Get(chain.Handler(weirtest.OK), "[2001:db8:1:ffff::1]").AssertStatus(t, 403, "denied")

	next := e.NewChainSet(nil, set)
	addChain(t, next, "web", abuseBan)
	assertChainNames(t, e, "[api auxiliary]")
	next.Publish()
	assertChainNames(t, e, "[web]")

	if _, err := e.Chain("invalid", statefulGuard{}, nil); err == nil {
		t.Fatal("a chain with a nil guard was built")
	}
	assertChainNames(t, e, "[web]")
}

func TestChainSetReusesGuardOfSameVersion(t *testing.T) {
	e, _ := newMemoryEngine(t, middleware.Config{})
	var set *middleware.ChainSet
	for i, step := range []struct {
		chain, version string
		expectedStatus int
	}{{"api", "1", 200}, {"api", "1", 503}, {"api", "1", 503}, {"api", "2", 200}, {"web", "2", 200}, {"web", "", 200}, {"web", "", 200}} {
		set = e.NewChainSet(nil, set)
		chain := addChain(t, set, step.chain, middleware.WithVersion(statefulGuard{}, step.version))
		set.Publish()
		if status := weirtest.Get(chain.Handler(weirtest.OK), clientIP).Code; status != step.expectedStatus {
			t.Errorf("step %d: got status %d, expected %d", i, status, step.expectedStatus)
		}
		if len(e.Chains()) != 2 {
			t.Errorf("step %d: the engine lists %d chains, expected the chain and its auxiliary", i, len(e.Chains()))
		}
	}
}

func TestChainSetIgnoresProvidersThatItReplaces(t *testing.T) {
	e, _ := newMemoryEngine(t, middleware.Config{})
	perDevice, set := newMinuteWindow("device", keyfunc.Device, 1), e.NewChainSet(nil, nil)
	addChain(t, set, "web", device.Cookie{Name: "cookie"})
	addChain(t, set, "api", perDevice)
	set.Publish()

	_, err := e.NewChainSet(nil, set).Add(nil, "api", perDevice)
	if missing, ok := errors.AsType[*middleware.MissingProviderError](err); !ok || missing.Key != keyfunc.Device.String() {
		t.Errorf("got %v, expected a MissingProviderError", err)
	}
}

func TestNewIPv6PrefixRecompilesOnlyGuardsWithParsedValues(t *testing.T) {
	e, _ := newMemoryEngine(t, middleware.Config{})
	deny := ban.Deny{Name: "deny", Key: keyfunc.IP, Values: []string{"2001:db8:1:2::1"}}
	var set *middleware.ChainSet
	var h http.Handler
	for _, step := range []struct {
		prefix, expectedStatus int
		expectedCode           string
	}{{64, 200, ""}, {48, 503, "used"}} {
		source, err := keyfunc.NewSource(keyfunc.SourceConfig{IPv6Prefix: step.prefix})
		if err != nil {
			t.Fatal(err)
		}
		set = e.NewChainSet(source, set)
		h = addChain(t, set, "api", middleware.WithVersion(deny, "a"), middleware.WithVersion(statefulGuard{}, "b")).Handler(weirtest.OK)
		set.Publish()
		weirtest.Get(h, clientIP).AssertStatus(t, step.expectedStatus, step.expectedCode)
	}
	weirtest.Get(h, "[2001:db8:1:ffff::1]").AssertStatus(t, 403, "denied")
}

func TestDuplicateVersionIsAnError(t *testing.T) {
	e, _ := newMemoryEngine(t, middleware.Config{})
	_, err := e.Chain("api", middleware.WithVersion(abuseBan, "1"), middleware.WithVersion(statefulGuard{}, "1"))
	if setupErr, ok := errors.AsType[*middleware.SetupError](err); !ok || setupErr.Index != 1 {
		t.Errorf("got %v, expected an error for the second guard", err)
	}
}
