package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// An Authorizer returns the operator name to log with the request's changes, or an
// error to refuse the request. A [*middleware.Refusal] sets the response's status and
// headers. Any other error results in a 403 that does not include the error's text.
type Authorizer func(*http.Request) (operator string, err error)

const (
	minPasswordLength = 16 // in characters; only length protects against guessing from many addresses
	maxFailures       = 10
	failureWindow     = 10 * time.Minute
	maxTrackedClients = 100_000
)

// Password returns an Authorizer for HTTP Basic authentication. It accepts any user
// name, and logs it as the operator. The password must have at least 16 characters.
// It is sent unencrypted, so serve the handler over TLS or on a private network.
//
// An address with 10 wrong passwords in 10 minutes gets a 429; other addresses are not
// affected. Failures are counted in memory, so operators can sign in during a store outage.
func Password(engine *middleware.Engine, password string) (Authorizer, error) {
	if n := utf8.RuneCountInString(password); n < minPasswordLength {
		return nil, fmt.Errorf("weir: the admin password must have at least %d characters, got %d", minPasswordLength, n)
	}
	failures, err := memstore.New(memstore.Config{MaxKeys: maxTrackedClients, Clock: engine.Now})
	if err != nil {
		return nil, fmt.Errorf("weir: %w", err)
	}
	return (&passwordAuthorizer{engine: engine, digest: sha256.Sum256([]byte(password)), failures: failures}).authorize, nil
}

type passwordAuthorizer struct {
	engine   *middleware.Engine
	digest   [sha256.Size]byte // compared instead of the password, so that timing does not reveal its length
	failures *memstore.Store
}

var failureMeter = store.Meter{Space: store.SpaceOf(store.Window, "guesses"), Kind: store.Window, Per: failureWindow}

func (p *passwordAuthorizer) authorize(r *http.Request) (string, error) {
	user, password, ok := r.BasicAuth()
	if !ok {
		return "", newUnauthorized()
	}
	client, _ := p.engine.Client(r) // peers without an address, as on a Unix socket, share one counter
	digest := sha256.Sum256([]byte(password))
	isCorrect := subtle.ConstantTimeCompare(digest[:], p.digest[:]) == 1

	retryDelay, err := p.recordAttempt(r.Context(), client, isCorrect)
	switch {
	case err != nil:
		return "", err
	case retryDelay > 0:
		refusal := newRefusal(http.StatusTooManyRequests, "rate_limited", "too many wrong passwords")
		refusal.RetryAfter = retryDelay
		return "", refusal
	case !isCorrect:
		return "", newUnauthorized()
	}
	return cmp.Or(user, "admin"), nil
}

// recordAttempt counts a failure unless isCorrect. It returns a positive retry
// delay if client had already reached maxFailures.
func (p *passwordAuthorizer) recordAttempt(ctx context.Context, client string, isCorrect bool) (time.Duration, error) {
	ops := []store.Op{{Meter: &failureMeter, ID: p.engine.ID(client), Limit: maxFailures, Cost: 1}}
	if isCorrect {
		ops[0].Type = store.Peek
	}
	if _, err := p.failures.Apply(ctx, ops); err != nil {
		return 0, err
	}
	if ops[0].Charged > 0 && ops[0].Used == maxFailures {
		p.engine.Logger().WarnContext(ctx, "weir: admin: too many wrong passwords", "client", client)
	}
	return ops[0].Wait, nil
}

func newUnauthorized() *middleware.Refusal {
	refusal := newRefusal(http.StatusUnauthorized, "unauthorized", "the password is missing or wrong")
	refusal.Header = http.Header{"Www-Authenticate": {`Basic realm="weir", charset="UTF-8"`}}
	return refusal
}
