// Package accesslog reads web server access logs as one stream of requests in time
// order. It parses the common and combined formats and the JSON formats of nginx and
// Caddy, and detects the format of each line separately.
package accesslog

import (
	"net/http"
	"net/url"
	"strings"
)

// An Entry is one logged request. Its strings come from the client and may contain any bytes.
type Entry struct {
	UnixMicros int64
	// PeerAddr is the IP address that the server logged.
	PeerAddr       string
	Method, Target string
	// UserAgent and ForwardedFor are "" if the request or the log format lacks the header.
	UserAgent, ForwardedFor string
	Status                  int16

	formatHasUserAgent bool
	sequence           int64 // orders entries with equal times
}

func (e *Entry) textBytes() int { return len(e.Target) + len(e.UserAgent) + len(e.ForwardedFor) }

// NewRequest returns an empty request for [Entry.FillRequest].
func NewRequest() *http.Request {
	return &http.Request{URL: new(url.URL), Header: http.Header{}, Body: http.NoBody, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1}
}

// FillRequest overwrites r with the logged request. It reuses r.URL and r.Header.
func (e *Entry) FillRequest(r *http.Request) {
	r.Method, r.RequestURI, r.RemoteAddr = e.Method, e.Target, e.PeerAddr
	path, query, _ := strings.Cut(e.Target, "?")
	*r.URL = url.URL{Path: path, RawQuery: query}
	if !strings.HasPrefix(path, "/") || strings.Contains(path, "%") {
		// A target that net/url cannot parse stays undecoded, because the server accepted it.
		if u, err := url.ParseRequestURI(e.Target); err == nil {
			*r.URL = *u
		}
	}
	setHeader(r.Header, "User-Agent", e.UserAgent)
	setHeader(r.Header, "X-Forwarded-For", e.ForwardedFor)
}

func setHeader(h http.Header, name, value string) {
	if value == "" {
		delete(h, name)
	} else {
		h[name] = append(h[name][:0], value)
	}
}
