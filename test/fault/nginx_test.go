package fault_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// startBehindNginx starts two instances, and nginx in front of them with the
// configuration from docs/deployment.md. It returns nginx's URL.
func startBehindNginx(t *testing.T, guard middleware.Guard) string {
	page, err := os.ReadFile(filepath.Join(testenv.FindRoot(t), "docs", "deployment.md"))
	if err != nil {
		t.Fatal(err)
	}
	_, config, _ := strings.Cut(string(page), "```nginx\n")
	config, _, _ = strings.Cut(config, "```")
	replaceInConfig := func(documented, actual string) {
		if strings.Count(config, documented) != 1 {
			t.Fatalf("the nginx block must contain %q exactly once:\n%s", documented, config)
		}
		config = strings.Replace(config, documented, actual, 1)
	}

	openStore := startRedisWithServerClock(t)
	for _, documented := range []string{"127.0.0.1:8080", "127.0.0.1:8081"} {
		engine := weirtest.NewEngine(t,
			middleware.Config{Store: openStore(), Secret: weirtest.Secret, TrustedProxies: []string{"127.0.0.1"}})
		server := httptest.NewServer(weirtest.NewChain(t, engine, "api", guard).Handler(http.HandlerFunc(echoClientIP)))
		t.Cleanup(server.Close)
		replaceInConfig(documented, server.Listener.Addr().String())
	}
	addr := testenv.ReserveAddr(t)
	replaceInConfig("listen 80;", "listen "+addr+";")
	testenv.StartNginx(t, addr, config)
	return "http://" + addr
}

// echoClientIP responds with the IP address that the chain resolved. It panics for the path /panic.
func echoClientIP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/panic" {
		panic(http.ErrAbortHandler)
	}
	addr, _ := decision.Key(r, keyfunc.IP)
	io.WriteString(w, addr)
}

// sendFrom sends r from a loopback address, and returns the status and the body.
func sendFrom(t *testing.T, addr string, r *http.Request) (int, string) {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(addr)}}
	response, err := (&http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}).RoundTrip(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

func newClientRequest(t *testing.T, method, url, body string) *http.Request {
	r, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestNginxForwardsClientAddressAndIgnoresForgedOnes(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skipf("needs the loopback address 127.0.0.2: %v", err)
	}
	listener.Close()
	url := startBehindNginx(t, ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 3, Per: time.Hour})
	for _, step := range []struct {
		sourceIP, forwardedFor string
		status                 int
	}{
		{"127.0.0.2", "", 200},
		{"127.0.0.2", "198.51.100.7", 200},
		{"127.0.0.2", "127.0.0.3, 127.0.0.1", 200},
		{"127.0.0.2", "198.51.100.8", 429},
		{"127.0.0.2", "", 429},
		{"127.0.0.3", "127.0.0.2", 200},
	} {
		r := newClientRequest(t, http.MethodGet, url, "")
		if step.forwardedFor != "" {
			r.Header.Set("X-Forwarded-For", step.forwardedFor)
		}
		status, body := sendFrom(t, step.sourceIP, r)
		if status != step.status || status == http.StatusOK && body != step.sourceIP {
			t.Errorf("%+v: got %d %s", step, status, body)
		}
	}
}

func TestNginxKeepsSignaturesValid(t *testing.T) {
	url := startBehindNginx(t, antireplay.Signature{Name: "signed", Secrets: weirtest.Partners})
	for _, target := range []string{"/orders", "/files/a%2Fb/?b=2&a=%41", "//twice/../x"} {
		r := newClientRequest(t, http.MethodPost, url+target, orderBody)
		if err := credentials.Sign(r); err != nil {
			t.Fatal(err)
		}
		// nginx sends the replay to the other instance.
		for _, expected := range []int{http.StatusOK, http.StatusUnauthorized} {
			signedCopy := newClientRequest(t, http.MethodPost, url+target, orderBody)
			signedCopy.Header = r.Header
			if status, body := sendFrom(t, "127.0.0.1", signedCopy); status != expected {
				t.Errorf("%s: got %d %s, expected %d", target, status, body, expected)
			}
		}
	}
}

func TestNginxKeepsUpstreamsAvailableAfterPanic(t *testing.T) {
	url := startBehindNginx(t, ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 100, Per: time.Hour})
	if status, _ := sendFrom(t, "127.0.0.1", newClientRequest(t, http.MethodGet, url+"/panic", "")); status != http.StatusBadGateway {
		t.Errorf("/panic: got status %d, expected 502", status)
	}
	if status, _ := sendFrom(t, "127.0.0.1", newClientRequest(t, http.MethodGet, url, "")); status != http.StatusOK {
		t.Errorf("next request: got status %d, expected 200", status)
	}
}
