// Package duration parses and formats durations with the additional unit d, for days.
package duration

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var leadingDays = regexp.MustCompile(`^(\d{1,5}(?:\.\d+)?)d`)

// Parse is like [time.ParseDuration], but accepts leading days and requires a unit even for 0.
func Parse(text string) (time.Duration, error) {
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		return 0, fmt.Errorf("%s needs a unit, as in %[1]ss or %[1]sm; the units are ms, s, m, h and d", text)
	}
	rest, days := text, 0.0
	if match := leadingDays.FindStringSubmatch(text); match != nil {
		days, _ = strconv.ParseFloat(match[1], 64) // leadingDays matches only valid numbers
		rest = "0s" + text[len(match[0]):]
	}
	remainder, err := time.ParseDuration(rest)
	if err != nil {
		return 0, fmt.Errorf("%q is not a duration such as 500ms, 30s, 1m, 24h or 7d", text)
	}
	if total := remainder + time.Duration(days*float64(day)); total >= remainder {
		return total, nil
	}
	return 0, fmt.Errorf("%s is out of range", text)
}

// Format returns d without trailing zero units, such as "1h" or "7d". [Parse] accepts the result.
func Format(d time.Duration) string {
	if d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
