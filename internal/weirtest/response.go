package weirtest

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
)

// A Response is a recorded response and the fields of its problem document, if any.
type Response struct {
	*httptest.ResponseRecorder `json:"-"`

	ProblemCode string `json:"code"`
	Rule        string `json:"rule"`
	RetryAfter  int    `json:"retry_after"`
}

// AssertStatus fails the test unless r has this status and problem code.
func (r Response) AssertStatus(t testing.TB, status int, problemCode string) Response {
	t.Helper()
	if r.Code != status || r.ProblemCode != problemCode {
		t.Fatalf("got %d %s, expected %d %q", r.Code, r.Body, status, problemCode)
	}
	return r
}

// AssertAdmitted fails the test unless the status is 200.
func (r Response) AssertAdmitted(t testing.TB) Response {
	t.Helper()
	return r.AssertStatus(t, http.StatusOK, "")
}

// AssertRetryAfter fails the test unless r is a 429 with this code and Retry-After.
func (r Response) AssertRetryAfter(t testing.TB, problemCode string, seconds int) {
	t.Helper()
	r.AssertStatus(t, http.StatusTooManyRequests, problemCode)
	if got := r.Header().Get("Retry-After"); got != strconv.Itoa(seconds) || r.RetryAfter != seconds {
		t.Fatalf("Retry-After is %q and retry_after is %d, expected %d", got, r.RetryAfter, seconds)
	}
}

// AssertRefusedBy fails the test unless the named guard refused the request.
func AssertRefusedBy(t testing.TB, r Response, guard string) Response {
	t.Helper()
	if r.Rule != guard {
		t.Fatalf("got %d %s, expected a refusal by %s", r.Code, r.Body, guard)
	}
	return r
}
