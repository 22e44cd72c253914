package main

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

const adminPassword = "the-password-in-tests"

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Setenv("SHOP_PARTNER_SECRET", "the-partner-secret-in-tests")
	os.Exit(m.Run())
}

// A deployment is one or more instances of the shop. As a handler, it forwards
// requests to them in round-robin order.
type deployment struct {
	t            *testing.T
	addrs        []string
	requestCount int

	// These are set if the instances run in this process.
	clock  *testenv.Clock
	smsLog weirtest.Log
	shop   *shop
}

// startDeployment runs instances of the shop on a test clock, which starts at 08:00 in Shanghai.
func startDeployment(t *testing.T, c config, instanceCount int) *deployment {
	t.Helper()
	d := &deployment{t: t, clock: testenv.NewClock(weirtest.StartTime)}
	c.secret, c.partnerSecret, c.adminPassword = "the-secret-in-tests", os.Getenv("SHOP_PARTNER_SECRET"), adminPassword
	c.smsOutput, c.clock, c.redisTimeout = &d.smsLog, d.clock.Now, 20*time.Second
	for range instanceCount {
		var err error
		d.shop, err = newShop(c)
		assertNoError(t, err)
		t.Cleanup(d.shop.Close)
		server := httptest.NewServer(d.shop)
		t.Cleanup(server.Close)
		d.addrs = append(d.addrs, server.Listener.Addr().String())
	}
	return d
}

// forEachConfiguration runs test with the chains from Go and from the policy file, each as
// one instance in memory and as two instances on one Redis.
func forEachConfiguration(t *testing.T, test func(*testing.T, *deployment)) {
	for name, policy := range map[string]string{"go": "", "policy": "policy.yaml"} {
		t.Run(name+"/memory", func(t *testing.T) { test(t, startDeployment(t, config{policy: policy}, 1)) })
		t.Run(name+"/redis", func(t *testing.T) {
			test(t, startDeployment(t, config{policy: policy, redis: redistest.Start(t).Addr}, 2))
		})
	}
}

func (d *deployment) nextURL(path string) string {
	d.requestCount++
	return "http://" + d.addrs[d.requestCount%len(d.addrs)] + path
}

// runCurl runs curl without the user's configuration, and returns its output.
func (d *deployment) runCurl(args ...string) string {
	d.t.Helper()
	args = append([]string{"-q", "-sS", "--noproxy", "*", "--max-time", "60"}, args...)
	out, err := exec.Command(testenv.FindProgram(d.t, "curl"), args...).Output()
	assertNoError(d.t, err)
	return string(out)
}

// countAdmitted sends n requests with one curl process, and returns the number of 200 responses.
func (d *deployment) countAdmitted(n int, path string) int {
	d.t.Helper()
	out := d.runCurl("-o", os.DevNull, "-w", "%{http_code} ", d.nextURL(fmt.Sprintf("%s?n=[1-%d]", path, n)))
	return strings.Count(out, "200")
}

func (d *deployment) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, err := url.Parse(d.nextURL(""))
	assertNoError(d.t, err)
	proxy := httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
	proxy.ServeHTTP(w, r)
}

// assertResponse sends a GET, or a POST of fields, which are "name=value" pairs.
// expected is the status, followed for a refusal by its code and its rule.
func (d *deployment) assertResponse(expected, path string, fields ...string) weirtest.Response {
	d.t.Helper()
	request := weirtest.NewRequest("127.0.0.1", path, "")
	if len(fields) > 0 {
		form := url.Values{}
		for _, field := range fields {
			name, value, _ := strings.Cut(field, "=")
			form.Add(name, value)
		}
		request = weirtest.NewRequest("127.0.0.1", "POST "+path, form.Encode(), "Content-Type", "application/x-www-form-urlencoded")
	}
	response := weirtest.Send(d, request)
	got := strings.TrimSpace(fmt.Sprint(response.Code, " ", response.ProblemCode, " ", response.Rule))
	if got != expected || response.Code != http.StatusOK && !json.Valid(response.Body.Bytes()) {
		d.t.Fatalf("%s %q: got %s, expected %s\n%s", path, fields, got, expected, response.Body)
	}
	return response
}

// getRetryDelay calls assertResponse, and returns the Retry-After header as a duration.
func (d *deployment) getRetryDelay(expected, path string, fields ...string) time.Duration {
	d.t.Helper()
	seconds, _ := strconv.Atoi(d.assertResponse(expected, path, fields...).Header().Get("Retry-After"))
	return time.Duration(seconds) * time.Second
}

// findLastCode returns the code in the latest SMS.
func (d *deployment) findLastCode() string {
	d.t.Helper()
	codes := regexp.MustCompile(`Your code is (\d{6})`).FindAllStringSubmatch(d.smsLog.String(), -1)
	if len(codes) == 0 {
		d.t.Fatalf("no code was sent:\n%s", d.smsLog.String())
	}
	return codes[len(codes)-1][1]
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	assertNoError(t, err)
	return string(text)
}

func assertNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertEqual[T comparable](t *testing.T, description string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, expected %v", description, got, expected)
	}
}

func assertContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if !strings.Contains(text, expected) {
			t.Errorf("no %q in:\n%s", expected, text)
		}
	}
}
