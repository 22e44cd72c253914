package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

func TestMethodOverrideMatchesRoutesOfThatMethod(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pickRandom := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	engine, comparedCount := weirtest.NewEngine(t, middleware.Config{}), 0
	for range 300 {
		var chains, routes strings.Builder
		for i := range 2 + random.IntN(2) {
			pattern := pickRandom("", "GET ", "POST ") + pickRandom("", "", "", "a.example") + pickRandom("", "/a", "/{x}") + pickRandom("/", "/b", "/b.css", "/{y}", "/{y}/")
			fmt.Fprintf(&chains, "  c%d: [ban: {name: b, key: ip}]\n", i)
			fmt.Fprintf(&routes, "  - {match: %q, chain: c%d}\n", pattern, i)
		}
		p, err := policy.Parse(engine, []byte("chains:\n"+chains.String()+"routes:\n"+routes.String()), policy.Config{})
		if err != nil {
			continue // the patterns conflict
		}
		for range 30 {
			target := "http://a.example" + pickRandom("", "/a", "/A", "/c") + pickRandom("/b", "/b.css", "/c", "/b/", "/c/d")
			expected, _ := p.Match(httptest.NewRequest(http.MethodPost, target, nil))
			r := httptest.NewRequest(http.MethodGet, target, nil)
			r.Header.Set("X-HTTP-Method-Override", http.MethodPost)
			got, _ := p.Match(r)
			for _, route := range expected {
				if comparedCount++; !slices.Contains(got, route) {
					t.Fatalf("%s does not match %q among\n%s", target, route.Pattern, &routes)
				}
			}
		}
	}
	if comparedCount < 1000 {
		t.Errorf("only %d matches were comparedCount", comparedCount)
	}
}
