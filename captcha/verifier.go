// Package captcha requires a captcha or a proof of work from a client that has
// exceeded a request threshold. [Challenge] is the guard. A [Verifier] checks answers:
// this package has those of hosted providers, and packages image and altcha are self-hosted.
package captcha

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"time"

	"github.com/weir/weir/middleware"
)

// A Verifier holds the settings of one kind of captcha.
type Verifier interface {
	// Method validates the settings and compiles them. It is called once for each
	// [Challenge] that is compiled. Report an invalid setting with [middleware.Invalid].
	Method(*middleware.Engine) (Method, error)
}

// SelfHosted is a [Verifier] that also serves its own challenges. The handler
// works once a chain has been built with the verifier, and needs no guard.
type SelfHosted interface {
	Verifier
	http.Handler
	// Endpoint returns the handler's path, which refusals report to clients.
	Endpoint() string
}

// A Method is a compiled [Verifier].
type Method struct {
	// Kind identifies the type of captcha to clients, such as "turnstile".
	Kind string
	// Hints are the parameters that a client needs to display the captcha, such as
	// "site_key". Those that are not empty become members of the refusal.
	Hints map[string]string
	// Fields are the names of the form or JSON fields of an answer.
	Fields []string
	// Remote is true if Verify calls a service that accepts each answer once. The
	// guard then rate-limits the calls. Otherwise Verify must return a [Ticket].
	Remote bool
	// Verify returns nil for a correct answer, and an error that wraps [ErrWrong] or
	// [ErrExpired] to refuse it. Any other error is treated as an outage. It is
	// called concurrently, and must apply its own timeout.
	Verify func(context.Context, Answer) (Ticket, error)
	// BindEndpoint, if set, is called when the [Challenge] is compiled. A [SelfHosted]
	// verifier uses it to build the chain that limits its endpoint.
	BindEndpoint func(middleware.Setup) error
}

// An Answer is a client's response to a captcha.
type Answer struct {
	// Values has the value of each of the method's Fields. None is empty.
	Values []string
	// Addr is the client's address, if it is known.
	Addr netip.Addr
}

// A Ticket identifies the challenge of an answer, so that the guard can mark it as used.
// A ticket that is returned with [ErrWrong] is marked too, which allows only one attempt.
type Ticket struct {
	// ID is unique to the challenge, and equal for all answers to it.
	ID string
	// Issued and Expires are on the clock of [middleware.Engine.Now].
	Issued, Expires time.Time
}

var (
	// ErrWrong refuses an answer, and counts as a strike against the client.
	ErrWrong = errors.New("wrong answer")
	// ErrExpired refuses the answer to an authentic challenge that has expired. It is not a strike.
	ErrExpired = errors.New("the challenge has expired")
)
