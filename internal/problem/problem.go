// Package problem writes application/problem+json responses (RFC 9457).
package problem

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
)

// A Document is the body of an error response. Its title is the status text.
type Document struct {
	Status       int
	Code, Detail string
	// Rule and RetryAfterSeconds are omitted if they are zero.
	Rule              string
	RetryAfterSeconds int64
	// Extra holds additional members.
	Extra map[string]string
}

var bufferPool = sync.Pool{New: func() any { return new([256]byte) }}

// Write sends the Content-Type header, the status and the document. It does not
// use reflection, because most responses during a flood are refusals.
func Write(w http.ResponseWriter, d Document) {
	buffer, _ := bufferPool.Get().(*[256]byte)
	defer bufferPool.Put(buffer)
	b := append(append(buffer[:0], `{"title":"`...), http.StatusText(d.Status)...)
	b = strconv.AppendInt(append(b, `","status":`...), int64(d.Status), 10)
	b = appendString(append(b, `,"code":`...), d.Code)
	if d.Rule != "" {
		b = appendString(append(b, `,"rule":`...), d.Rule)
	}
	b = appendString(append(b, `,"detail":`...), d.Detail)
	if d.RetryAfterSeconds > 0 {
		b = strconv.AppendInt(append(b, `,"retry_after":`...), d.RetryAfterSeconds, 10)
	}
	if len(d.Extra) > 0 {
		for _, name := range slices.Sorted(maps.Keys(d.Extra)) {
			b = appendString(append(appendString(append(b, ','), name), ':'), d.Extra[name])
		}
	}
	w.Header()["Content-Type"] = []string{"application/problem+json"}
	w.WriteHeader(d.Status)
	w.Write(append(b, "}\n"...))
}

// appendString appends s as a JSON string.
func appendString(b []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			quoted, _ := json.Marshal(s) // encoding a string cannot fail
			return append(b, quoted...)
		}
	}
	return append(append(append(b, '"'), s...), '"')
}
