package policy_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

const sitePolicy = `
chains:
  site: &any [{window: {name: w, key: ip, limit: 1000000, per: 1m}}]
  login: {extends: site, guards: [{deny: {name: closed, ranges: [0.0.0.0/0]}}]}
  api: *any
  user: *any
  me: *any
  erase: [{deny: {name: no-erasing, ranges: [0.0.0.0/0]}}]
  php: *any
  admin: *any
routes:
  - {match: /, chain: site}
  - {match: [POST /login, GET /export, /Reset], chain: login}
  - {match: /api/, chain: api}
  - {match: "GET /users/{id}", chain: user}
  - {match: GET /users/me, chain: me}
  - {match: "DELETE /users/{id}", chain: erase}
  - {match: [/send.php, /shop/index.php], chain: php}
  - {match: admin.example.com/, chain: admin}
  - {match: [/static/, /healthz, /export.css, POST /hook], chain: none}
`

func getMatchedChains(t *testing.T, p *policy.Policy, r *http.Request) string {
	t.Helper()
	routes, err := p.Match(r)
	requireNoError(t, err)
	var names []string
	for _, route := range routes {
		names = append(names, route.Chain.Name())
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func TestPathVariantsMatchExpectedChains(t *testing.T) {
	p := parsePolicy(t, sitePolicy)
	for expected, targets := range map[string][]string{
		"login": {
			"POST /login", "POST //login", "POST /login/", "POST /login//", "POST /a/../login", "POST /./login", "POST /../login",
			"POST /%6cogin", "POST /%256cogin", "POST /login.json", "POST /login.json/", "POST /LOGIN", "POST /login;x", "POST /login;x/y",
			"POST /;x/login", "POST /index.php/login", "POST /INDEX.PHP/Login/", "POST /public/index.php/login", "POST /login/index.php",
			`POST /\login`, "POST /a%5c..%5clogin", "POST /%2flogin", "POST /login%2F", "POST /a/%2e%2e/login", "POST /a/..;/login",
			"POST /a//../login", "POST /a/b//../../login", "POST //host/login", "POST /login#x", "POST /login%3Fx", "POST /login%00.png", "POST /login%20",
			"POST /login.", "POST /log%C4%B1n", "post /login", "POST http://other.example/login?x", "POST /static/../login", "POST /healthz/../login",
			"GET /Export.CSV", "GET /export.tar.gz", "GET /export/.x", "GET /export", "HEAD /export", "GET /export.csv", "GET /reset", "GET /re%C5%BFet", "GET /login?_method=post", "GET /login?%5Fm%65thod=POST",
		},
		"site":       {"GET /", "GET /login", "POST /logins", "POST /login/x", "GET /Some/File.tar.gz", "OPTIONS *", "GET /static/../x", "GET /hook", "POST /hook?_method=PUT"},
		"":           {"GET /healthz", "GET /static/a.b.js", "GET /static/App/", "GET /export.css", "POST /hook"},
		"api":        {"GET /api/x", "PUT /api/v1.2/X/"},
		"api site":   {"GET /api", "GET /API/x", "GET /api/../x"},
		"user":       {"GET /users/7", "GET /users/Ann.Lee"},
		"me":         {"GET /users/me"},
		"me user":    {"GET /users/ME", "GET /users/ME.x", "GET /users/me.json", "GET /users/%6de"},
		"php":        {"GET /send.php"},
		"php site":   {"GET /send.php/x", "GET /send", "GET /shop/", "GET /shop"},
		"admin":      {"GET http://admin.example.com/x", "GET http://admin.example.com:8443/x"},
		"admin site": {"GET http://ADMIN.example.com./x"},
	} {
		for _, target := range targets {
			if got := getMatchedChains(t, p, weirtest.NewRequest(clientIP, target, "")); got != expected {
				t.Errorf("%s runs the chains %q, expected %q", target, got, expected)
			}
		}
	}
}

func TestOnlyIndexScriptMatchesItsDirectory(t *testing.T) {
	p := parsePolicy(t, `
chains: {home: &any [{ban: {name: b, key: ip}}], account: *any, login: *any}
routes: [{match: "/{$}", chain: home}, {match: "/account/{$}", chain: account}, {match: /shop/login, chain: login}]`)
	for expected, targets := range map[string][]string{
		"":        {"/about.php", "/account/help.php", "/account/HELP.PHP", "/shop/login/help.php", "/account/myindex.php"},
		"home":    {"/index.php", "/INDEX.php", "/app.php/"},
		"account": {"/account/index.php", "/account/index.php;x"},
		// The script may route on what follows its name, or ignore it.
		"account home": {"/index.php/account"},
		"login":        {"/shop/login/index.php", "/shop/index.php/login", "/shop/app.php/login", "/public/app.php/shop/login", "/shop/login.php"},
	} {
		for _, target := range targets {
			if got := getMatchedChains(t, p, weirtest.NewRequest(clientIP, target, "")); got != expected {
				t.Errorf("%s runs the chains %q, expected %q", target, got, expected)
			}
		}
	}
}

func TestChainInShadowModeDoesNotReplaceParent(t *testing.T) {
	p := parsePolicy(t, sitePolicy)
	p.Chain("login").SetShadow(true)
	if got := getMatchedChains(t, p, weirtest.NewRequest(clientIP, "POST /x/../login", "")); got != "login site" {
		t.Errorf("got the chains %q", got)
	}
}

func TestMethodOverrides(t *testing.T) {
	const form, json = "application/x-www-form-urlencoded", "application/json"
	echo := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })
	h := newPolicyHandler(t, parsePolicy(t, sitePolicy), echo)
	overridesDisabled := newPolicyHandler(t, parsePolicy(t, sitePolicy+"method_override: false"), echo)
	for _, c := range []struct {
		body, header, value string
		status              int
	}{
		{"", "X-HTTP-Method-Override", "delete", 403},
		{"", "X-Method-Override", "PUT, DELETE", 403},
		{"", "X_HTTP_Method", "DELETE", 403},
		{"", "X-HTTP-Method", "PUT", 200},
		{"a=1&_method=DELETE", "Content-Type", form, 403},
		{"_METHOD=DELETE", "Content-Type", form, 403},
		{".method=DELETE", "Content-Type", form, 403},
		{"_method=DELETE", "Accept", "*/*", 403},
		{"_method=DELETE&a=" + strings.Repeat("x", 2<<20), "Content-Type", form, 403},
		{"--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\nDELETE\r\n--b--\r\n", "Content-Type", "multipart/form-data; boundary=b", 403},
		{`{"_method":"DELETE"}`, "Content-Type", json, 403},
		{`[&_method=DELETE`, "Content-Type", form + ";a=/json", 403},
		{"a=1&method=DELETE", "Content-Type", form, 200},
		{`{"a":1}`, "Content-Type", json, 200},
		{`[1]`, "Content-Type", json, 200},
		{"_method=DELETE", "Content-Type", "image/png", 200},
	} {
		got := weirtest.Send(h, weirtest.NewRequest(clientIP, "POST /users/7", c.body, c.header, c.value))
		if got.Code != c.status || got.Code == 200 && got.Body.String() != c.body {
			t.Errorf("%.40q with %s: %s got %d %.80s", c.body, c.header, c.value, got.Code, got.Body)
		}
		weirtest.Send(overridesDisabled, weirtest.NewRequest(clientIP, "POST /users/7", c.body, c.header, c.value)).AssertAdmitted(t)
	}
}

// newRandomPath joins fragments that routers interpret differently.
func newRandomPath(random *rand.Rand) string {
	fragments := []string{"/", "/", "/export", "/export", "/%65xport", "/a", "/..", "/.", "%2f", "/%2e%2e", ".json", ".", ";x"}
	path := "/"
	for range 1 + random.IntN(5) {
		path += fragments[random.IntN(len(fragments))]
	}
	return strings.Replace(path, "//", "/", random.IntN(2))
}

func TestNoPathVariantBypassesChain(t *testing.T) {
	protected := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	mux := http.NewServeMux()
	mux.Handle("GET /export", protected)
	routers := []http.Handler{mux}
	for _, stack := range []chi.Middlewares{
		{}, {chimw.StripSlashes}, {chimw.CleanPath}, {chimw.URLFormat, chimw.GetHead},
		{chimw.CleanPath, chimw.StripSlashes, chimw.URLFormat}, {chimw.URLFormat, chimw.StripSlashes, chimw.CleanPath},
	} {
		r := chi.NewRouter()
		r.Use(stack...)
		r.Get("/export", protected)
		routers = append(routers, r)
	}
	p, random := parsePolicy(t, sitePolicy), rand.New(rand.NewPCG(1, 2))
	reachingTargets := map[string]bool{}
	for _, router := range routers {
		guarded := newPolicyHandler(t, p, router)
		for range 5000 {
			target := []string{"GET ", "HEAD "}[random.IntN(2)] + newRandomPath(random)
			if sendRequest(router, target).Code == http.StatusTeapot {
				reachingTargets[target] = true
				sendRequest(guarded, target).AssertStatus(t, http.StatusForbidden, "denied")
			}
		}
	}
	if len(reachingTargets) < 100 {
		t.Errorf("only %d paths reached the handler, expected at least 100", len(reachingTargets))
	}
}

func TestPatternsMatchAsInServeMux(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pickRandom := func(from ...string) string { return from[random.IntN(len(from))] }
	comparedCount := 0
	for range 60 {
		mux, text := http.NewServeMux(), "chains:\n"
		routes := "routes:\n"
		for i := range 12 {
			pattern := pickRandom("", "", "GET ", "POST ", "HEAD ") + pickRandom("", "", "", "h.example") +
				pickRandom("", "/a", "/b", "/{x}") + pickRandom("", "/a", "/{y}") + pickRandom("/a", "/b", "/", "/{$}", "/{z}", "/{z...}")
			func() {
				defer func() { _ = recover() }() // a conflict
				mux.Handle(pattern, weirtest.OK)
				text += fmt.Sprintf("  c%d: [{ban: {name: b, key: ip}}]\n", i)
				routes += fmt.Sprintf("  - {match: %q, chain: c%d}\n", pattern, i)
			}()
		}
		p := parsePolicy(t, text+routes)
		for range 60 {
			r := weirtest.NewRequest(clientIP, pickRandom("GET", "POST", "HEAD", "PUT")+" http://"+pickRandom("h.example", "x.example")+
				pickRandom("", "/a", "/b", "/c")+pickRandom("", "/a", "/c")+pickRandom("/a", "/b", "/c", "/"), "")
			matched, err := p.Match(r)
			requireNoError(t, err)
			if h, expected := mux.Handler(r); expected != "" && fmt.Sprintf("%T", h) == "http.HandlerFunc" {
				if comparedCount++; !slices.ContainsFunc(matched, func(m policy.Route) bool { return m.Pattern == expected }) {
					t.Fatalf("%s %s matched %v, expected %q, of\n%s", r.Method, r.URL, matched, expected, routes)
				}
			}
		}
	}
	if comparedCount < 1000 {
		t.Errorf("only %d requests matched", comparedCount)
	}
}

func TestRouteAndPathKeysUsePolicyPatterns(t *testing.T) {
	p := parsePolicy(t, `
chains:
  api: [{window: {name: w, key: [route, {path: id}], limit: 100, per: 1m}}]
routes:
  - {match: ["GET /users/{id}", "/files/{id...}", "/index.php/orders/{id}/"], chain: api}`)
	echoKeys := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route, _ := decision.Key(r, keyfunc.Route)
		id, _ := decision.Key(r, keyfunc.Path("id"))
		fmt.Fprint(w, route, " ", id)
	})
	innerRouter, outerRouter := chi.NewRouter(), chi.NewRouter()
	innerRouter.Handle("/*", echoKeys)
	outerRouter.Use(func(next http.Handler) http.Handler { return newPolicyHandler(t, p, next) })
	outerRouter.Handle("/*", echoKeys)
	for _, h := range []http.Handler{newPolicyHandler(t, p, echoKeys), newPolicyHandler(t, p, innerRouter), outerRouter} {
		for target, expected := range map[string]string{
			"/users/7": "GET /users/{id} 7", "HEAD /USERS/%37/": "GET /users/{id} 7", "/users/Ann.Lee": "GET /users/{id} Ann.Lee",
			"/users/a%2fb": "GET /users/{id} a/b", "/users/1/../2": "GET /users/{id} 2", "POST /users/7?_method=GET": "GET /users/{id} 7",
			"/files/a/b.txt": "/files/{id...} a/b.txt", "/orders/9": "/index.php/orders/{id}/ 9",
		} {
			if got := sendRequest(h, target).Body.String(); got != expected {
				t.Errorf("%s: got %q, expected %q", target, got, expected)
			}
		}
	}
}

func TestNonCanonicalPathIsCountedOnce(t *testing.T) {
	h := newPolicyHandler(t, parsePolicy(t, `
chains:
  site: [{window: {name: w, key: ip, limit: 3, per: 1m}}]
  login: {extends: site, guards: [{window: {name: more, key: ip, limit: 9, per: 1m}}]}
routes: [{match: [/, /a/], chain: site}, {match: /login, chain: login}]`), weirtest.OK)
	for _, target := range []string{"/LOGIN", "/A/x", "/login/"} {
		sendRequest(h, target).AssertAdmitted(t)
	}
	sendRequest(h, "/").AssertStatus(t, 429, "rate_limited")
}

func TestPathWithTooManyVariantsIsRefused(t *testing.T) {
	h := newPolicyHandler(t, parsePolicy(t, sitePolicy), weirtest.OK)
	sendRequest(h, "/a"+strings.Repeat(".a", 5000)).AssertStatus(t, 400, "ambiguous_path")
	sendRequest(h, "/"+strings.Repeat("x.php/%252e%252e;//", 20)).AssertStatus(t, 400, "ambiguous_path")
	for _, target := range []string{
		"/proxy/https:%2F%2Fwww.example.com%2Fshop%2Findex.php%3Fid=1.5", "/web/2024/https://www.example.com/a.b.c/d.min.js.map",
		"/wiki/St._John%27s,_Newfoundland;jsessionid=AB.12", "/t/" + strings.Repeat("x", 4000) + "." + strings.Repeat("y", 4000) + ".z",
	} {
		sendRequest(h, target).AssertAdmitted(t)
	}
}

func TestSelfHostedCaptchasAreServed(t *testing.T) {
	const text = `
chains:
  a: [{challenge: {name: c, verifier: altcha}}]
  b: [{challenge: {name: c, verifier: altcha}}]
  c: [{challenge: {name: c, verifier: {image: {path: %s}}}}]
routes: [{match: /, chain: a}]`
	engine := weirtest.NewEngine(t, middleware.Config{})
	p := parsePolicyOn(t, engine, fmt.Sprintf(text, "/old"))
	handlers := []http.Handler{newPolicyHandler(t, p, weirtest.OK), p.Captchas(mountChain(t, p, "c", weirtest.OK))}
	requireNoError(t, p.Update(fmt.Appendf(nil, text, "/new")))
	for _, h := range handlers {
		sendRequest(h, "/old").AssertStatus(t, 403, "captcha_required")
		for path, expected := range map[string]string{"/new": "data:image/png", "/captcha/altcha": "signature"} {
			if body := sendRequest(h, path).AssertAdmitted(t).Body.String(); !strings.Contains(body, expected) {
				t.Errorf("%s sent %.80s", path, body)
			}
		}
	}
	requireNoError(t, p.Update([]byte("chains: {c: [{ban: {name: b, key: ip}}]}\nroutes: [{match: /, chain: c}]")))
	assertListedChains(t, engine, "c")
}

func assertListedChains(t *testing.T, engine *middleware.Engine, expected ...string) {
	t.Helper()
	var names []string
	for _, c := range engine.Chains() {
		names = append(names, c.Name())
	}
	if !slices.Equal(names, expected) {
		t.Errorf("the engine lists %v, expected %v", names, expected)
	}
}
