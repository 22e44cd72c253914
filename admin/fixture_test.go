package admin_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

const (
	clientIP   = "203.0.113.9"
	attackerIP = "198.51.100.7"
	password   = "correct horse battery"
)

var abuseBan = ban.Escalating{Name: "abuse", Key: keyfunc.IP}

func newHourlyWindow(name string, key keyfunc.Key, limit int) ratelimit.Window {
	return ratelimit.Window{Name: name, Key: key, Limit: limit, Per: time.Hour}
}

// A fixture is an instance and its admin handler, which requires password.
type fixture struct {
	*weirtest.Instance
	t       testing.TB
	handler *admin.Handler
}

func newFixture(t testing.TB, config middleware.Config) fixture {
	t.Helper()
	instance := weirtest.NewInstance(t, config)
	authorize, err := admin.Password(instance.Engine, password)
	if err != nil {
		t.Fatal(err)
	}
	handler, err := admin.New(instance.Engine, admin.Config{Authorize: authorize, Instance: "shop-1"})
	if err != nil {
		t.Fatal(err)
	}
	return fixture{instance, t, handler}
}

func newFixtureOn(t *testing.T, b weirtest.Backend) fixture {
	t.Helper()
	return newFixture(t, b.NewConfig())
}

// newAdminRequest returns an authenticated request. It is a POST if body is not empty.
func newAdminRequest(target, body string) *http.Request {
	r := httptest.NewRequest(http.MethodGet, target, strings.NewReader(body))
	if body != "" {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/json")
	}
	r.SetBasicAuth("ops", password)
	return r
}

// An apiResponse has the fields of all endpoints' responses that the tests check.
type apiResponse struct {
	body string

	Enforced bool
	Next     string
	Bans     []struct {
		Name, Sender, ID, Reason string
		Level                    int
		Until                    time.Time
	}
	Counters []struct {
		ID, Chain, Name, Kind, Value string
		Used, Limit                  int
		Refusing                     bool
		RetryAfter                   int `json:"retry_after"`
	}
	Empty, Unchecked []struct{ Name string }
	Store            struct {
		Shared, Outage bool
		Errors         int
		WaitSeconds    float64 `json:"wait_seconds"`
	}
	Traffic struct {
		Start       time.Time
		StepSeconds int `json:"step_seconds"`
		Series      []struct {
			Chain, Rule, Outcome string
			Counts               []int
		}
	}
	MostRefused struct {
		Clients []struct {
			Client, Rule string
			Refusals     int
		}
	} `json:"most_refused"`
}

// callAPI calls an endpoint, and fails the test unless the status is 200.
func (f fixture) callAPI(endpoint, body string) apiResponse {
	f.t.Helper()
	w := weirtest.Send(f.handler, newAdminRequest("/admin/api/"+endpoint, body))
	got := apiResponse{body: w.Body.String()}
	if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil || w.Code != http.StatusOK {
		f.t.Fatalf("%s %s: %d %s (%v)", endpoint, body, w.Code, w.Body, err)
	}
	return got
}

func (f fixture) assertStatus(chain *middleware.Chain, addr, target string, expected int) {
	f.t.Helper()
	if got := weirtest.SendRepeatedly(chain, 1, addr, target); got != expected {
		f.t.Fatalf("%s for %s: got %d, expected %d", addr, target, got, expected)
	}
}

func (f fixture) assertLoggedOnce(text string) {
	f.t.Helper()
	if len(f.Log.FindLines(text)) != 1 {
		f.t.Errorf("expected one log line with %s, got %q", text, f.Log.FindLines("admin"))
	}
}
