package antireplay

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/weir/weir/internal/validate"
)

// A Message is a request as the client sent it, before any proxy or router changed it.
type Message struct {
	Method string
	// Scheme is "http" or "https".
	Scheme string
	// Host is in lower case, and has a port unless that is the scheme's default.
	Host string
	// Target is the path and query, byte for byte as they were sent.
	Target string
	Header http.Header
}

// A publicOrigin holds the parts of the signed URL that a proxy may change or strip.
type publicOrigin struct{ scheme, host, prefix string }

func parsePublicOrigin(origin, prefix string) (publicOrigin, error) {
	o := publicOrigin{prefix: strings.TrimSuffix(prefix, "/")}
	if prefix != "" && (prefix[0] != '/' || !isPrintableASCII(prefix) || strings.ContainsAny(prefix, " ?#")) {
		return o, validate.Errorf("Prefix", `must be a percent-encoded path, such as "/partner", got %q`, prefix)
	}
	if origin == "" {
		return o, nil
	}
	u, err := url.Parse(strings.ToLower(strings.TrimSuffix(origin, "/")))
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || !isPrintableASCII(origin) ||
		*u != (url.URL{Scheme: u.Scheme, Host: u.Host}) {
		return o, validate.Errorf("Origin", `must be a scheme and a host, such as "https://api.example.com", got %q`, origin)
	}
	o.scheme, o.host = u.Scheme, normalizeHost(u.Scheme, u.Host)
	return o, nil
}

func (o *publicOrigin) buildMessage(req *http.Request) Message {
	m := Message{Method: req.Method, Scheme: o.scheme, Host: o.host, Target: o.prefix + getRawTarget(req), Header: req.Header}
	if o.host == "" {
		m.Scheme = "http"
		if req.TLS != nil || strings.HasSuffix(req.Host, ":443") {
			m.Scheme = "https"
		}
		m.Host = normalizeHost(m.Scheme, req.Host)
	}
	return m
}

// getRawTarget returns the path and query of the request line. It avoids req.URL,
// which routers rewrite and which does not preserve every escape.
func getRawTarget(req *http.Request) string {
	if req.RequestURI == "" {
		return req.URL.RequestURI()
	}
	_, afterScheme, isAbsolute := strings.Cut(req.RequestURI, "://")
	if req.RequestURI[0] == '/' || !isAbsolute {
		return req.RequestURI
	}
	if i := strings.IndexAny(afterScheme, "/?"); i >= 0 {
		return "/" + strings.TrimPrefix(afterScheme[i:], "/")
	}
	return "/"
}

func normalizeHost(scheme, host string) string {
	defaultPort := ":80"
	if scheme == "https" {
		defaultPort = ":443"
	}
	return strings.ToLower(strings.TrimSuffix(host, defaultPort))
}

func getSingleHeader(h http.Header, canonicalName string) (string, error) {
	if values := h[canonicalName]; len(values) != 1 {
		return "", fmt.Errorf("the request must have one %s header, got %d", canonicalName, len(values))
	}
	return h[canonicalName][0], nil
}
