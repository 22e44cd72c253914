package accesslog

import (
	"strconv"
	"strings"
	"time"
)

var timeLayouts = []string{"2/Jan/2006:15:04:05 -0700", time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z07:00"}

// A timestamp must be between the years 1990 and 2100. This range excludes a clock
// that was never set, and determines the unit of a Unix time.
const minUnixMicros, maxUnixMicros = 631152000e6, 4102444800e6

func parseTimestamp(text string) (unixMicros int64, err error) {
	if !strings.Contains(text, ":") {
		number, _ := strconv.ParseFloat(text, 64) // an error results in a number that is out of range
		for _, microsPerUnit := range []float64{1e6, 1e3, 1, 1e-3} {
			if micros := number * microsPerUnit; micros >= minUnixMicros && micros < maxUnixMicros {
				return int64(micros + 0.5), nil
			}
		}
	}
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil && t.UnixMicro() >= minUnixMicros && t.UnixMicro() < maxUnixMicros {
			return t.UnixMicro(), nil
		}
	}
	return 0, errInvalidTime
}
