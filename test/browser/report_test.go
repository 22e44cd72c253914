package browser_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestReportsEscapeLogText(t *testing.T) {
	binary := buildProgram(t, "./cmd/weir")
	runCommand := func(expectedStatus int, stdin string, args ...string) string {
		t.Helper()
		cmd := exec.Command(binary, args...)
		cmd.Env, cmd.Stdin = []string{"TMPDIR=" + t.TempDir()}, strings.NewReader(stdin)
		output, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != expectedStatus {
			t.Fatalf("weir %q: got %v, expected exit status %d\n%s", args, err, expectedStatus, output)
		}
		return string(output)
	}

	// The payload has terminal escape sequences, a bidirectional override, HTML and invalid UTF-8.
	const payload = "\x1b]0;owned\a\u009b2J\u202e<img src=x onerror=alert(1)></td>\xff"
	accessLog := payload + "\n"
	for second := range 30 {
		accessLog += fmt.Sprintf(`%s - - [01/Mar/2026:12:00:%02d +0000] "GET /%s HTTP/1.1" 200 5 "-" "agent"`+"\n", clientIP, second, payload)
	}
	policyPath := writePolicy(t, "chains: {site: [{window: {name: ip, key: ip, limit: 1, per: 1m}}]}\nroutes: [{match: /, chain: site}]\n")
	reportPath := filepath.Join(t.TempDir(), "report.html")
	for _, output := range []string{
		runCommand(1, payload, "suggest"),
		runCommand(0, accessLog, "suggest"),
		runCommand(0, accessLog, "suggest", "--json"),
		runCommand(0, accessLog, "replay", "-p", policyPath, "--html", reportPath),
	} {
		if strings.ContainsAny(output, "\x1b\a\u009b") || !strings.Contains(output, "<img") && !strings.Contains(output, `\u003cimg`) {
			t.Errorf("expected the payload without control characters, got %q", output)
		}
	}
	if output := runCommand(1, accessLog, "replay", "-p", policyPath, "--html", policyPath); !strings.Contains(output, "would overwrite") {
		t.Errorf("expected an error about overwriting the policy, got %q", output)
	}

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, reportPath) }))
	t.Cleanup(server.Close)
	b := startBrowser(t)
	b.openURL(server.URL)
	b.waitForText("body", `\u202e<img src=x onerror=alert(1)></td>`)
	b.assertScript("document.images.length", "0")
	b.assertScript(`document.querySelector(".bars b").offsetHeight > 50`, "true")
}
