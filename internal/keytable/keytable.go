// Package keytable looks up settings by the value of a key.
package keytable

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
)

// unmatched is the value of [keyfunc.Route] if no route matches.
const unmatched = "unmatched"

// A Table maps the values of one key to settings. The zero Table is empty.
//
// Routers format the same route differently, so an entry for [keyfunc.Route] matches
// by components. "/export" matches any method and host. "GET /export" matches GET
// and HEAD requests, whether or not the router's pattern has a method.
type Table[V any] struct {
	settings     map[string]V
	routesByPath map[string][]routeEntry[V] // most specific first
}

type routeEntry[V any] struct {
	method, host string // "" matches any
	setting      V
}

// IsRouteKey reports whether key is [keyfunc.Route].
func IsRouteKey(key keyfunc.Key) bool { return key.Is(keyfunc.Route) }

// New returns a table of settings, which must be indexed by normalized values of key.
// An invalid route pattern results in a [*validate.FieldError] for field.
func New[V any](field string, key keyfunc.Key, settings map[string]V) (Table[V], error) {
	if !IsRouteKey(key) {
		return Table[V]{settings: settings}, nil
	}
	routesByPath := map[string][]routeEntry[V]{}
	for pattern, setting := range settings {
		method, host, path := splitPattern(pattern)
		if pattern != unmatched && (IsPathSegment(host) || !strings.HasPrefix(path, "/") || method != strings.ToUpper(method)) {
			return Table[V]{}, validate.Errorf(field, `has %q, which is not a route such as "/export" or "POST /export"`, pattern)
		}
		routesByPath[path] = append(routesByPath[path], routeEntry[V]{method, host, setting})
	}
	for _, entries := range routesByPath {
		// In descending order, "" is last and HEAD precedes GET.
		slices.SortFunc(entries, func(a, b routeEntry[V]) int {
			return cmp.Or(cmp.Compare(b.host, a.host), cmp.Compare(b.method, a.method))
		})
	}
	return Table[V]{routesByPath: routesByPath}, nil
}

// IsPathSegment reports whether the host of a pattern is probably the first segment
// of a path without its leading slash, as in "api/export".
func IsPathSegment(host string) bool {
	return host != "" && host != "localhost" && !strings.ContainsAny(host, ".:")
}

// OverlapsRoute reports whether the table entry matches any request that routePattern serves.
func OverlapsRoute(entry, routePattern string) bool {
	method, host, path := splitPattern(entry)
	routeMethod, routeHost, routePath := splitPattern(routePattern)
	return path == routePath && (host == "" || host == routeHost) &&
		(routeMethod == "" || matchesMethod(method, routeMethod) || matchesMethod(routeMethod, method))
}

func matchesMethod(patternMethod, method string) bool {
	return patternMethod == "" || patternMethod == method || patternMethod == http.MethodGet && method == http.MethodHead
}

// Find returns the setting for r, whose key has the given value.
func (t Table[V]) Find(r *http.Request, value string) (setting V, ok bool) {
	if len(t.routesByPath) == 0 {
		setting, ok = t.settings[value]
		return setting, ok
	}
	method, host, path := splitPattern(value)
	if method == "" || r.Method == http.MethodHead {
		method = r.Method
	}
	for _, entry := range t.routesByPath[path] {
		if matchesMethod(entry.method, method) && (entry.host == "" || entry.host == host) {
			return entry.setting, true
		}
	}
	return setting, false
}

// splitPattern parses "[METHOD ][HOST]/PATH". A pattern without a slash is returned as path.
func splitPattern(pattern string) (method, host, path string) {
	slashIndex := strings.IndexByte(pattern, '/')
	if slashIndex <= 0 {
		return "", "", pattern
	}
	host, path = pattern[:slashIndex], pattern[slashIndex:]
	if spaceIndex := strings.IndexAny(host, " \t"); spaceIndex >= 0 {
		method, host = host[:spaceIndex], strings.TrimSpace(host[spaceIndex:])
	}
	return method, host, path
}
