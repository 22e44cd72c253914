package browser_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

const (
	clientIP      = "203.0.113.9"
	attackerIP    = "198.51.100.7"
	adminPassword = "correct horse battery"
)

var (
	abuseBan   = ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	accountKey = keyfunc.Normalize(keyfunc.Query("user"), keyfunc.FoldAccount)
	pairKey    = keyfunc.Join(keyfunc.IP, accountKey)
)

// startAdmin serves the admin page of a new instance, and returns its URL with
// credentials. The page is mounted in chi, and the URL has no trailing slash.
func startAdmin(t *testing.T, backend weirtest.Backend) (*weirtest.Instance, string) {
	t.Helper()
	instance := weirtest.NewInstance(t, backend.NewConfig())
	authorize, err := admin.Password(instance.Engine, adminPassword)
	if err != nil {
		t.Fatal(err)
	}
	handler, err := admin.New(instance.Engine, admin.Config{Authorize: authorize, Instance: "shop-1"})
	if err != nil {
		t.Fatal(err)
	}
	router := chi.NewRouter()
	router.Mount("/api/weir", handler)
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	return instance, buildAdminURL(server.Listener.Addr().String(), "/api/weir")
}

func newWindow(name string, key keyfunc.Key, limit int, per time.Duration) ratelimit.Window {
	return ratelimit.Window{Name: name, Key: key, Limit: limit, Per: per}
}

func buildAdminURL(addr, path string) string {
	return (&url.URL{Scheme: "http", User: url.UserPassword("ops", adminPassword), Host: addr, Path: path}).String()
}

func openAdminPage(t *testing.T, pageURL string) *browser {
	t.Helper()
	b := startBrowser(t)
	b.openURL(pageURL)
	b.waitForText("#status", "Live")
	return b
}

func TestAdminPageActions(t *testing.T) {
	instance, pageURL := startAdmin(t, weirtest.Backend{})
	api := instance.NewChain("api", abuseBan, newWindow("pair", pairKey, 2, time.Hour))
	const target, markup = "/?user=alice", `<img src=x onerror="document.title='run'">`
	assertStatus := func(addr string, expected int) {
		t.Helper()
		if got := weirtest.SendRepeatedly(api, 1, addr, target); got != expected {
			t.Fatalf("request from %s: got %d, expected %d", addr, got, expected)
		}
	}
	weirtest.SendRepeatedly(api, 3, clientIP, target)
	b := openAdminPage(t, pageURL)
	b.waitForText("#legend", "Refused: api / pair")
	b.waitForText("#bans .scope", "This instance")

	// Look up a joined key, and reset it.
	b.clickElement("#most-refused .link")
	b.waitForText("#lookup-result", "Needs another value: api / pair")
	b.clickElement("#lookup-more")
	b.typeText("#lookup-values input:last-child", "Alice ")
	b.clickElement("#lookup-submit")
	b.waitForText("#lookup-result", "Refused by api / pair")
	b.clickElement(`[data-rule="pair"] .reset`)
	b.waitForText("#lookup-result", "No counter refuses")
	assertStatus(clientIP, http.StatusOK)

	// Ban, look up and unban.
	b.typeText("#ban-client", "203.0.113.0/24")
	b.clickElement("#ban-submit")
	b.waitForText("#toast", "use a deny list for ranges")
	b.typeText("#ban-client", attackerIP)
	b.typeText("#ban-reason", markup)
	b.clickElement("#ban-submit")
	b.waitForText("#ban-list", markup)
	assertStatus(attackerIP, http.StatusTooManyRequests)
	b.assertScript(`document.querySelectorAll("img").length`, "0") // the reason was not parsed as HTML
	b.typeText("#lookup-value", attackerIP)
	b.clickElement("#lookup-submit")
	b.waitForText("#lookup-result", "Banned, level 1")
	b.clickElement("#ban-list .unban")
	b.waitForText("#ban-list", "No client is banned")
	b.waitForText("#lookup-result", "No counter refuses")
	assertStatus(attackerIP, http.StatusOK)
	if lines := instance.Log.FindLines(`admin: unban" operator=ops client=127.0.0.1 ban=abuse sender=` + attackerIP); len(lines) != 1 {
		t.Errorf("expected one audit record of the unban, got %q", instance.Log.FindLines("admin"))
	}

	// Override shadow mode and the failure mode.
	b.clickElement(`[data-chain="api"] .shadow`)
	b.waitForText("#chains", "pair · shadow")
	b.selectOption(`[data-chain="api"] .failure`, "closed")
	b.waitForText("#toast", "closed")
	if mode, _ := api.FailureMode(); !api.Shadow() || mode != middleware.FailClosed {
		t.Errorf("shadow is %v, and the failure mode %v", api.Shadow(), mode)
	}

	// Paginate the bans.
	for i := range 130 {
		if err := abuseBan.Ban(t.Context(), instance.Engine, fmt.Sprint("10.0.0.", i), time.Hour, "ip"); err != nil {
			t.Fatal(err)
		}
	}
	b.waitForText("#bans-page", "Page 1")
	b.clickElement("#bans-next")
	b.waitForText("#bans-page", "Page 2")
	b.assertScript(`document.querySelectorAll("#ban-list li").length`, "30")

	b.assertFitsPhone()
}

// TestAdminScreenshots generates the image in docs/admin.md from ten minutes of synthetic traffic.
func TestAdminScreenshots(t *testing.T) {
	if *screenshotDirectory == "" {
		t.Skip("needs -screenshots")
	}
	weirtest.ForEachStore(t, func(t *testing.T, backend weirtest.Backend) {
		if backend.Redis == nil {
			return
		}
		backend.Clock.Advance(14 * time.Hour)
		instance, pageURL := startAdmin(t, backend)
		longBan := abuseBan
		longBan.Base = 10 * time.Minute
		api := instance.NewChain("api", longBan, newWindow("ip", keyfunc.IP, 120, time.Minute),
			middleware.Shadow(newWindow("stricter", keyfunc.IP, 60, time.Minute)))
		login := instance.NewChain("login", longBan, newWindow("pair", pairKey, 5, time.Hour), newWindow("account", accountKey, 20, time.Hour))
		send := instance.NewChain("sms", longBan, newWindow("cooldown", sms.Phone("phone", "CN"), 1, time.Minute),
			ratelimit.Quota{Name: "budget", Key: keyfunc.Global, Limit: 500, Period: ratelimit.Day})

		random := rand.New(rand.NewPCG(1, 2))
		for second := range 599 {
			for range 14 + random.IntN(10) + second/100 {
				weirtest.SendRepeatedly(api, 1, fmt.Sprint("192.0.2.", random.IntN(250)), "/")
			}
			for i, addr := range []string{"198.51.100.7", "198.51.100.23", "2001:db8:4:1::9"} {
				if second > 300+40*i && second < 470+30*i {
					weirtest.SendRepeatedly(api, 6+random.IntN(9), addr, "/")
				}
			}
			if second > 100 && second < 190 {
				weirtest.SendRepeatedly(send, 2+random.IntN(6), fmt.Sprint("203.0.113.", 100+random.IntN(30)),
					fmt.Sprint("/?phone=1380013800", random.IntN(4)))
			}
			if second > 500 && second%6 == 0 {
				weirtest.SendRepeatedly(login, 1, clientIP, "/?user=alice@example.com")
			}
			backend.Clock.Advance(time.Second)
		}

		b := openAdminPage(t, pageURL)
		b.typeText("#lookup-value", clientIP)
		b.clickElement("#lookup-more")
		b.typeText("#lookup-values input:last-child", "alice@example.com")
		b.clickElement("#lookup-submit")
		b.waitForText("#lookup-result", "Refused")
		for _, screenshot := range []struct {
			file, scheme string
			width        int64
		}{{"admin.png", "light", 1240}, {"dark.png", "dark", 1240}, {"phone.png", "dark", 390}} {
			b.setColorScheme(screenshot.scheme)
			b.resizeViewport(screenshot.width, 800)
			b.saveScreenshot(screenshot.file)
		}
	})
}
