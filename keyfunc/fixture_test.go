package keyfunc_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weir/weir/keyfunc"
)

// The results of formatResult for errors.
const (
	missingKey        = "!missing_key"
	missingCredential = "!missing_credential"
	invalidKey        = "!invalid_key"
	invalidToken      = "!invalid_token"
	bodyTooLarge      = "!body_too_large"
	internalError     = "!failure"
)

func formatResult(value string, err error) string {
	if e, ok := errors.AsType[*keyfunc.Error](err); ok {
		return "!" + e.Code
	}
	if err != nil {
		return internalError
	}
	return value
}

func newSource(c keyfunc.SourceConfig) *keyfunc.Source {
	s, err := keyfunc.NewSource(c)
	if err != nil {
		panic(err)
	}
	return s
}

// newRequest returns a POST from 203.0.113.9. Each header is "Name: value".
func newRequest(target, body string, headers ...string) *keyfunc.Request {
	r := httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))
	r.RemoteAddr = "203.0.113.9:50001"
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ": ")
		r.Header.Add(name, value)
	}
	return &keyfunc.Request{HTTP: r, Source: newSource(keyfunc.SourceConfig{})}
}

func newJob() *keyfunc.Request {
	return &keyfunc.Request{IsJob: true, HTTP: new(http.Request), Source: newSource(keyfunc.SourceConfig{})}
}

func assertKey(t *testing.T, r *keyfunc.Request, k keyfunc.Key, expected string) {
	t.Helper()
	if err := k.Err(); err != nil {
		t.Fatal(err)
	}
	if got := formatResult(r.Key(k)); got != expected {
		t.Errorf("%s with %v %v: got %.80q, expected %.80q", k, r.HTTP.URL, r.HTTP.Header, got, expected)
	}
}

func saveValues(r *keyfunc.Request) *keyfunc.Values {
	values := new(keyfunc.Values)
	r.SaveValues(values)
	return values
}

// newHandlerRequest returns the request that a handler receives after r is admitted.
func newHandlerRequest(r *keyfunc.Request) *http.Request {
	request := r.HTTP.WithContext(saveValues(r))
	if body := r.BufferedBody(); body != nil {
		request.Body = body
	}
	return request
}
