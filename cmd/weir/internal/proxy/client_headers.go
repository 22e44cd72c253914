package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
)

// forwardingHeaders are the headers from which servers and frameworks take the client's
// identity or the requested path. A name that ends in a dash is a prefix.
var forwardingHeaders = []string{
	"x-weir-", "x-forwarded-", "x-forwarded", "forwarded", "forwarded-for", "x-real-ip", "client-ip", "x-client-ip",
	"true-client-ip", "cf-connecting-ip", "fastly-client-ip", "x-cluster-client-ip", "x-original-forwarded-for",
	"x-original-url", "x-original-uri", "x-rewrite-url", "proxy",
}

func (p *Proxy) stripForwardingHeaders(h http.Header) {
	clientIPHeader := p.requestParser.Load().Config().ClientIPHeader
	for name := range h {
		matchesName := func(pattern string) bool { return matchesCGIName(name, pattern) }
		if slices.ContainsFunc(forwardingHeaders, matchesName) || matchesName(clientIPHeader) {
			delete(h, name)
		}
	}
}

// matchesCGIName compares header names as a CGI gateway does, for which X_Real.IP equals X-Real-IP.
func matchesCGIName(name, pattern string) bool {
	if len(name) < len(pattern) || len(name) > len(pattern) && !strings.HasSuffix(pattern, "-") {
		return false
	}
	for i := range len(pattern) {
		if normalizeCGIChar(rune(name[i])) != normalizeCGIChar(rune(pattern[i])) {
			return false
		}
	}
	return true
}

func normalizeCGIChar(c rune) rune {
	switch {
	case 'A' <= c && c <= 'Z':
		return c + 'a' - 'A'
	case 'a' <= c && c <= 'z', '0' <= c && c <= '9':
		return c
	}
	return '-'
}

// setClientHeaders forwards only the client address that the guards used. It takes the
// scheme and the host from the incoming headers only if the peer is a trusted proxy.
func (p *Proxy) setClientHeaders(out http.Header, in *http.Request) {
	client, ok := decision.Addr(in)
	if !ok { // no chain guards this route
		client, _ = (&keyfunc.Request{HTTP: in, Source: p.requestParser.Load()}).Addr()
	}
	scheme, host := "http", in.Host
	if client.IsValid() {
		addr := client.String()
		out["X-Forwarded-For"], out["X-Real-Ip"] = []string{addr}, []string{addr}
		if peer, _ := netip.ParseAddrPort(in.RemoteAddr); peer.Addr().WithZone("").Unmap() != client {
			scheme = cmp.Or(getLastElement(in.Header["X-Forwarded-Proto"]), scheme)
			host = cmp.Or(getLastElement(in.Header["X-Forwarded-Host"]), host)
		}
	}
	out["X-Forwarded-Proto"], out["X-Forwarded-Host"] = []string{scheme}, []string{host}
}

// getLastElement returns the last element of a comma-separated header.
func getLastElement(lines []string) string {
	list := strings.Join(lines, ",")
	return strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:])
}
