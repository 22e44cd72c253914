package ratelimit

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/enum"
	"github.com/weir/weir/store"
)

// A Period is a calendar unit. At a daylight saving transition, a day has 23 or 25
// hours, and a repeated hour is two periods.
type Period uint8

// The periods of a [Quota].
const (
	Hour Period = iota + 1
	Day
	Month
)

var (
	periodNames      = enum.Names[Period]{Hour: "hour", Day: "day", Month: "month"}
	nominalDurations = [...]time.Duration{Hour: time.Hour, Day: 24 * time.Hour, Month: 30 * 24 * time.Hour}
)

func (p Period) String() string { return periodNames.Format(p) }

// UnmarshalText parses "hour", "day" or "month".
func (p *Period) UnmarshalText(text []byte) error { return periodNames.Parse(p, text) }

// findWallClockEnd returns the local time at which t's period ends, in seconds as if it were UTC.
func (p Period) findWallClockEnd(t time.Time) int64 {
	year, month, day := t.Date()
	switch p {
	case Hour:
		return time.Date(year, month, day, t.Hour()+1, 0, 0, 0, time.UTC).Unix()
	case Day:
		return time.Date(year, month, day+1, 0, 0, 0, 0, time.UTC).Unix()
	default:
		return time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC).Unix()
	}
}

// findEnd returns the end of t's period. It iterates over the zone's transitions, because
// time.Date may choose either offset for a midnight that is skipped or repeated.
func (p Period) findEnd(t time.Time) time.Time {
	for wallClockEnd := p.findWallClockEnd(t); ; {
		_, offset := t.Zone()
		end := time.Unix(wallClockEnd-int64(offset), 0).In(t.Location())
		_, transition := t.ZoneBounds()
		if !transition.After(t) || transition.After(end) || p == Hour && transition.Equal(end) {
			return end
		}
		if t = transition; p.findWallClockEnd(t) != wallClockEnd {
			return t
		}
	}
}

// A calendar computes the period boundaries of one time zone.
type calendar struct {
	period     Period
	zone       *time.Location
	cachedEnds atomic.Pointer[[3]store.Time]
}

// getPeriodEnds returns the ends of the previous, current and next periods, so that a
// store whose clock differs from now can select the period by its own clock.
func (c *calendar) getPeriodEnds(now time.Time) [3]store.Time {
	if ends, storeNow := c.cachedEnds.Load(), store.TimeOf(now); ends != nil && ends[0] <= storeNow && storeNow < ends[1] {
		return *ends
	}
	previousEnd := now.Add(-2 * nominalDurations[c.period]).In(c.zone)
	currentEnd := c.period.findEnd(previousEnd)
	for !currentEnd.After(now) {
		previousEnd, currentEnd = currentEnd, c.period.findEnd(currentEnd)
	}
	ends := [3]store.Time{store.TimeOf(previousEnd), store.TimeOf(currentEnd), store.TimeOf(c.period.findEnd(currentEnd))}
	c.cachedEnds.Store(&ends)
	return ends
}
