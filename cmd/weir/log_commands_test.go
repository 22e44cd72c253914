package main

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/cmd/weir/internal/logreplay"
	"github.com/weir/weir/cmd/weir/internal/suggest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

// formatLogLines returns lineCount lines in the combined format, one per second from firstSecond.
func formatLogLines(firstSecond, lineCount int, client, request string, status int) string {
	var b strings.Builder
	for s := firstSecond; s < firstSecond+lineCount; s++ {
		timestamp := time.Date(2026, 3, 1, 12, 0, s, 0, time.UTC).Format("02/Jan/2006:15:04:05 -0700")
		fmt.Fprintf(&b, "%s - - [%s] \"%s HTTP/1.1\" %d 5 \"-\" \"agent\"\n", client, timestamp, request, status)
	}
	return b.String()
}

func runReplay(t *testing.T, guards, log string, args ...string) logreplay.Result {
	t.Helper()
	policy := writeTempFile(t, "chains: {site: {shadow: true, guards: ["+guards+"]}}\nroutes: [{match: /, chain: site}]")
	return decodeJSON[logreplay.Result](t, runWeir(log, append([]string{"replay", "--json", "-p", policy}, args...)...))
}

func TestReplayApacheLog(t *testing.T) {
	t.Parallel()
	got := runReplay(t, "window: {name: ip, key: ip, limit: 20, per: 1m}", "", testenv.FindData(t, "logs/apache-combined.log.gz"))
	if got.Requests != 10_000 || got.SkippedLines != 0 || got.Clients != 1753 || got.Refused != 931 || got.RefusedClients != 50 {
		t.Errorf("%+v", got)
	}
}

func TestReplayEvaluatesOrSkipsEachGuard(t *testing.T) {
	t.Parallel()
	log := formatLogLines(0, 10, "203.0.113.9", "GET /a?q=1", 200) + formatLogLines(0, 4, "2001:db8::1", "GET /a?q=2", 401) + formatLogLines(4, 4, "2001:db8::2", "GET /a?q=3", 401)
	for _, c := range []struct {
		guards        string
		refused, bans int64
		notEvaluated  int
	}{
		{guards: "window: {name: a, key: ip, limit: 5, per: 1m, shadow: true}", refused: 5 + 3},
		{guards: "window: {name: a, key: ip, limit: 1, per: 2s}", refused: 5 + 4},
		{guards: "window: {name: a, key: ip, limit: 5, per: 1m, count: failures}", refused: 3},
		{guards: "window: {name: a, key: [route, {query: q}], limit: 4, per: 1m}", refused: 6},
		{guards: "window: {name: a, key: {header: User-Agent}, limit: 4, per: 1m}", refused: 14},
		{guards: "quota: {name: a, key: ip, limit: 7, period: day}", refused: 3 + 1},
		{guards: "distinct: {name: a, key: ip, of: {query: q}, limit: 1, per: 1m}", refused: 4},
		{guards: "queue: {name: a, key: ip, limit: 1, per: 1h, max_wait: 6h}", refused: 3 + 1}, // the replay does not sleep
		{guards: "deny: {name: a, ranges: [203.0.113.0/24], key: {header: X-Token}, values: [x]}", refused: 10},
		{guards: "allow: {name: a, ranges: [203.0.113.9]}, window: {name: b, key: ip, limit: 5, per: 1m}", refused: 3},
		{guards: "ban: {name: a, key: ip, strikes: 5}, window: {name: b, key: ip, limit: 3, per: 1m}", refused: 7 + 5, bans: 1},
		{guards: "window: {name: a, key: [ip, {field: phone}], limit: 1, per: 1m}, lock: {name: b, key: ip}, breaker: {name: c}", notEvaluated: 3},
		{guards: "signature: {name: a, secrets: {k: {env: WEIR_TEST_UNSET}}}, window: {name: b, key: signer, limit: 1, per: 1m}", notEvaluated: 2},
		{guards: "challenge: {name: a, verifier: image}, device_cookie: {name: b}", notEvaluated: 2},
		{guards: "login: {success_statuses: [200]}", notEvaluated: 4},
	} {
		got := runReplay(t, c.guards, log)
		if got.Requests != 18 || got.Refused != c.refused || got.Bans != c.bans || len(got.NotEvaluated) != c.notEvaluated {
			t.Errorf("%s: %d refused, %d bans, not evaluated %v", c.guards, got.Refused, got.Bans, got.NotEvaluated)
		}
	}
}

func TestReplayReportsExceededMaxKeys(t *testing.T) {
	t.Parallel()
	var log string
	for i := range 50 {
		log += formatLogLines(0, 1, fmt.Sprint("192.0.2.", i), "GET /", 200)
	}
	if got := runReplay(t, "window: {name: a, key: ip, limit: 5, per: 1m}", log, "--max-keys", "10"); got.Evicted != 40 || len(got.Warnings) != 1 {
		t.Errorf("%d evicted, warnings %q", got.Evicted, got.Warnings)
	}
	quota := writeTempFile(t, "chains: {site: [quota: {name: a, key: ip, limit: 5, period: day}]}\nroutes: [{match: /, chain: site}]")
	runWeir(log, "replay", "-p", quota, "--max-keys", "10").assertResult(t, 1, "raise --max-keys")
}

func TestNginxLogsBehindProxy(t *testing.T) {
	t.Parallel()
	dir, nginx := t.TempDir(), &testServer{t: t, addr: testenv.ReserveAddr(t)}
	testenv.StartNginx(t, nginx.addr, `
log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" "$http_x_forwarded_for"';
log_format json escape=json '{"msec":$msec,"remote_addr":"$remote_addr","request":"$request","status":"$status","http_x_forwarded_for":"$http_x_forwarded_for"}';
server { listen `+nginx.addr+`; access_log `+dir+`/main main; access_log `+dir+`/json json; return 200; }`)
	for _, client := range []string{"192.0.2.1", "192.0.2.1", "192.0.2.2"} {
		nginx.sendAndAssert(http.StatusOK, `GET /a"b`, "X-Forwarded-For: "+client, `User-Agent: " "192.0.2.99`)
	}
	logs := []string{dir + "/main", dir + "/json"}
	testenv.WaitUntil(t, "the last line", func() error {
		if text, _ := os.ReadFile(logs[1]); !strings.Contains(string(text), "192.0.2.2") {
			return os.ErrNotExist
		}
		return nil
	})
	for _, log := range logs {
		runWeir("", "replay", "-p", writeTempFile(t, "trusted_proxies: [127.0.0.1]\n"+onePerMinutePolicy), log).assertResult(t, 0, "Requests 3 Clients 2 Refused 1 ")
		runWeir("", "replay", "-p", writeTempFile(t, onePerMinutePolicy), log).assertResult(t, 0, "Refused 2 ", "Most requests count as 127.0.0.1")
		runWeir("", "suggest", "--trusted-proxies", "127.0.0.1", log).assertResult(t, 0, "Clients 2", `trusted_proxies: - "127.0.0.1"`)
	}
}

func TestSuggestInfersRoutesAndLimits(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	for i := range 40 {
		client := fmt.Sprint("192.0.2.", i)
		log.WriteString(formatLogLines(i, 1+i/2, client, fmt.Sprintf("GET /users/%d/orders/%08x-aaaa-4bbb-8ccc-0123456789ab?page=2", i, i), 200) +
			formatLogLines(i, 2, client, fmt.Sprintf("GET /blog/on-%c%c/", 'a'+i%26, 'a'+i/26), 200) +
			formatLogLines(i, 3, client, fmt.Sprintf("GET /static/%c.css", 'a'+i%26), 200) +
			formatLogLines(i, 1, client, "POST /api/v2/login", 401) +
			formatLogLines(i, 2, client, "GET /wp-admin", 404) +
			formatLogLines(i, 1, client, `GET /{x}/*:\x22#\x1b`, 200))
	}
	log.WriteString(formatLogLines(0, 600, "203.0.113.9", "POST /api/v2/login", 401))
	outputPath := filepath.Join(t.TempDir(), "policy.yaml")
	got := decodeJSON[suggest.Result](t, runWeir(log.String(), "suggest", "--json", "--out", outputPath))

	var routes []string
	for _, r := range got.Routes {
		routes = append(routes, fmt.Sprint(r.Route, " ", []int64{r.Clients, r.P50, r.P95, r.P99, r.Peak, r.Limit, r.ClientsOverLimit}))
	}
	for _, expected := range []string{
		"POST /api/v2/login [41 1 1 60 60 10 1]", // the p99 is the attacker's
		"GET /users/{id}/orders/{id2} [40 10 19 20 20 25 0]",
		"GET /blog/{id}/{$} [40 2 2 2 2 10 0]",
		"/static/ [40 3 3 3 3 10 0]",
	} {
		if !slices.Contains(routes, expected) {
			t.Errorf("no %s in\n%s", expected, strings.Join(routes, "\n"))
		}
	}
	if strings.Contains(got.Policy, "wp-admin") || got.BusiestClients[0] != (suggest.ClientRate{Client: "203.0.113.9", Route: "POST /api/v2/login", Peak: 60}) {
		t.Errorf("busiest %v, policy\n%s", got.BusiestClients, got.Policy)
	}
	if checked := runWeir("", "check", outputPath).assertResult(t, 0, "shadow"); strings.Contains(checked.stdout, "enforced") {
		t.Errorf("a suggested limit is enforced:\n%s", checked.stdout)
	}
	runWeir(log.String(), "replay", "-p", outputPath).assertResult(t, 0, "Refused 500 ", "from 1 client")
	runWeir(log.String(), "suggest", "--out", outputPath).assertResult(t, 1, "exists")
}

func TestSuggestCountsPHPPathUnderOneRoute(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	for i := range 40 {
		client := fmt.Sprint("192.0.2.", i)
		log.WriteString(formatLogLines(i, 1, client, "GET /", 200) + formatLogLines(i, 1, client, fmt.Sprintf("GET /%c.php", 'a'+i%26), 200))
	}
	requests := map[string]int64{}
	for _, r := range decodeJSON[suggest.Result](t, runWeir(log.String(), "suggest", "--json")).Routes {
		requests[r.Route] = r.Requests
	}
	if got := fmt.Sprint(requests); got != "map[/:40 GET /{$}:40]" {
		t.Errorf("requests by route: %s", got)
	}
}

func TestOutputEscapesLogContent(t *testing.T) {
	t.Parallel()
	const unsafeText = "\x1b]0;owned\a\u009b2J\u202e<img src=x onerror=alert(1)></td>\xff"
	log := unsafeText + "\n" + formatLogLines(0, 30, "203.0.113.9", "GET /"+unsafeText, 200)
	policy, page := writeTempFile(t, onePerMinutePolicy), filepath.Join(t.TempDir(), "report.html")
	for _, o := range []commandResult{
		runWeir(unsafeText, "suggest").assertResult(t, 1), runWeir(log, "suggest").assertResult(t, 0), runWeir(log, "suggest", "--json").assertResult(t, 0),
		runWeir(log, "replay", "-p", policy, "--html", page).assertResult(t, 0),
	} {
		if text := o.stdout + o.stderr; strings.ContainsAny(text, "\x1b\a\u009b") || !strings.Contains(text, "<img") && !strings.Contains(text, `\u003cimg`) {
			t.Errorf("%q", text)
		}
	}
	runWeir(log, "replay", "-p", policy, "--html", policy).assertResult(t, 1, "would overwrite")
}
