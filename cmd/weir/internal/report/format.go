package report

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// EscapeUnprintable replaces control characters, bidirectional overrides and invalid
// UTF-8 with Go escape sequences, so that text cannot control a terminal.
func EscapeUnprintable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		c, size := utf8.DecodeRuneInString(text)
		if c != utf8.RuneError && strconv.IsPrint(c) {
			b.WriteRune(c)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// FormatNumber formats n with thousands separators.
func FormatNumber(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", FormatNumber(n/1000), n%1000)
}

// FormatCount formats n followed by the singular or plural of noun.
func FormatCount(n int64, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return FormatNumber(n) + " " + noun
}

// FormatPercent formats part as a percentage of total.
func FormatPercent(part, total int64) string {
	percent := computePercent(part, total)
	if part > 0 && percent < 0.05 {
		return "<0.1%"
	}
	return fmt.Sprintf("%.1f%%", percent)
}

func computePercent(part, total int64) float64 { return 100 * float64(part) / float64(max(total, 1)) }
