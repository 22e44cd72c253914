package policy_test

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	clientIP = "203.0.113.9"
	secret   = "c2VjcmV0LXRoYXQtbXVzdC1uZXZlci1iZS1zaG93bi0h"
)

func requireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// parsePolicy parses text on a new engine with default settings.
func parsePolicy(t testing.TB, text string) *policy.Policy {
	t.Helper()
	return parsePolicyOn(t, weirtest.NewEngine(t, middleware.Config{}), text)
}

func parsePolicyOn(t testing.TB, engine *middleware.Engine, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse(engine, []byte(text), policy.Config{})
	requireNoError(t, err)
	return p
}

func newPolicyHandler(t testing.TB, p *policy.Policy, next http.Handler) http.Handler {
	t.Helper()
	h, err := p.Handler(next)
	requireNoError(t, err)
	return h
}

func mountChain(t testing.TB, p *policy.Policy, chain string, next http.Handler) http.Handler {
	t.Helper()
	guard, err := p.Mount(chain)
	requireNoError(t, err)
	return guard(next)
}

func writeFile(t testing.TB, path, text string) string {
	t.Helper()
	requireNoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	requireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func sendRequest(h http.Handler, target string, header ...string) weirtest.Response {
	return weirtest.Send(h, weirtest.NewRequest(clientIP, target, "", header...))
}

func readFile(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	requireNoError(t, err)
	return string(data)
}
