// Package selfhost has the settings that the self-hosted captchas share, and the
// rate-limited endpoint that issues their challenges.
package selfhost

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// Settings are the fields that all self-hosted captchas have.
type Settings struct {
	Kind      string
	Path      string
	TTL       time.Duration
	PerMinute int
}

// WithDefaults returns s with defaults for its zero fields.
func (s Settings) WithDefaults() Settings {
	s.Path = cmp.Or(s.Path, "/captcha/"+s.Kind)
	s.TTL, s.PerMinute = cmp.Or(s.TTL, 5*time.Minute), cmp.Or(s.PerMinute, 60)
	return s
}

func (s Settings) validate() error {
	isReserved := func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`?#%{}*"\`, c) }
	if !strings.HasPrefix(s.Path, "/") || s.Path == "/" || path.Clean(s.Path) != s.Path || strings.ContainsFunc(s.Path, isReserved) {
		return validate.Errorf("Path", "must be a literal path such as /captcha/%s, got %q", s.Kind, s.Path)
	}
	return cmp.Or(validate.Duration("TTL", s.TTL, time.Second, time.Hour), validate.Range("PerMinute", s.PerMinute, 1, math.MaxInt64))
}

// An Endpoint issues challenges once it is bound to an engine. The zero value is unbound.
type Endpoint struct {
	binding atomic.Pointer[binding]
}

type binding struct {
	engine  *middleware.Engine
	handler http.Handler
}

// NewBinder returns a captcha.Method's BindEndpoint. It makes e serve the results of
// issueChallenge as JSON, behind a limit per address. Later calls publish that limit's chain
// again, but keep the first handler.
func NewBinder[T any](e *Endpoint, s Settings, issueChallenge func(*http.Request) (T, error)) func(middleware.Setup) error {
	return func(setup middleware.Setup) error {
		if err := s.validate(); err != nil {
			return err
		}
		chain, err := setup.NewChain("captcha-"+s.Kind,
			ratelimit.Window{Name: "issue", Key: keyfunc.IP, Limit: s.PerMinute, Per: time.Minute})
		if err != nil {
			return fmt.Errorf("building the rate limit of the challenge endpoint: %w", err)
		}
		e.binding.CompareAndSwap(nil, &binding{setup.Engine, chain.Handler(newJSONHandler(setup.Engine, issueChallenge))})
		if e.binding.Load().engine != setup.Engine {
			return errors.New("the verifier is bound to another engine; create one verifier for each engine")
		}
		return nil
	}
}

func newJSONHandler[T any](engine *middleware.Engine, issueChallenge func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		challenge, err := issueChallenge(r)
		if err != nil {
			engine.Logger().ErrorContext(r.Context(), "weir: cannot generate a captcha", "error", err)
			http.Error(w, "cannot generate a captcha", http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(challenge) // fails only if the client has disconnected
	}
}

func (e *Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	switch b := e.binding.Load(); {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "the method must be GET or HEAD", http.StatusMethodNotAllowed)
	case b == nil:
		http.Error(w, "this captcha is not the Verifier of any chain's Challenge", http.StatusInternalServerError)
	default:
		b.handler.ServeHTTP(w, r)
	}
}
