package antireplay_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

func runProgram(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), testenv.FindProgram(t, program), args...)
	cmd.Env = append(append(os.Environ(), "no_proxy=*", "KEY_ID=acme", "SECRET="+string(secret)), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return string(out)
}

// readRecipe returns the first code block under a heading of docs/signatures.md.
func readRecipe(t *testing.T, heading string) string {
	t.Helper()
	page, err := os.ReadFile(filepath.Join(testenv.FindRoot(t), "docs", "signatures.md"))
	match := regexp.MustCompile("(?s)\n#+ " + regexp.QuoteMeta(heading) + "\r?\n.*?```\\w+\r?\n(.*?)```").FindSubmatch(page)
	if match == nil {
		t.Fatalf("no code under %q: %v", heading, err)
	}
	return string(match[1])
}

func TestCurlRecipes(t *testing.T) {
	testenv.FindProgram(t, "curl")
	testenv.FindProgram(t, "openssl")
	for heading, scheme := range map[string]antireplay.Scheme{"curl, RFC 9421": nil, "curl, plain headers": antireplay.Plain{}} {
		server := startHTTPServer(t, newServer(t, weirtest.Backend{},
			antireplay.Signature{Name: "signed", Secrets: secrets, Scheme: scheme}))
		for range 2 {
			if got := runProgram(t, []string{"ORIGIN=" + server.URL}, "sh", "-euc", readRecipe(t, heading)); got != `acme:{"sku":"A1"}` {
				t.Errorf("%s: %s", heading, got)
			}
		}
	}
}

func TestNodeRecipe(t *testing.T) {
	modules := filepath.Dir(testenv.FindNodePackage(t, "http-message-signatures"))
	server := startHTTPServer(t, newServer(t, weirtest.Backend{}, signatureGuard))
	env := []string{"ORIGIN=" + server.URL, "NODE_PATH=" + modules}
	if got := runProgram(t, env, "node", "--no-warnings", "-e", readRecipe(t, "Node.js")); got != "200 acme:{\"sku\":\"A1\"}\n" {
		t.Error(got)
	}
}

func TestNginxRecipe(t *testing.T) {
	addr := testenv.ReserveAddr(t)
	s := newMemoryServer(t, antireplay.Signature{Name: "signed", Secrets: secrets, Origin: "http://" + addr, Prefix: "/partner"})
	server := startHTTPServer(t, s)
	addresses := strings.NewReplacer("127.0.0.1:8000", addr, "http://127.0.0.1:8080", server.URL)
	testenv.StartNginx(t, addr, addresses.Replace(readRecipe(t, "Behind nginx")))
	url := "http://" + addr + "/partner/v1/files/a%2Fb/?x=%41&x=+"
	if got := fetchText(t, newSigningClient(s, server), http.MethodPut, url, "x"); got != "200 acme:x" {
		t.Error(got)
	}
}
