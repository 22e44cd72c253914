package admin_test

import (
	"fmt"
	"maps"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

func (f fixture) assertTraffic(minutes int, expected map[string]int) {
	f.t.Helper()
	traffic, got := f.callAPI(fmt.Sprint("overview?minutes=", minutes), "").Traffic, map[string]int{}
	for _, s := range traffic.Series {
		for i, n := range s.Counts {
			if start := traffic.Start.Add(time.Duration(i*traffic.StepSeconds) * time.Second); n > 0 {
				got[fmt.Sprintf("%s %s %s/%s", start.Format(time.TimeOnly), s.Outcome, s.Chain, s.Rule)] = n
			}
		}
	}
	if !maps.Equal(got, expected) {
		f.t.Errorf("in %d minutes: got %v, expected %v", minutes, got, expected)
	}
}

func TestTrafficOverTime(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		f := newFixtureOn(t, b)
		guards := []middleware.Guard{newHourlyWindow("ip", keyfunc.IP, 3), middleware.Shadow(newHourlyWindow("stricter", keyfunc.IP, 2))}
		weirtest.SendRepeatedly(f.NewChain("api", guards...), 2, clientIP, "/")
		b.Clock.Advance(7 * time.Second)
		api := f.NewChain("api", guards...)
		weirtest.SendRepeatedly(api, 1, clientIP, "/")
		b.Clock.Advance(5 * time.Minute)
		weirtest.SendRepeatedly(api, 2, clientIP, "/")

		f.assertTraffic(10, map[string]int{"00:00:00 admitted api/": 2, "00:00:05 admitted api/": 1, "00:00:05 shadow api/stricter": 1,
			"00:05:05 refused api/ip": 2, "00:05:05 shadow api/stricter": 2})
		b.Clock.Advance(56 * time.Minute)
		f.assertTraffic(10, nil)
		f.assertTraffic(60, map[string]int{"00:05:00 refused api/ip": 2, "00:05:00 shadow api/stricter": 2})
		b.Clock.Advance(1000 * time.Hour)
		f.assertTraffic(60, nil)
	})
}

func TestTrafficIsRecordedAfterClockIsSetBack(t *testing.T) {
	clock := testenv.NewClock(weirtest.StartTime)
	f := newFixture(t, middleware.Config{Clock: clock.Now})
	api := f.NewChain("api", ban.Deny{Name: "deny", Ranges: []string{clientIP}})
	clock.Advance(-time.Hour)
	weirtest.SendRepeatedly(api, 1, clientIP, "/")
	clock.Advance(time.Minute)
	weirtest.SendRepeatedly(api, 2, clientIP, "/")
	f.assertTraffic(10, map[string]int{"23:00:00 refused api/deny": 1, "23:01:00 refused api/deny": 2})
}

var denyAll = ban.Deny{Name: "deny", Ranges: []string{"0.0.0.0/0", "::/0"}}

func TestMostRefusedIsExactAtLowRatesAndExpires(t *testing.T) {
	clock := testenv.NewClock(weirtest.StartTime)
	f := newFixture(t, middleware.Config{Clock: clock.Now})
	api := f.NewChain("api", denyAll)
	weirtest.SendRepeatedly(api, 3, clientIP, "/")
	weirtest.SendRepeatedly(api, 5, "2001:db8::1", "/")
	clock.Advance(6 * time.Minute)
	weirtest.SendRepeatedly(api, 4, clientIP, "/")
	for _, expected := range []string{"[{203.0.113.9 deny 7} {2001:db8::/64 deny 5}]", "[{203.0.113.9 deny 4}]", "[]"} {
		if got := fmt.Sprint(f.callAPI("overview", "").MostRefused.Clients); got != expected {
			t.Errorf("at %v: got %s, expected %s", clock.Now(), got, expected)
		}
		clock.Advance(5 * time.Minute)
	}
}

func TestMostRefusedFindsHeavyHitterAmongManyAddresses(t *testing.T) {
	f := newFixture(t, middleware.Config{Clock: testenv.NewClock(weirtest.StartTime).Now})
	api := f.NewChain("api", denyAll)
	const rounds = 20_000
	for i := range rounds {
		weirtest.SendRepeatedly(api, 1, fmt.Sprintf("10.0.%d.%d", i/256, i%256), "/")
		weirtest.SendRepeatedly(api, 1, clientIP, "/")
	}
	clients := f.callAPI("overview", "").MostRefused.Clients
	if len(clients) != 10 || clients[0].Client != clientIP || clients[0].Refusals < rounds*3/4 || clients[0].Refusals > rounds*5/4 ||
		clients[1].Refusals != 1 {
		t.Errorf("got %v", clients)
	}
}

func TestOverviewAndOverridesWorkDuringStoreOutage(t *testing.T) {
	server := redistest.Start(t)
	f := newRedisFixture(t, server, time.Second)
	api := f.NewChain("api", abuseBan)
	f.assertStatus(api, clientIP, "/", http.StatusOK)
	if health := f.callAPI("overview", "").Store; !health.Shared || health.Outage || health.WaitSeconds <= 0 {
		t.Errorf("got %+v", health)
	}

	server.Kill()
	f.callAPI("switch", `{"chain": "api", "failure_mode": "closed"}`)
	f.assertStatus(api, clientIP, "/", http.StatusServiceUnavailable)
	if got := f.callAPI("overview", ""); !got.Store.Outage || got.Store.Errors == 0 || len(got.MostRefused.Clients) > 0 {
		t.Errorf("got %+v and %+v", got.Store, got.MostRefused)
	}
	for endpoint, body := range map[string]string{"ban": banRequestBody, "bans": "", "lookup": `{"values": ["203.0.113.9"]}`} {
		if w := weirtest.Send(f.handler, newAdminRequest("/api/"+endpoint, body)); w.Code != http.StatusServiceUnavailable {
			t.Errorf("%s: got %d %s", endpoint, w.Code, w.Body)
		}
	}
	f.assertLoggedOnce("reason=operator error=")
}
