package ratelimit_test

import (
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

func newQuota(period ratelimit.Period, zone string) ratelimit.Quota {
	return ratelimit.Quota{Name: "g", Key: keyfunc.IP, Limit: 1, Period: period, Zone: must(time.LoadLocation(zone))}
}

func TestDailyQuotaEndsAtMidnightInItsZone(t *testing.T) {
	runSteps(t, newQuota(ratelimit.Day, "Asia/Shanghai"), step{"15h", "", "200 429/3600"}, step{"16h", "", "200 429/86400"})
	runSteps(t, ratelimit.Quota{Name: "g", Key: keyfunc.IP, Limit: 1, Period: ratelimit.Day}, step{"15h", "", "200 429/32400"})
}

func TestPeriodsFollowTheCalendar(t *testing.T) {
	for _, testCase := range []struct {
		period     ratelimit.Period
		zone       string
		start, end string
	}{
		{ratelimit.Hour, "Asia/Kolkata", "2030-01-07T10:10:00+05:30", "2030-01-07T11:00:00+05:30"},
		{ratelimit.Hour, "Asia/Kathmandu", "2030-01-07T23:00:00+05:45", "2030-01-08T00:00:00+05:45"},
		{ratelimit.Hour, "America/New_York", "2030-03-10T01:30:00-05:00", "2030-03-10T03:00:00-04:00"},
		{ratelimit.Hour, "America/New_York", "2030-11-03T01:30:00-04:00", "2030-11-03T01:00:00-05:00"},
		{ratelimit.Hour, "America/New_York", "2030-11-03T01:30:00-05:00", "2030-11-03T02:00:00-05:00"},
		{ratelimit.Hour, "Australia/Lord_Howe", "2030-10-06T02:30:00+11:00", "2030-10-06T03:00:00+11:00"},
		{ratelimit.Day, "Europe/Berlin", "2030-03-31T00:00:00+01:00", "2030-04-01T00:00:00+02:00"},
		{ratelimit.Day, "Europe/Berlin", "2030-10-27T00:00:00+02:00", "2030-10-28T00:00:00+01:00"},
		{ratelimit.Day, "America/Sao_Paulo", "2018-11-03T12:00:00-03:00", "2018-11-04T01:00:00-02:00"}, // no midnight
		{ratelimit.Day, "America/Sao_Paulo", "2019-02-16T12:00:00-02:00", "2019-02-17T00:00:00-03:00"}, // 23:00 twice
		{ratelimit.Day, "America/Havana", "2023-11-04T12:00:00-04:00", "2023-11-05T00:00:00-04:00"},    // midnight twice
		{ratelimit.Day, "America/Havana", "2023-11-05T00:30:00-04:00", "2023-11-06T00:00:00-05:00"},
		{ratelimit.Day, "Pacific/Apia", "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"}, // no 30th
		{ratelimit.Day, "Europe/Berlin", "2040-12-31T12:00:00+01:00", "2041-01-01T00:00:00+01:00"},
		{ratelimit.Month, "UTC", "2032-01-31T12:00:00Z", "2032-02-01T00:00:00Z"},
		{ratelimit.Month, "UTC", "2032-02-01T00:00:00Z", "2032-03-01T00:00:00Z"},
		{ratelimit.Month, "Europe/Berlin", "2030-10-01T00:00:00+02:00", "2030-11-01T00:00:00+01:00"},
	} {
		t.Run(testCase.period.String()+" "+testCase.zone+" "+testCase.start, func(t *testing.T) {
			clock := testenv.NewClock(must(time.Parse(time.RFC3339, testCase.start)))
			periodEnd := must(time.Parse(time.RFC3339, testCase.end))
			h := newChainOn(t, weirtest.Backend{Clock: clock}, newQuota(testCase.period, testCase.zone)).Handler(queryHandler)
			assertResponses(t, h, "", "200")
			clock.Set(periodEnd.Add(-time.Millisecond))
			assertResponses(t, h, "", "429/1")
			assertEqual(t, "code", sendQuery(h, "").ProblemCode, "quota_exceeded")
			clock.Set(periodEnd)
			assertEqual(t, "admitted in the next period", countAdmitted(h, "", 2), 1)
		})
	}
}

func TestStoreClockSelectsPeriod(t *testing.T) {
	for skew, expected := range map[time.Duration]string{-time.Minute: "429/60", time.Minute: "429/86340"} {
		storeClock, engineClock := testenv.NewClock(weirtest.StartTime.Add(skew)), testenv.NewClock(weirtest.StartTime.Add(-skew))
		skewedStore := must(memstore.New(memstore.Config{Clock: storeClock.Now}))
		engine := weirtest.NewEngine(t, middleware.Config{Store: skewedStore, Clock: engineClock.Now})
		chain := weirtest.NewChain(t, engine, "test", newQuota(ratelimit.Day, "UTC"))
		assertResponses(t, chain.Handler(queryHandler), "", "200", expected)
	}
}
