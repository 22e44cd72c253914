package middleware_test

import (
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const (
	clientIP = "203.0.113.9"
	otherIP  = "198.51.100.7"
)

var (
	userKey  = keyfunc.Header("X-User")
	abuseBan = ban.Escalating{Name: "abuse", Key: keyfunc.IP, Strikes: 3}
)

func newMinuteWindow(name string, key keyfunc.Key, limit int) ratelimit.Window {
	return ratelimit.Window{Name: name, Key: key, Limit: limit, Per: time.Minute}
}

// newMemoryEngine builds an engine with a test clock.
func newMemoryEngine(t *testing.T, c middleware.Config) (*middleware.Engine, *testenv.Clock) {
	t.Helper()
	clock := testenv.NewClock(weirtest.StartTime)
	c.Clock = clock.Now
	return weirtest.NewEngine(t, c), clock
}

func newFaultyEngine(t *testing.T, b weirtest.Backend) (*middleware.Engine, *weirtest.FaultyStore, *weirtest.Log) {
	t.Helper()
	s, log := &weirtest.FaultyStore{Store: b.Open()}, new(weirtest.Log)
	return weirtest.NewEngine(t, middleware.Config{Store: s, Clock: b.Clock.Now, Secret: weirtest.Secret, Logger: log.Logger()}), s, log
}

// ruleGuard is a guard that compiles to the given rule.
type ruleGuard middleware.Rule

func (g ruleGuard) Compile(middleware.Setup) (middleware.Rule, error) { return middleware.Rule(g), nil }
