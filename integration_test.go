package weir_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

const (
	module   = "github.com/weir/weir"
	clientIP = "203.0.113.9"
)

// newLoadBalancer returns two instances of one server behind a round-robin load balancer.
func newLoadBalancer(t *testing.T, b weirtest.Backend) http.Handler {
	t.Helper()
	instances, requestCount := []http.Handler{newInstance(t, b), newInstance(t, b)}, 0
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requestCount++
		instances[requestCount%2].ServeHTTP(w, r)
	})
}

func newInstance(t *testing.T, b weirtest.Backend) http.Handler {
	t.Helper()
	e := weirtest.NewEngineOn(t, b)
	abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	phone := sms.Phone("phone", "CN")
	api := weirtest.NewChain(t, e, "api", abuse,
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute},
		ratelimit.Window{Name: "route", Key: keyfunc.Route, Limit: 2000, Per: time.Minute})
	send := weirtest.NewChain(t, e, "sms", abuse,
		ratelimit.Window{Name: "cooldown", Key: phone, Limit: 1, Per: time.Minute},
		ratelimit.Quota{Name: "daily", Key: phone, Limit: 5, Period: ratelimit.Day, Zone: time.FixedZone("CST", 8*3600)})
	partner := weirtest.NewChain(t, e, "partner", abuse,
		antireplay.Signature{Name: "signed", Secrets: weirtest.Partners},
		ratelimit.Window{Name: "rate", Key: antireplay.Signer, Limit: 50, Per: time.Second})

	r := chi.NewRouter()
	r.With(api.Handler).Get("/products", weirtest.OK)
	r.With(send.Handler).Post("/sms", func(w http.ResponseWriter, r *http.Request) {
		number, _ := decision.Key(r, phone)
		io.WriteString(w, number)
	})
	r.With(partner.Handler).Post("/orders", func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	return r
}

func TestFloodCausesEscalatingBans(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h := newLoadBalancer(t, b)
		get := func(addr string) weirtest.Response {
			return weirtest.Send(h, weirtest.NewRequest(addr, "/products", ""))
		}
		for _, seconds := range []int{60, 120, 240} {
			for range 120 {
				get(clientIP).AssertAdmitted(t)
			}
			get(clientIP).AssertRetryAfter(t, "rate_limited", 60)
			for strike := 1; strike < 20; strike++ {
				b.Clock.Advance(time.Second)
				get(clientIP).AssertRetryAfter(t, "rate_limited", 60-strike)
			}
			b.Clock.Advance(time.Second)
			get(clientIP).AssertRetryAfter(t, "banned", seconds)
			weirtest.Send(h, weirtest.NewSignedRequest(t, b, clientIP, "/orders", "one")()).AssertRetryAfter(t, "banned", seconds)
			get("198.51.100.7").AssertAdmitted(t)
			b.Clock.Advance(time.Duration(seconds) * time.Second)
		}
	})
}

func TestReplayedAndTamperedRequestsAreRefused(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h, order := newLoadBalancer(t, b), weirtest.NewSignedRequest(t, b, clientIP, "/orders", "pay 1")
		tampered := order()
		tampered.Body = io.NopCloser(strings.NewReader("pay 9"))
		weirtest.Send(h, tampered).AssertStatus(t, 401, "bad_signature")
		if body := weirtest.Send(h, order()).AssertAdmitted(t).Body.String(); body != "pay 1" {
			t.Errorf("the handler read %q", body)
		}
		for range 2 {
			weirtest.Send(h, order()).AssertStatus(t, 401, "replayed")
		}
	})
}

func TestDailyQuotaCountsEveryPhoneFormat(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		h, sent := newLoadBalancer(t, b), 0
		send := func(number string) weirtest.Response {
			sent++
			return weirtest.Send(h, weirtest.NewRequest(fmt.Sprint("203.0.113.", sent), "POST /sms", "phone="+url.QueryEscape(number),
				"Content-Type", "application/x-www-form-urlencoded"))
		}
		b.Clock.Advance(15*time.Hour - 5*time.Minute)
		for _, number := range []string{"13800138000", "+86 138-0013-8000", "008613800138000", "(+86)13800138000", "１３８００１３８０００"} {
			if got := send(number).AssertAdmitted(t).Body.String(); got != "+8613800138000" {
				t.Errorf("for %s the handler got %s", number, got)
			}
			b.Clock.Advance(time.Minute)
		}
		send("\u202a138 0013 8000\u202c").AssertRetryAfter(t, "quota_exceeded", 3600) // it is 23:00 in Shanghai
		send("138").AssertStatus(t, 400, "invalid_key")
		send("13900139000").AssertAdmitted(t)
		b.Clock.Advance(time.Hour)
		send("13800138000").AssertAdmitted(t)
	})
}

const externalProgram = `package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"time"

	_ "` + module + `/antireplay"
	_ "` + module + `/ban"
	"` + module + `/keyfunc"
	"` + module + `/ratelimit"
)

func main() {
	h := ratelimit.Limit(1, time.Minute, keyfunc.IP)(http.NotFoundHandler())
	for range 2 {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest("GET", "/", nil))
		fmt.Print(w.Code, " ")
	}
	fmt.Print(reflect.ValueOf(http.DefaultServeMux).Elem().IsZero())
}
`

func TestCoreLinksNoOptionalDependencies(t *testing.T) {
	dir, root := t.TempDir(), testenv.FindRoot(t)
	sums, err := os.ReadFile("go.sum")
	if err != nil {
		t.Fatal(err)
	}
	mod := fmt.Sprintf("module external\ngo 1.26.0\nrequire %s v0.0.0\nreplace %[1]s => %q\n", module, root)
	for name, text := range map[string]string{"main.go": externalProgram, "go.mod": mod, "go.sum": string(sums)} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if got := runGo(t, dir, "run", "-mod=mod", "."); got != "404 429 true" {
		t.Errorf("the statuses, and whether the default mux is untouched: %s", got)
	}
	linked := runGo(t, dir, "list", "-deps", ".")
	for _, dependency := range []string{"redis", "yaml", "prometheus", "phonenumbers"} {
		if strings.Contains(linked, dependency) {
			t.Errorf("the core links %s", dependency)
		}
	}
}

func TestImportsPointOneWay(t *testing.T) {
	layers := map[string]int{"store": 1, "keyfunc": 1, "middleware": 2, "decision": 3, "ratelimit": 3, "ban": 3, "antireplay": 3,
		"captcha": 3, "device": 3, "sms": 4, "login": 4, "policy": 5, "admin": 5, "metrics": 5, "cmd": 6}
	getLayer := func(path string) int {
		directory, _, _ := strings.Cut(strings.TrimPrefix(path, module+"/"), "/")
		return layers[directory]
	}
	checkedCount := 0
	for line := range strings.Lines(runGo(t, ".", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")) {
		paths := strings.Fields(line)
		if getLayer(paths[0]) == 0 {
			continue
		}
		checkedCount++
		for _, dependency := range paths[1:] {
			if getLayer(dependency) > getLayer(paths[0]) {
				t.Errorf("%s depends on %s, which is in a higher layer", paths[0], dependency)
			}
		}
	}
	if checkedCount < len(layers) {
		t.Errorf("checked %d packages, expected at least %d", checkedCount, len(layers))
	}
}

func runGo(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(testenv.FindProgram(t, "go"), args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, &stderr)
	}
	return string(out)
}
