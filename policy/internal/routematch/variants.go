package routematch

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// pathFeatures is a set of the properties of a path that servers interpret differently.
type pathFeatures uint16

const (
	hasUppercase pathFeatures = 1 << iota // or a non-ASCII letter
	hasEscape
	hasBackslash
	hasExtension  // a dot in the last segment
	hasDotSegment // a segment that begins with a dot
	hasScript     // .php
	hasSemicolon
	hasTerminator // a byte at which a second parser, or one written in C, ends the path
	hasWhitespace // or a control character
	hasDoubleSlash
	hasTrailingSlash
	hasSlash // only used within scanFeatures, as is hasDot
	hasDot
)

var byteFeatures = func() [256]pathFeatures {
	table := [256]pathFeatures{'%': hasEscape, '\\': hasBackslash, '.': hasDot, '/': hasSlash,
		';': hasSemicolon | hasTerminator, '?': hasTerminator, '#': hasTerminator, 0: hasTerminator}
	for c := range table {
		if 'A' <= c && c <= 'Z' || c >= 0x80 {
			table[c] |= hasUppercase
		}
		if 0 < c && c <= ' ' || c >= 0x80 {
			table[c] |= hasWhitespace
		}
	}
	return table
}()

// scanFeatures returns the features of path, which must begin with a slash.
func scanFeatures(path string) pathFeatures {
	var all, repeated, last pathFeatures
	for i := range len(path) {
		current := byteFeatures[path[i]]
		all, repeated, last = all|current, repeated|current&last, current
	}
	if repeated&hasSlash != 0 {
		all |= hasDoubleSlash
	}
	if last == hasSlash && len(path) > 1 {
		all |= hasTrailingSlash
	}
	for i := 1; all&hasDot != 0 && i < len(path); i++ {
		if path[i] == '.' && strings.EqualFold(path[i:min(i+4, len(path))], ".php") {
			all |= hasScript
		}
	}
	if all&hasDot != 0 && strings.Contains(path, "/.") {
		all |= hasDotSegment
	}
	if all&hasDot != 0 && strings.LastIndexByte(path, '.') > strings.LastIndexByte(path, '/') {
		all |= hasExtension
	}
	return all &^ (hasSlash | hasDot)
}

// normalizations are the transformations that common servers apply to a path before routing.
// The variants of a path are the results of applying them in any order and any number of times.
var normalizations = []struct {
	trigger pathFeatures
	apply   func(path string) string
}{
	{hasTrailingSlash, func(path string) string { return strings.TrimRight(path, "/") }},
	{hasDoubleSlash, func(path string) string { return repeatedSlashes.ReplaceAllString(path, "/") }},
	{hasDoubleSlash, stripAuthority},
	{hasEscape, func(path string) string { return Unescape(path, "/") }},
	{hasBackslash, func(path string) string { return strings.ReplaceAll(path, `\`, "/") }},
	{hasSemicolon, func(path string) string { return matrixParameters.ReplaceAllString(path, "") }},
	{hasTerminator, func(path string) string { return path[:strings.IndexAny(path, ";?#\x00")] }},
	{hasWhitespace, func(path string) string { return strings.TrimRightFunc(path, isWhitespace) }},
	{hasDotSegment, resolveDotSegments},
	{hasExtension, func(path string) string { return path[:strings.LastIndexByte(path, '.')] }}, // Rails, and chi's URLFormat
	{hasScript, stripPathInfo},
	{hasScript, stripScript},
	{hasScript, stripScriptAndDirectory},
}

var (
	repeatedSlashes  = regexp.MustCompile(`//+`)
	matrixParameters = regexp.MustCompile(`;[^/]*`)
)

func isWhitespace(c rune) bool {
	return c <= ' ' || strings.ContainsRune("\u0085\u00a0\ufeff\ufffd", c)
}

// stripAuthority turns //host/login into /login, as new URL(path, base) does in Node.
func stripAuthority(path string) string {
	if strings.HasPrefix(path, "//") {
		_, path = cutSegment("/" + strings.TrimLeft(path, "/"))
	}
	return path
}

// resolveDotSegments keeps empty segments, because merging slashes first gives a different variant.
func resolveDotSegments(path string) string {
	var resolved []string
	segments := strings.Split(path[1:], "/")
	for i, text := range segments {
		if text == ".." && len(resolved) > 0 {
			resolved = resolved[:len(resolved)-1]
		}
		if text != "." && text != ".." {
			resolved = append(resolved, text)
		} else if i == len(segments)-1 {
			resolved = append(resolved, "")
		}
	}
	return "/" + strings.Join(resolved, "/")
}

// cutScript splits /shop/index.php/login into /shop and /login.
func cutScript(path string) (directory, pathInfo string) {
	for pathInfo = path; pathInfo != ""; {
		directory = path[:len(path)-len(pathInfo)]
		var text string
		if text, pathInfo = cutSegment(pathInfo); len(text) > 4 && strings.EqualFold(text[len(text)-4:], ".php") {
			return directory, pathInfo
		}
	}
	return path, ""
}

// stripPathInfo models a script that ignores the path after its name.
func stripPathInfo(path string) string {
	_, pathInfo := cutScript(path)
	return path[:len(path)-len(pathInfo)]
}

// stripScript models a front controller, which routes on the path after its name, and a directory index.
func stripScript(path string) string {
	directory, pathInfo := cutScript(path)
	if pathInfo == "" && !strings.EqualFold(path[len(directory):], "/index.php") {
		return path
	}
	return directory + pathInfo
}

func stripScriptAndDirectory(path string) string {
	_, pathInfo := cutScript(path)
	return cmp.Or(pathInfo, path)
}

const escapedSlash = "%2F" // keeps a slash within its segment, as a ServeMux does

// Unescape decodes the valid percent-encodings in text, and keeps the others. It replaces an encoded slash with slash.
func Unescape(text, slash string) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		c := text[i]
		if c == '%' && i+2 < len(text) {
			if value, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil {
				c, i = byte(value), i+2
			}
			if c == '/' {
				decoded = append(decoded, slash...)
				continue
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}
