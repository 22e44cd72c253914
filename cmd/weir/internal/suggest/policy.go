package suggest

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/internal/duration"
)

// formatPolicy returns a policy file with one chain in shadow mode for each route.
func (r *Result) formatPolicy() string {
	var header, chains, routes strings.Builder
	usedNames, per := map[string]bool{"none": true}, duration.Format(r.config.Per)
	for _, route := range r.Routes {
		name := newChainName(route.Route, usedNames)
		fmt.Fprintf(&chains, "  %q:\n    # p99 %d, peak %d; would refuse %s of %s\n", name, route.P99, route.Peak,
			report.FormatNumber(route.ClientsOverLimit), report.FormatCount(route.Clients, "client"))
		fmt.Fprintf(&chains, "    - window: {name: rate, key: ip, limit: %d, per: %s, shadow: true}\n", route.Limit, per)
		fmt.Fprintf(&routes, "  - {match: %q, chain: %q}\n", route.Route, name)
	}
	header.WriteString("# Suggested by weir from " + report.FormatCount(r.Requests, "request") + ". " +
		"In shadow mode a limit only reports;\n# remove `shadow: true` to enforce it.\n")
	if len(r.config.TrustedProxies) > 0 {
		header.WriteString("trusted_proxies:\n")
	}
	for _, proxy := range r.config.TrustedProxies {
		fmt.Fprintf(&header, "  - %q\n", proxy)
	}
	return header.String() + "chains:\n" + chains.String() + "routes:\n" + routes.String()
}

var wordPattern = regexp.MustCompile(`[a-z0-9]+`)

func newChainName(pattern string, usedNames map[string]bool) string {
	base := strings.Join(wordPattern.FindAllString(strings.ToLower(strings.Replace(pattern, " /{$}", " home", 1)), -1), "-")
	base = cmp.Or(base[:min(len(base), 60)], "other")
	name := base
	for n := 2; usedNames[name]; n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	usedNames[name] = true
	return name
}
