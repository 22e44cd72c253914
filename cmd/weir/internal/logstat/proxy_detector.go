package logstat

import "net/netip"

// A ProxyDetector detects a log that records a proxy's address instead of the clients'.
// It uses the Boyer-Moore majority vote algorithm. The zero value is ready to use.
type ProxyDetector struct {
	candidate            string
	margin, requestCount int64
}

// RecordClient counts one request from client.
func (d *ProxyDetector) RecordClient(client string) {
	d.requestCount++
	switch {
	case client == d.candidate:
		d.margin++
	case d.margin == 0:
		d.candidate, d.margin = client, 1
	default:
		d.margin--
	}
}

// AppendWarning appends a warning that ends with remedy if one private or loopback
// address leads the vote by more than half of the requests.
func (d *ProxyDetector) AppendWarning(warnings []string, remedy string) []string {
	addr, err := netip.ParseAddr(d.candidate)
	if err != nil || d.margin <= d.requestCount/2 || !addr.IsPrivate() && !addr.IsLoopback() {
		return warnings
	}
	return append(warnings, "Most requests count as "+d.candidate+", a private address. "+
		"If it is your proxy, log X-Forwarded-For and "+remedy+".")
}
