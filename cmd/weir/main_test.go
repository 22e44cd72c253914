package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// With WEIR_TEST_MAIN the test binary runs as the command, so that servers are separate processes.
func TestMain(m *testing.M) {
	if os.Getenv("WEIR_TEST_MAIN") != "" {
		main()
	}
	for _, variable := range []string{"WEIR_REDIS", "WEIR_PREFIX", "WEIR_SECRET", "WEIR_SECRET_FILE", "WEIR_ADMIN_PASSWORD"} {
		os.Unsetenv(variable)
	}
	m.Run()
}

type commandResult struct {
	exitCode       int
	stdout, stderr string
}

func runWeir(stdin string, args ...string) commandResult {
	var stdout, stderr bytes.Buffer
	exitCode := runCommand(context.Background(), args, strings.NewReader(stdin), &stdout, &stderr)
	return commandResult{exitCode, stdout.String(), stderr.String()}
}

// assertResult checks the exit status, and that the output contains each of texts, ignoring spacing.
func (result commandResult) assertResult(t *testing.T, exitCode int, texts ...string) commandResult {
	t.Helper()
	if result.exitCode != exitCode {
		t.Fatalf("exit status %d, expected %d\n%s%s", result.exitCode, exitCode, result.stdout, result.stderr)
	}
	assertContains(t, result.stdout+result.stderr, texts...)
	return result
}

func assertContains(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), text) {
			t.Errorf("no %q in\n%s", text, got)
		}
	}
}

func decodeJSON[T any](t *testing.T, result commandResult) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(result.assertResult(t, 0).stdout), &value); err != nil {
		t.Fatalf("%v\n%s", err, result.stdout)
	}
	return value
}

func writeTempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	requireNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testServer is an HTTP server under test. Process is set if it is weir serve.
type testServer struct {
	*testenv.Process
	t                *testing.T
	addr, policyPath string
}

func startServe(t *testing.T, policy, upstream string, args ...string) *testServer {
	t.Helper()
	s := &testServer{t: t, addr: testenv.ReserveAddr(t), policyPath: writeTempFile(t, policy)}
	// The long Redis timeout keeps a slow test machine from causing an outage.
	args = append([]string{"serve", "-p", s.policyPath, "-l", s.addr, "-u", upstream, "--redis-timeout", "20s"}, args...)
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "WEIR_TEST_MAIN=1")
	s.Process = testenv.Start(t, cmd)
	s.waitForLog("weir: listening")
	t.Cleanup(func() {
		if strings.Contains(s.Output(), "DATA RACE") || t.Failed() {
			t.Errorf("the server's log:\n%s", s.Output())
		}
	})
	return s
}

func (s *testServer) waitForLog(text string) {
	s.t.Helper()
	testenv.WaitUntil(s.t, text, func() error {
		if log := s.Output(); !strings.Contains(log, text) {
			return errors.New(log)
		}
		return nil
	})
}

// sendAndAssert sends a line such as "POST /a name=value" without normalizing the target, and checks
// the status. Each of headers is "Name: value". It returns the response's headers and body.
func (s *testServer) sendAndAssert(expectedStatus int, line string, headers ...string) string {
	s.t.Helper()
	fields := append(strings.SplitN(line, " ", 3), "")
	r, err := http.NewRequest(fields[0], "http://"+s.addr, strings.NewReader(fields[2]))
	requireNoError(s.t, err)
	if r.URL.Opaque = fields[1]; strings.HasPrefix(fields[1], "//") {
		r.URL.Opaque, r.URL.Path = "", fields[1]
	}
	if fields[2] != "" {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header[name] = []string{value}
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	requireNoError(s.t, err)
	defer response.Body.Close()
	var got strings.Builder
	requireNoError(s.t, response.Header.Write(&got))
	_, err = io.Copy(&got, response.Body)
	if requireNoError(s.t, err); response.StatusCode != expectedStatus {
		s.t.Errorf("%s: status %d, expected %d\n%s", line, response.StatusCode, expectedStatus, &got)
	}
	return got.String()
}

func startUpstream(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// echoRequest responds with the request as it was received.
func echoRequest(w http.ResponseWriter, r *http.Request) {
	dump, _ := httputil.DumpRequest(r, true)
	w.Write(dump)
}

const onePerMinutePolicy = `chains: {site: [{window: {name: ip, key: ip, limit: 1, per: 1m}}]}
routes: [{match: /, chain: site}]
`

func TestHelpVersionAndCompletion(t *testing.T) {
	runWeir("").assertResult(t, 0, "serve", "replay", "suggest", "unban", "sign")
	runWeir("", "--version").assertResult(t, 0, "weir version")
	runWeir("", "completion", "bash").assertResult(t, 0, "__start_weir")
	runWeir("", "repaly").assertResult(t, 1, "Did you mean this? replay")
	runWeir("", "check").assertResult(t, 1, "usage: weir check FILE")
}

func TestCheckListsGuardsAndReportsErrors(t *testing.T) {
	policy := writeTempFile(t, `chains:
  site: [{window: {name: ip, key: ip, limit: 120, per: 1m, shadow: true}}]
  partner: {extends: site, guards: [{signature: {name: signed, secrets: {acme: {env: WEIR_TEST_UNSET}}}}]}
  jobs: [{ban: {name: abuse, key: ip}}]
routes: [{match: /api/, chain: partner}, {match: GET /healthz, chain: none}]
`)
	runWeir("", "check", policy).assertResult(t, 0, "/api/ → partner", "signed signature enforced", "ip window shadow key: ip, limit: 120, per: 1m",
		"GET /healthz → none", "(no route) → jobs", "passes unguarded")
	runWeir("", "check", "--secrets", policy).assertResult(t, 1, "WEIR_TEST_UNSET is not set")
	runWeir("", "check", writeTempFile(t, strings.Split(onePerMinutePolicy, "routes")[0])).assertResult(t, 0, `has no routes, so "weir serve" refuses it`)

	invalidPolicy := writeTempFile(t, strings.Replace(onePerMinutePolicy, "limit", "limt", 1))
	if got := runWeir("", "check", invalidPolicy).assertResult(t, 1, "limt"); !strings.HasPrefix(got.stderr, invalidPolicy+":1: ") {
		t.Errorf("expected the prefix file:line, got %q", got.stderr)
	}
	runWeir("", "check", "--json", invalidPolicy).assertResult(t, 1, `"valid": false`, `"line": 1`)
	runWeir("", "check", invalidPolicy+".missing").assertResult(t, 1, "no such file")
}

func TestSignedCurlCommandIsAdmittedOnce(t *testing.T) {
	testenv.FindProgram(t, "curl")
	t.Setenv("WEIR_SIGNING_SECRET", "0123456789abcdef0123")
	for _, scheme := range []string{"rfc9421", "plain"} {
		s := startServe(t, `chains: {api: [{signature: {name: signed, scheme: `+scheme+`, secrets: {acme: {env: WEIR_SIGNING_SECRET}}}}]}
routes: [{match: /, chain: api}]`, startUpstream(t, echoRequest))
		for expected, args := range map[string][]string{
			`{"note":"it's $HOME"}`:  {"-d", `{"note":"it's $HOME"}`, "http://" + s.addr + "/orders"},
			"a=1&b=2":                {"-d", "a=1", "-d", "@" + writeTempFile(t, "b=2"), "http://" + s.addr},
			"POST /empty":            {"-d", "", "http://" + s.addr + "/empty"},
			"Key-Signed: acme":       {"http://" + s.addr},
			"one two":                {"-X", "put", "-d", "@" + writeTempFile(t, "one\ntwo\n"), "http://" + s.addr + "/a b"},
			"GET /a/../b%2Fc?x[]=1&": {"http://" + s.addr + "/a/../b%2Fc?x[]=1&y"},
		} {
			command := runWeir("", append([]string{"sign", "-k", "acme", "--scheme", scheme}, args...)...).assertResult(t, 0).stdout
			for _, expected := range []string{expected, `"status":401`} {
				sh := exec.Command("sh", "-c", command)
				sh.Env = append(os.Environ(), "no_proxy=*")
				out, err := sh.Output()
				requireNoError(t, err)
				assertContains(t, string(out), expected)
			}
		}
	}
	runWeir("", "sign", "-k", "acme", "127.0.0.1:8080/").assertResult(t, 1, "not a URL such as https://")
	runWeir("", "sign", "-k", "acme", "-d", "@-", "http://127.0.0.1/").assertResult(t, 1, "use --data @FILE")
	t.Setenv("WEIR_SIGNING_SECRET", "")
	runWeir("", "sign", "-k", "acme", "http://127.0.0.1/").assertResult(t, 1, "$WEIR_SIGNING_SECRET")
}
