package antireplay

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/weir/weir/internal/validate"
)

// Credentials sign requests for a [Signature] guard.
type Credentials struct {
	KeyID string
	// Secret has at least 16 bytes.
	Secret []byte
	// Scheme is the guard's wire format. The default is [RFC9421].
	Scheme Scheme
	// Lifetime, if set, makes a signature expire before the guard's MaxAge, and lets
	// the store delete its nonce at that time. The minimum is one second.
	Lifetime time.Duration
	// Clock replaces the system clock.
	Clock func() time.Time
}

// Sign adds a signature with a new nonce to req's headers. It reads the body into
// memory and replaces it with a copy. The request can be sent once. An [http.Client] may
// resend it after a broken connection or a redirect, so give a client a [Transport] instead.
func (c Credentials) Sign(req *http.Request) error {
	body, err := readAndCloseBody(req)
	if err != nil {
		return err
	}
	return c.signRequest(req, body, c.now())
}

func (c Credentials) now() time.Time {
	if c.Clock != nil {
		return c.Clock()
	}
	return time.Now()
}

// signRequest sets req's body and signature headers.
func (c Credentials) signRequest(req *http.Request, body []byte, now time.Time) error {
	setBody(req, body)
	params := SignatureParams{KeyID: c.KeyID, Nonce: uuid.NewString(), Created: now}
	if c.Lifetime != 0 {
		params.Expires = now.Add(c.Lifetime + time.Second - 1) // rounds up, because it is sent in whole seconds
	}
	if req.Header == nil {
		req.Header = http.Header{}
	}
	m := Message{Method: cmp.Or(req.Method, http.MethodGet), Scheme: cmp.Or(req.URL.Scheme, "http"),
		Target: req.URL.RequestURI(), Header: req.Header}
	m.Host = normalizeHost(m.Scheme, cmp.Or(req.Host, req.URL.Host))
	c.Scheme = cmp.Or[Scheme](c.Scheme, RFC9421{})
	err := cmp.Or(c.validate(&m), params.validate())
	if err == nil {
		err = c.Scheme.Write(m, body, params, func(text []byte) []byte { return computeHMAC(c.Secret, text) })
	}
	if err != nil {
		return fmt.Errorf("antireplay: cannot sign: %w", err)
	}
	return nil
}

func (c Credentials) validate(m *Message) error {
	switch {
	case len(c.Secret) < minSecretBytes:
		return validate.Errorf("Secret", "must have at least %d bytes, got %d", minSecretBytes, len(c.Secret))
	case c.Lifetime != 0 && c.Lifetime < time.Second:
		return validate.Errorf("Lifetime", "must be at least 1s, got %v", c.Lifetime)
	case validate.IsNil(c.Scheme):
		return validate.Errorf("Scheme", "is a nil %T", c.Scheme)
	case m.Host == "" || !isPrintableASCII(m.Host):
		return fmt.Errorf("the URL must have an ASCII host, got %q", m.Host)
	case !isPrintableASCII(m.Target) || strings.Contains(m.Target, " "):
		return errors.New("the URL's query has spaces or non-ASCII characters, which must be percent-encoded")
	}
	return nil
}

func readAndCloseBody(req *http.Request) ([]byte, error) {
	if req.Body == nil {
		return nil, nil
	}
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, fmt.Errorf("antireplay: cannot read the body: %w", err)
	}
	return body, nil
}

func setBody(req *http.Request, body []byte) {
	req.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	req.Body, _ = req.GetBody()
	req.ContentLength = int64(len(body))
}
