package admin_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

var accountKey = keyfunc.Normalize(keyfunc.Query("user"), keyfunc.FoldAccount)

func (r apiResponse) formatCounters() (lines []string) {
	for _, c := range r.Counters {
		line := fmt.Sprintf("%s/%s %d of %d", c.Chain, c.Name, c.Used, c.Limit)
		if c.Refusing {
			line += fmt.Sprintf(", wait %d", c.RetryAfter)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestLookupFindsEveryCounter(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		f := newFixtureOn(t, b)
		login := f.NewChain("login", abuseBan, newHourlyWindow("pair", keyfunc.Join(keyfunc.IP, accountKey), 2),
			newHourlyWindow("account", accountKey, 9), newHourlyWindow("net", keyfunc.Subnet(24, 48), 50))
		api := f.NewChain("api", abuseBan, ban.Deny{Name: "deny", Ranges: []string{"198.51.100.0/24"}},
			newHourlyWindow("who", keyfunc.First(accountKey, keyfunc.IP), 5),
			newHourlyWindow("here", keyfunc.Join(keyfunc.IP, keyfunc.Route), 7))
		search, err := api.With("search", newHourlyWindow("ip", keyfunc.IP, 4))
		if err != nil {
			t.Fatal(err)
		}
		weirtest.SendRepeatedly(login, 2, clientIP, "/?user=alice@example.com")
		weirtest.SendRepeatedly(search, 1, clientIP, "/a/1")
		weirtest.SendRepeatedly(f.NewChain("sms", newHourlyWindow("phone", sms.Phone("phone", "CN"), 1)), 1, clientIP, "/?phone=13800138000")

		const pair, who, net, ip = "login/pair 2 of 2, wait 3600", "api/who 1 of 5", "login/net 2 of 50", "search/ip 1 of 4"
		for values, expected := range map[string][]string{
			`"203.0.113.9"`:                      {who, net, ip},
			`"Alice@Example.com"`:                {"login/account 2 of 9"},
			`"alice@example.com", "203.0.113.9"`: {pair, who, "login/account 2 of 9", net, ip},
			`"203.0.113.9,alice@example.com"`:    {pair},
			`"203.0.113.9", "/a/{id}"`:           {"api/here 1 of 7", who, net, ip},
			`"+86 138-0013-8000"`:                {"sms/phone 1 of 1, wait 3600"},
			`"198.51.100.7"`:                     {"api/deny 0 of 0, wait 0"},
			`"nobody"`:                           nil,
		} {
			got := f.callAPI("lookup", `{"values": [`+values+`]}`)
			if !slices.Equal(got.formatCounters(), expected) {
				t.Errorf("%s: got %q, expected %q", values, got.formatCounters(), expected)
			}
			if strings.Contains(got.body, "alice") || strings.Contains(got.body, "13800138000") {
				t.Errorf("%s: not masked: %s", values, got.body)
			}
		}
		got := f.callAPI("lookup", `{"values": ["203.0.113.9"]}`)
		if fmt.Sprint(got.Empty, got.Unchecked) != "[{abuse} {deny} {account}] [{here} {pair} {phone}]" {
			t.Errorf("empty: %v, unchecked: %v", got.Empty, got.Unchecked)
		}
	})
}

func TestResetClearsOneCounter(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		f := newFixtureOn(t, b)
		login := f.NewChain("login", newHourlyWindow("pair", keyfunc.Join(keyfunc.IP, accountKey), 2),
			newHourlyWindow("account", accountKey, 9), newHourlyWindow("all", keyfunc.Global, 99))
		// The two accounts have the same masked value.
		weirtest.SendRepeatedly(login, 10, clientIP, "/?user=alice@example.com")
		weirtest.SendRepeatedly(login, 1, clientIP, "/?user=carol@example.com")

		const values = `"values": ["203.0.113.9", "alice@example.com", "carol@example.com"]`
		before := f.callAPI("lookup", "{"+values+"}")
		f.callAPI("reset", fmt.Sprintf(`{%s, "id": %q}`, values, before.Counters[0].ID))
		after := f.callAPI("lookup", "{"+values+"}")
		if len(before.Counters) != 5 || !slices.Equal(after.formatCounters(), before.formatCounters()[1:]) {
			t.Errorf("before: %q\nafter: %q", before.formatCounters(), after.formatCounters())
		}
		f.assertStatus(login, clientIP, "/?user=alice@example.com", http.StatusOK)
		f.assertLoggedOnce(`admin: reset" operator=ops client=192.0.2.1 chain=login rule=pair key=203.0.113.9,….com used=2`)
	})
}

func TestLookupListsSharedBanOnce(t *testing.T) {
	f := newFixture(t, middleware.Config{})
	for i := range 5 {
		f.NewChain(fmt.Sprint("chain", i), abuseBan, newHourlyWindow("ip", keyfunc.IP, 5))
	}
	f.callAPI("ban", banRequestBody)
	got := f.callAPI("lookup", `{"values": ["203.0.113.9"]}`)
	if len(got.Counters) != 1 || got.Counters[0].Kind != "ban" || !got.Counters[0].Refusing {
		t.Errorf("got %s", got.body)
	}
}

func TestEveryKindOfCounterIsFoundAndReset(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		for i, guard := range []middleware.Guard{
			ratelimit.Fixed(newHourlyWindow("g", keyfunc.IP, 1)),
			ratelimit.Quota{Name: "g", Key: keyfunc.IP, Limit: 1, Period: ratelimit.Day},
			ratelimit.Bucket{Name: "g", Key: keyfunc.IP, Limit: 1, Per: time.Hour, Burst: 1},
			ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: accountKey, Limit: 1, Per: time.Hour},
			ratelimit.Concurrency{Name: "g", Key: keyfunc.IP, Limit: 1},
			ratelimit.Lock{Name: "g", Key: keyfunc.IP},
			captcha.Challenge{Name: "g", Key: keyfunc.IP, After: 1, Within: time.Hour, Verifier: new(image.Captcha)},
		} {
			f := newFixtureOn(t, b)
			chain := f.NewChain(fmt.Sprint("chain", i), guard)
			permit, err := chain.Allow(t.Context(), middleware.Job{Keys: middleware.Keys{keyfunc.IP: clientIP, accountKey: "alice"}})
			if err != nil {
				t.Fatal(err)
			}
			defer permit.Done(nil)

			got := f.callAPI("lookup", `{"values": ["203.0.113.9"]}`)
			if len(got.Counters) != 1 || got.Counters[0].Used != 1 || !got.Counters[0].Refusing {
				t.Fatalf("%T: got %s", guard, got.body)
			}
			f.callAPI("reset", fmt.Sprintf(`{"values": ["203.0.113.9"], "id": %q}`, got.Counters[0].ID))
			f.assertStatus(chain, clientIP, "/?user=bob", http.StatusOK)
		}
	})
}
