package keyfunc

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/go-chi/chi/v5"
)

// Global has the same value for every request. Use it to limit all clients together.
var Global = Define(Definition{Name: "global", Traits: Traits{Shared: true, Loggable: true, FromRequestLine: true},
	Extract: func(*Request) (string, error) { return "global", nil },
	Parse:   func(*Request, string) (string, error) { return "global", nil },
})

// Route is the full pattern of the route that will serve the request, in its
// router's format: "/users/{id}" for chi, "GET /users/{id}" for a ServeMux.
// All requests that match no route share the value "unmatched".
//
// The chain may be anywhere in a chi router, around a handler of a ServeMux, or
// directly around either router. It must come after middleware that rewrites
// the path, such as chi's StripSlashes.
var Route = Define(Definition{Name: "route", Traits: Traits{Shared: true, Loggable: true, FromRequestLine: true},
	Extract: func(r *Request) (string, error) {
		if r.IsJob {
			return "", nil
		}
		pattern, _ := r.matchRouteOrWarn("")
		return cmp.Or(pattern, "unmatched"), nil
	},
})

// Path is a percent-decoded path parameter, such as id in "/users/{id}". The
// chain must be placed as for [Route].
func Path(name string) Key {
	d := Definition{Name: "path parameter " + name, Traits: Traits{Spoofable: true, FromRequestLine: true},
		Extract: func(r *Request) (string, error) {
			if r.IsJob {
				return "", nil
			}
			// ServeMux does not clean the path of a CONNECT, and skips an empty segment when it
			// assigns values. PathValue then returns another parameter's value, or panics.
			if r.HTTP.Method == http.MethodConnect && strings.Contains(r.HTTP.URL.EscapedPath(), "//") {
				return "", Invalid("the path of a CONNECT request must not have an empty segment")
			}
			_, value := r.matchRouteOrWarn(name)
			return value, nil
		},
	}
	if name == "" || strings.ContainsAny(name, "{}/") {
		d.Err = fmt.Errorf(`Path(%q): name must be a parameter name without braces, such as "id"`, name)
	}
	return Define(d)
}

// Pattern returns the pattern of the route that will serve the request, for
// logging. It returns "" if no route matches or no router is found.
func (r *Request) Pattern() string {
	if r.IsJob {
		return ""
	}
	pattern, _, _ := r.matchRoute("")
	return pattern
}

func (r *Request) matchRouteOrWarn(param string) (pattern, value string) {
	pattern, value, hasRouter := r.matchRoute(param)
	if !hasRouter {
		r.Source.warnOnce(&r.Source.warnedNoRouter,
			"weir: no router found, so all requests share one route; put the chain inside the router or directly around it")
	}
	return pattern, value
}

// matchRoute returns the pattern that will serve r and, unless param is "", the value
// of that path parameter. It queries the routers that have not run yet.
func (r *Request) matchRoute(param string) (pattern, value string, hasRouter bool) {
	req := r.HTTP
	routeContext := chi.RouteContext(req.Context())
	pattern = req.Pattern
	if param != "" {
		value = req.PathValue(param)
		if routeContext != nil && value == routeContext.URLParam(param) {
			value = decodeChiParam(req, value)
		}
	}
	hasRouter = pattern != "" || value != ""
	for next := r.Next; next != nil; {
		switch router := next.(type) {
		case interface {
			Route(r *http.Request, param string) (pattern, value string)
		}:
			pattern, value = router.Route(req, param)
			return pattern, value, true
		case *http.ServeMux:
			hasRouter = true
			if next, pattern = router.Handler(req); isConnectRedirect(req, pattern) {
				return "", "", true
			}
			value = cmp.Or(extractMuxParam(req, pattern, param), value)
		case chi.Routes:
			innerPattern, innerValue := findChiRoute(router, req, routeContext, getRoutePath(req, routeContext), param)
			if innerPattern != "" && routeContext != nil && len(routeContext.RoutePatterns) > 0 {
				innerPattern = strings.TrimSuffix(pattern, "/*") + innerPattern
			}
			return trimChiPattern(innerPattern), cmp.Or(innerValue, value), true
		case interface{ Unwrap() http.Handler }:
			next = router.Unwrap()
		default:
			next = nil
		}
	}
	// chi has not finished routing if it has matched nothing yet, or only a mount.
	if routeContext != nil && routeContext.Routes != nil && (len(routeContext.RoutePatterns) == 0 || strings.HasSuffix(pattern, "*")) {
		fullPattern, innerValue := findChiRoute(routeContext.Routes, req, routeContext, buildFullPath(req, routeContext), param)
		return trimChiPattern(fullPattern), cmp.Or(innerValue, value), true
	}
	return pattern, value, hasRouter
}

// isConnectRedirect detects the only case in which ServeMux.Handler returns the
// client's path instead of a pattern.
func isConnectRedirect(r *http.Request, pattern string) bool {
	return r.Method == http.MethodConnect && !strings.HasSuffix(r.URL.Path, "/") && pattern == path.Clean(r.URL.Path)+"/"
}

// extractMuxParam returns the value of param in a pattern that matches r.
// ServeMux.Handler does not set path values.
func extractMuxParam(r *http.Request, pattern, param string) string {
	if param == "" {
		return ""
	}
	_, pattern, _ = strings.Cut(pattern, "/")
	wildcardIndex := max(strings.Index(pattern, "{"+param+"}"), strings.Index(pattern, "{"+param+"...}"))
	if wildcardIndex < 0 {
		return ""
	}
	// ServeMux assigns the captured segments to the wildcards in order. An empty segment in
	// a pattern, as in "//{id}", also captures one, which shifts the later values.
	precedingCount := strings.Count(pattern[:wildcardIndex], "{")
	rest := strings.TrimPrefix(r.URL.EscapedPath(), "/")
	for patternSegment := range strings.SplitSeq(pattern, "/") {
		segment, after, _ := strings.Cut(rest, "/")
		switch {
		case patternSegment != "" && patternSegment[0] != '{':
		case precedingCount > 0:
			precedingCount--
		case strings.HasSuffix(patternSegment, "...}"):
			return unescapeLenient(rest)
		default:
			return unescapeLenient(segment)
		}
		rest = after
	}
	return ""
}

var chiContextPool = sync.Pool{New: func() any { return chi.NewRouteContext() }}

// findChiRoute looks up path in router without modifying routeContext, which may be nil.
func findChiRoute(router chi.Routes, r *http.Request, routeContext *chi.Context, path, param string) (pattern, value string) {
	method := r.Method
	if routeContext != nil {
		method = cmp.Or(routeContext.RouteMethod, method)
	}
	lookupContext := chiContextPool.Get().(*chi.Context)
	pattern = router.Find(lookupContext, method, path)
	if pattern == "" && method == http.MethodHead { // chi's GetHead may run after the chain
		lookupContext.Reset()
		pattern = router.Find(lookupContext, http.MethodGet, path)
	}
	if pattern != "" && param != "" {
		value = decodeChiParam(r, lookupContext.URLParam(param))
	}
	lookupContext.Reset()
	chiContextPool.Put(lookupContext)
	return pattern, value
}

// decodeChiParam decodes the escapes that chi keeps when it routes on RawPath.
func decodeChiParam(r *http.Request, value string) string {
	if strings.Contains(r.URL.RawPath, value) {
		return unescapeLenient(value)
	}
	return value
}

// trimChiPattern removes a trailing slash, as chi does after routing.
func trimChiPattern(pattern string) string {
	if len(pattern) > 1 {
		return strings.TrimSuffix(pattern, "/")
	}
	return pattern
}

// getRoutePath returns the path that the next chi router will match.
func getRoutePath(r *http.Request, routeContext *chi.Context) string {
	if routeContext != nil && routeContext.RoutePath != "" {
		return routeContext.RoutePath
	}
	return cmp.Or(r.URL.RawPath, r.URL.Path, "/")
}

// buildFullPath returns a path for which the root router finds the route of r: the
// mount patterns matched so far, with their parameters substituted, and then the
// unmatched rest. r.URL may differ, since middleware can rewrite the path at any level.
func buildFullPath(r *http.Request, routeContext *chi.Context) string {
	if len(routeContext.RoutePatterns) == 0 {
		return getRoutePath(r, routeContext)
	}
	fullPath, values, value := make([]byte, 0, 128), routeContext.URLParams.Values, ""
	for _, pattern := range routeContext.RoutePatterns {
		fullPath = bytes.TrimSuffix(fullPath, []byte("/"))
		braceDepth := 0
		for _, c := range []byte(pattern) {
			if braceDepth == 0 && (c == '{' || c == '*') && len(values) > 0 {
				value, values = values[0], values[1:]
				if c == '{' {
					fullPath = append(fullPath, value...)
				}
			}
			switch {
			case c == '{':
				braceDepth++
			case c == '}':
				braceDepth--
			case braceDepth == 0 && c != '*':
				fullPath = append(fullPath, c)
			}
		}
	}
	// value belongs to the last wildcard. On entering a mount, chi moves it to RoutePath.
	urlPath := getRoutePath(r, nil)
	if value == "" && string(fullPath) != urlPath {
		value = strings.TrimPrefix(routeContext.RoutePath, "/")
	}
	if fullPath = append(fullPath, value...); string(fullPath) == urlPath {
		return urlPath
	}
	return string(fullPath)
}
