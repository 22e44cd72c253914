package policy_test

import (
	"net/http"
	"testing"

	"github.com/weir/weir/internal/weirtest"
)

func TestOuterMiddlewareSeesRequestPattern(t *testing.T) {
	const pattern = "POST /users/{id}"
	p := parsePolicy(t, `
cookie_override: true
chains:
  api: [window: {name: w, key: {query: user, optional: true}, limit: 100, per: 1m}]
  delete: [window: {name: w, key: ip, limit: 100, per: 1m}]
  captcha: [challenge: {name: c, verifier: altcha}]
routes: [{match: /, chain: api}, {match: "DELETE /users/{id}", chain: delete}, {match: POST /users/exempt, chain: none}]`)
	mux := http.NewServeMux()
	mux.Handle(pattern, weirtest.ScriptedHandler)
	handlers := map[string]http.Handler{"Handler": newPolicyHandler(t, p, mux), "Mount": p.Captchas(mountChain(t, p, "api", mux))}
	for name, c := range map[string]struct{ target, body, cookie string }{
		"one chain":               {"POST /users/7", "", ""},
		"exempt route":            {"POST /users/exempt", "", ""},
		"two chains":              {"POST /users/7?_method=DELETE", "", ""},
		"removed cookie":          {"POST /users/7", "", "user=other"},
		"buffered body":           {"POST /users/7", "a=1", ""},
		"override in body":        {"POST /users/7", "_method=DELETE", ""},
		"body and removed cookie": {"POST /users/7", "_method=DELETE", "user=other"},
	} {
		for handlerName, h := range handlers {
			for _, command := range []string{"200", "panic"} {
				r := weirtest.NewRequest(clientIP, c.target, c.body, "Cookie", c.cookie, "Do", command)
				func() {
					defer func() { _ = recover() }()
					weirtest.Send(h, r).AssertAdmitted(t)
				}()
				if r.Pattern != pattern {
					t.Errorf("%s, %s, %s: Pattern is %q, expected %q", handlerName, name, command, r.Pattern, pattern)
				}
			}
		}
	}
}

func TestCookieOverrideRemovesCookiesNamedLikeFields(t *testing.T) {
	const text = "cookie_override: true\nchains: {api: [lock: {name: l, key: {field: user_id, optional: true}}]}\nroutes: [{match: /, chain: api}]"
	var received string
	h := newPolicyHandler(t, parsePolicy(t, text), http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received = r.Header.Get("Cookie") }))
	for header, expected := range map[string]string{
		"a=1; b=2": "a=1; b=2", "user_id=7": "", "user.id=7; a=1": "a=1", "a=1; user%5Fid[]=7": "a=1", "user_ids=7": "user_ids=7",
	} {
		if sendRequest(h, "/", "Cookie", header).AssertAdmitted(t); received != expected {
			t.Errorf("for the cookies %q the handler received %q, expected %q", header, received, expected)
		}
	}
}
