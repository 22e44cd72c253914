package admin_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

func TestBanAndUnbanApplyToAllInstances(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		first, second := newFixtureOn(t, b), newFixtureOn(t, b)
		first.NewChain("api", &abuseBan)
		api := second.NewChain("api", abuseBan)

		if !first.callAPI("ban", `{"sender": "[2001:DB8::1]:443", "duration": "90m", "reason": "scraping"}`).Enforced {
			t.Error("enforced is false, expected true")
		}
		weirtest.SendRepeatedly(api, 10, "2001:db8::2", "/")
		second.assertStatus(api, "2001:db8::2", "/", http.StatusTooManyRequests)
		bans := second.callAPI("bans", "").Bans
		if len(bans) != 1 || bans[0].Sender != "2001:db8::/64" || bans[0].Reason != "scraping" || bans[0].Level != 1 ||
			!bans[0].Until.Equal(weirtest.StartTime.Add(90*time.Minute)) {
			t.Fatalf("got %+v", bans)
		}

		first.callAPI("unban", `{"sender": "2001:db8::3"}`)
		b.Clock.Advance(time.Second)
		second.assertStatus(api, "2001:db8::2", "/", http.StatusOK)
		first.assertLoggedOnce(`admin: ban" operator=ops client=192.0.2.1 ban=abuse sender=2001:db8::/64 duration=1h30m0s reason=scraping`)
		first.assertLoggedOnce(`admin: unban" operator=ops client=192.0.2.1 ban=abuse sender=2001:db8::/64`)
	})
}

var tokenKey = keyfunc.Func("token", func(r *http.Request) (string, error) { return r.URL.Query().Get("token"), nil })

func TestMaskedClientIsUnbannedByID(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		f := newFixtureOn(t, b)
		api := f.NewChain("api", abuseBan, ban.Escalating{Name: "tokens", Key: tokenKey})
		f.callAPI("ban", `{"name": "tokens", "sender": "secret-token-1234", "duration": "1h"}`)
		f.assertStatus(api, clientIP, "/?token=secret-token-1234", http.StatusTooManyRequests)

		page := f.callAPI("bans", "")
		f.callAPI("unban", fmt.Sprintf(`{"name": "tokens", "id": %q, "sender": %q}`, page.Bans[0].ID, page.Bans[0].Sender))
		f.assertStatus(api, clientIP, "/?token=secret-token-1234", http.StatusOK)
		if page.Bans[0].Sender != "…1234" || strings.Contains(page.body, "secret") || f.Log.FindLines("secret") != nil {
			t.Errorf("listed %s, logged %q", page.body, f.Log.FindLines("secret"))
		}
	})
}

func TestBanWithoutNameUsesAllMatchingGuards(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	api := f.NewChain("api", abuseBan, ban.Escalating{Name: "tokens", Key: tokenKey.Optional()})
	login := f.NewChain("login", ban.Escalating{Name: "login", Key: keyfunc.IP},
		ban.Escalating{Name: "networks", Key: keyfunc.Subnet(24, 48)})

	f.callAPI("ban", `{"sender": "203.0.113.9", "duration": "7d"}`)
	f.assertStatus(api, clientIP, "/", http.StatusTooManyRequests)
	f.assertStatus(login, clientIP, "/", http.StatusTooManyRequests)
	if got := f.callAPI("bans", ""); len(got.Bans) != 2 || time.Until(got.Bans[0].Until).Round(time.Hour) != 7*24*time.Hour {
		t.Errorf("got %s", got.body)
	}
	f.callAPI("unban", `{"sender": "203.0.113.9"}`)
	f.callAPI("ban", `{"sender": "a token", "duration": "1h"}`)
	if got := f.callAPI("bans", ""); len(got.Bans) != 1 || got.Bans[0].Name != "tokens" {
		t.Errorf("got %s", got.body)
	}
}

func TestBanInShadowModeIsReportedAsNotEnforced(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	f.NewChain("api", middleware.Shadow(abuseBan))
	if f.callAPI("ban", banRequestBody).Enforced {
		t.Error("enforced is true, expected false")
	}
}

// banAddresses bans n addresses, in batches of store.MaxOps.
func (f fixture) banAddresses(n int) {
	meter := store.Meter{Space: store.SpaceOf(store.Ban, "abuse"), Name: "abuse", Kind: store.Ban,
		Per: time.Minute, BaseDuration: time.Minute, MaxDuration: time.Hour, LevelTTL: time.Hour}
	var ops []store.Op
	for i, addr := 1, netip.MustParseAddr("10.0.0.0"); i <= n; i, addr = i+1, addr.Next() {
		ops = append(ops, store.Op{Meter: &meter, ID: f.ID(addr.String()), Type: store.Put, Limit: 20,
			Deadlines: [3]store.Time{store.TimeOf(f.Now().Add(time.Hour))}, Label: addr.String(), Reason: "ip"})
		if len(ops) == store.MaxOps || i == n {
			if _, err := f.Apply(f.t.Context(), ops); err != nil {
				f.t.Fatal(err)
			}
			ops = ops[:0]
		}
	}
}

func TestPaginationListsEveryBan(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		f := newFixtureOn(t, b)
		f.banAddresses(2500)
		clients := map[string]bool{}
		for page := f.callAPI("bans", ""); ; page = f.callAPI("bans?cursor="+url.QueryEscape(page.Next), "") {
			if len(page.Bans) > 3*ban.PageSize {
				t.Fatalf("a page has %d bans", len(page.Bans))
			}
			for _, listed := range page.Bans {
				clients[listed.Sender] = true
			}
			if page.Next == "" {
				break
			}
		}
		if len(clients) != 2500 {
			t.Errorf("listed %d clients", len(clients))
		}
	})
}

func newRedisFixture(t testing.TB, server *redistest.Server, timeout time.Duration) fixture {
	t.Helper()
	s, err := redisstore.New(server.Client(), redisstore.Config{Timeout: timeout})
	if err != nil {
		t.Fatal(err)
	}
	return newFixture(t, middleware.Config{Store: s})
}

func BenchmarkPageOf100000Bans(b *testing.B) {
	listPages := func(b *testing.B, f fixture) {
		f.banAddresses(100_000)
		for cursor := ""; b.Loop(); {
			cursor = f.callAPI("bans?cursor="+url.QueryEscape(cursor), "").Next
		}
	}
	b.Run("memory", func(b *testing.B) { listPages(b, newFixture(b, middleware.Config{})) })
	b.Run("redis", func(b *testing.B) { listPages(b, newRedisFixture(b, redistest.Start(b), 10*time.Second)) })
}
