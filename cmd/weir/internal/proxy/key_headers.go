package proxy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// A keyHeader is the X-Weir-Key-<guard> header that carries the value of a guard's key.
type keyHeader struct {
	name string
	key  keyfunc.Key
}

func (p *Proxy) setKeyHeaders(out http.Header, in *http.Request) {
	d, ok := decision.Of(in)
	if !ok {
		return
	}
	headers, ok := p.keyHeadersByChain.Load(d.Chain)
	if !ok {
		headers = listKeyHeaders(d.Chain)
		p.keyHeadersByChain.Store(d.Chain, headers)
	}
	for _, h := range headers.([]keyHeader) {
		if value, ok := decision.Key(in, h.key); ok {
			out[h.name] = []string{escapeHeaderValue(value)}
		}
	}
}

// listKeyHeaders returns a header for each guard whose key distinguishes clients.
func listKeyHeaders(chain *middleware.Chain) (headers []keyHeader) {
	for _, g := range chain.Guards() {
		if g.Key.IsZero() && len(g.Provides) > 0 {
			g.Key = g.Provides[0] // the signer, for a signature guard
		}
		if g.Key.IsZero() || g.Key.Traits().Shared {
			continue
		}
		baseName := http.CanonicalHeaderKey("X-Weir-Key-" + strings.Map(normalizeCGIChar, g.Name))
		name := baseName
		for n := 2; slices.ContainsFunc(headers, func(h keyHeader) bool { return h.name == name }); n++ {
			name = fmt.Sprintf("%s-%d", baseName, n)
		}
		headers = append(headers, keyHeader{name, g.Key})
	}
	return headers
}

// escapeHeaderValue percent-encodes % and every byte that is not visible ASCII.
func escapeHeaderValue(value string) string {
	escaped := make([]byte, 0, 64)
	for _, c := range []byte(value) {
		if c <= ' ' || c > '~' || c == '%' {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}
