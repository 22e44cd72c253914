package keyfunc_test

import (
	"strings"
	"testing"

	"github.com/weir/weir/keyfunc"
)

func TestHeader(t *testing.T) {
	token, auth := keyfunc.Header("x-api-token"), keyfunc.Header("Authorization")
	for _, c := range []struct {
		key      keyfunc.Key
		headers  []string
		expected string
	}{
		{token, []string{"X-Api-Token: abc", "X-Api-Tokes: x"}, "abc"},
		{token, nil, missingKey},
		{token, []string{"X-Api-Token: "}, missingKey},
		{token.Optional(), nil, ""},
		{token.Optional(), []string{"X-Api-Token: ", "X-Api-Token: b"}, invalidKey},
		{token.Optional(), []string{"X_Api_Token: b"}, invalidKey},
		{token, []string{"X-Api-Token: a", "x.api_TOKEN: b"}, invalidKey},
		{token, []string{"X-Api-Token: " + strings.Repeat("a", keyfunc.MaxValueBytes+1)}, invalidKey},
		{auth, nil, missingCredential},
		{auth, []string{"Authorization: bEARER \t aB"}, "Bearer aB"},
		{auth, []string{"Authorization: a", "Authorization: a"}, invalidKey},
		{keyfunc.Header("host"), nil, "example.com"},
	} {
		assertKey(t, newRequest("http://Example.COM/", "", c.headers...), c.key, c.expected)
	}
}

func TestCookie(t *testing.T) {
	for line, expected := range map[string]string{
		"a=1; s_id=abc; b=2": "abc", `s_id="abc"`: "abc", "s_id=%61bc": "abc", "s_id=%61%zz%": "a%zz%",
		"s_id=abc; s_id.sig=x; S_ID=y; s_id2=z": "abc", `junk={"a": "\"}; s_id=abc`: "abc",
		"a=1": missingKey, "s_id=": missingKey,
		"s_id=a; s_id=b": invalidKey, "s_id=; s_id=b": invalidKey, "s_id; s_id=b": invalidKey, `s_id=a\b`: invalidKey,
		"s.id=b; s_id=a": invalidKey, "s id=b": invalidKey, "s_id[]=b": invalidKey, "%73_id=b; s_id=a": invalidKey,
	} {
		assertKey(t, newRequest("/", "", "Cookie: "+line), keyfunc.Cookie("s_id"), expected)
	}
	assertKey(t, newRequest("/", "", "Cookie: s=a", "Cookie: s=b"), keyfunc.Cookie("s"), invalidKey)
}
