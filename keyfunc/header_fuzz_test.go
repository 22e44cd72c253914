package keyfunc_test

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/keyfunc"
)

// maxCookies is the number of cookies above which net/http parses none.
const maxCookies = 3000

// Unless the request is refused, net/http returns one header or cookie with the
// key's value, apart from the documented normalization.
func FuzzHeaderAndCookie(f *testing.F) {
	for _, headerLines := range []string{
		"X-Id: a", "x-id: a\r\nX-ID: b", "X_Id: a", "X-Id: a,\r\n b", "Authorization: bEARER \t a b", "Authorization: Basic YTpi",
		"Authorization: token", "Cookie: a=1; s_id=abc", `Cookie: s_id="%61 b"`, "Cookie: s_id =a", "Cookie: s_id= %61%zz%",
		"Cookie: s_id=a\r\nCookie: s_id=b", `Cookie: s_id=a\b; s_id=c`, `Cookie: x="; s_id=a"`, "Cookie: s_id", "Cookie: \u00a0s_id=a",
		"Cookie: S_ID=a; s_id.sig=b; s_id=c", "Cookie: %73_id=a",
	} {
		f.Add(headerLines)
	}
	idKey, authKey := keyfunc.Header("X-Id").Optional(), keyfunc.Header("Authorization").Optional()
	cookieKey := keyfunc.Cookie("s_id").Optional()
	percentEscape, schemeAndRest := regexp.MustCompile(`%[0-9a-fA-F]{2}`), regexp.MustCompile(`(?s)^([^ \t]*)[ \t]*(.*)$`)
	f.Fuzz(func(t *testing.T, headerLines string) {
		r := parseRequest(t, "GET /", headerLines)
		if value, err := r.Key(idKey); err == nil && !isOnlyValue(r.HTTP.Header.Values("X-Id"), value) {
			t.Errorf("the key is %q, but the header is %q", value, r.HTTP.Header.Values("X-Id"))
		}
		if value, err := r.Key(authKey); err == nil {
			lines := r.HTTP.Header.Values("Authorization")
			got, sent := schemeAndRest.FindStringSubmatch(value), schemeAndRest.FindStringSubmatch(r.HTTP.Header.Get("Authorization"))
			if len(lines) > 1 || !strings.EqualFold(got[1], sent[1]) || got[2] != sent[2] {
				t.Errorf("the key is %q, but Authorization is %q", value, lines)
			}
		}
		value, err := r.Key(cookieKey)
		if err != nil || strings.Count(headerLines, ";")+strings.Count(headerLines, "\n") >= maxCookies {
			return
		}
		var decoded []string
		for _, cookie := range r.HTTP.CookiesNamed("s_id") {
			decoded = append(decoded, percentEscape.ReplaceAllStringFunc(strings.TrimSpace(cookie.Value), func(escape string) string {
				text, _ := url.PathUnescape(escape)
				return text
			}))
		}
		if !isOnlyValue(decoded, value) {
			t.Errorf("the key is %q, but the decoded cookies are %q", value, decoded)
		}
	})
}
