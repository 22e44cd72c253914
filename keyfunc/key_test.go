package keyfunc_test

import (
	"context"
	"net/http"
	"net/netip"
	"testing"

	"github.com/weir/weir/keyfunc"
)

type (
	userContextKey struct{}
	redactedString string
)

func (redactedString) String() string { return "hidden" }

func TestContext(t *testing.T) {
	for _, c := range []struct {
		value    any
		expected string
	}{
		{"alice", "alice"}, {redactedString("s"), "s"}, {int64(-7), "-7"}, {uint8(7), "7"}, {netip.IPv6Loopback(), "::1"},
		{nil, missingKey}, {"", missingKey}, {(*netip.Addr)(nil), missingKey}, {struct{}{}, internalError},
	} {
		r := newRequest("/", "")
		r.HTTP = r.HTTP.WithContext(context.WithValue(t.Context(), userContextKey{}, c.value))
		assertKey(t, r, keyfunc.Context("user", userContextKey{}), c.expected)
	}
}

func TestKeyIsEvaluatedOncePerRequest(t *testing.T) {
	callCount := 0
	method := keyfunc.Func("method", func(r *http.Request) (string, error) { callCount++; return r.Method, nil })
	r := newRequest("/", "")
	assertKey(t, r, keyfunc.Join(method, keyfunc.IP), "POST,203.0.113.9")
	assertKey(t, r, keyfunc.First(method, keyfunc.IP), "method=POST")
	assertKey(t, r, keyfunc.Normalize(method, keyfunc.FoldAccount), "post")
	if got, _ := saveValues(r).Find(method); callCount != 1 || got != "POST" {
		t.Errorf("%d calls, and the handler reads %q", callCount, got)
	}
}

func TestJobHasOnlyExplicitValues(t *testing.T) {
	path := keyfunc.Func("path", func(r *http.Request) (string, error) { return r.URL.Path, nil })
	for _, k := range []keyfunc.Key{
		keyfunc.IP, keyfunc.Subnet(24, 48), keyfunc.Route, keyfunc.Path("id"), keyfunc.Header("X-A"), keyfunc.Cookie("a"),
		keyfunc.Field("a"), keyfunc.Query("a"), keyfunc.Context("a", userContextKey{}), path, keyfunc.Join(keyfunc.Global, keyfunc.IP),
	} {
		assertKey(t, newJob(), k, missingKey)
	}
	job := newJob()
	for text, k := range map[string]keyfunc.Key{"2001:DB8:1:2::9": keyfunc.IP, "ALICE": keyfunc.Field("user")} {
		if _, err := job.Set(k, text); err != nil {
			t.Fatal(err)
		}
	}
	assertKey(t, job, keyfunc.Global, "global")
	assertKey(t, job, keyfunc.Subnet(24, 48), "2001:db8:1::/48")
	assertKey(t, job, keyfunc.Join(keyfunc.IP, keyfunc.Normalize(keyfunc.Field("user"), keyfunc.FoldAccount)), "2001:db8:1:2::/64,alice")
}

func TestInvalidArgumentsSetErr(t *testing.T) {
	for i, k := range []keyfunc.Key{
		{}, keyfunc.Define(keyfunc.Definition{Name: "a"}), keyfunc.Subnet(0, 48), keyfunc.Subnet(24, 129),
		keyfunc.Header(""), keyfunc.Header("X-Token:"), keyfunc.Cookie("a b"), keyfunc.Path("{id}"),
		keyfunc.Field(""), keyfunc.Field("a..b"), keyfunc.Query(""), keyfunc.Func("a", nil),
		keyfunc.Context("a", nil), keyfunc.Context("a", []int{}),
		keyfunc.Join(), keyfunc.Join(keyfunc.IP, keyfunc.Key{}), keyfunc.First(keyfunc.IP, keyfunc.Header("")),
		keyfunc.First(keyfunc.IP, keyfunc.IP), keyfunc.First(keyfunc.Field("a"), keyfunc.Field("a=b")),
		keyfunc.Normalize(keyfunc.Key{}, keyfunc.FoldEmail), keyfunc.Normalize(keyfunc.IP, keyfunc.Folder{}),
	} {
		if k.Err() == nil {
			t.Errorf("key %d, %s, is accepted", i, k)
		}
	}
}
