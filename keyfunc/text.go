package keyfunc

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

func isDigits(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool { return c < '0' || c > '9' })
}

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf })
}

// isToken reports whether text is a valid header or cookie name.
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(c rune) bool {
		return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c)
	})
}

// trimInvisible trims whitespace, control characters, and byte-order and direction marks.
func trimInvisible(text string) string {
	return strings.TrimFunc(text, func(c rune) bool {
		return unicode.IsSpace(c) || unicode.IsControl(c) || c >= utf8.RuneSelf && unicode.Is(unicode.Cf, c)
	})
}

// unescapeLenient decodes percent escapes as PHP does: a malformed escape, which
// is an error in net/url, is kept unchanged.
func unescapeLenient(text string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	var decoded strings.Builder
	decoded.Grow(len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) && isHexDigit(text[i+1]) && isHexDigit(text[i+2]) {
			n, _ := strconv.ParseUint(text[i+1:i+3], 16, 8)
			c, i = byte(n), i+2
		}
		decoded.WriteByte(c)
	}
	return decoded.String()
}

func isHexDigit(c byte) bool { return c-'0' <= 9 || (c|0x20)-'a' < 6 }

// isEquivalentName reports whether some framework treats the form field or cookie
// name as expected, or as an element of it. PHP strips leading spaces, truncates at
// NUL, and converts ' ', '.' and '[' to '_'. PHP and Node parse brackets as nesting.
// Go's form binders ignore case.
func isEquivalentName(name, expected string) bool {
	name = strings.TrimLeft(name, " \t\r\n[")
	for _, expectedRune := range strings.TrimLeft(expected, " [") {
		if expectedRune == ']' {
			continue
		}
		name = strings.TrimLeft(name, "]")
		c, size := utf8.DecodeRuneInString(name)
		if size == 0 || foldNameRune(c) != foldNameRune(expectedRune) {
			return false
		}
		name = name[size:]
	}
	return strings.TrimSpace(name) == "" || strings.IndexByte("[].\x00", name[0]) >= 0
}

func foldNameRune(c rune) rune {
	if c == ' ' || c == '.' || c == '[' {
		return '_'
	}
	return foldCase(c)
}

// foldCase converts to upper case first, so that ſ equals s and ς equals σ.
func foldCase(c rune) rune { return unicode.ToLower(unicode.ToUpper(c)) }
