package keyfunc_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/weir/weir/keyfunc"
)

var queryA, queryB = keyfunc.Query("a"), keyfunc.Query("b")

func TestCombinators(t *testing.T) {
	auth := keyfunc.Header("Authorization")
	for _, c := range []struct {
		key             keyfunc.Key
		query, expected string
	}{
		{keyfunc.Join(queryA, queryB), "a=1,&b=2", `1\,,2`},
		{keyfunc.Join(queryA, queryB), "a=1", missingKey},
		{keyfunc.Join(queryA, queryB).Optional(), "a=1", ""},
		{keyfunc.Join(queryA, queryB).Optional(), "b=1&b=2", invalidKey},
		{keyfunc.Join(queryA.Optional(), queryB), "b=2", ",2"},
		{keyfunc.Join(queryA.Optional(), queryB.Optional()), "", missingKey},
		{keyfunc.Join(queryA, auth), "a=1", missingCredential},
		{keyfunc.First(queryA, keyfunc.IP), "", "ip=203.0.113.9"},
		{keyfunc.First(queryA, keyfunc.IP), "a=203.0.113.9", "query parameter a=203.0.113.9"},
		{keyfunc.First(queryA.Optional(), keyfunc.IP), "a=1&a=2", invalidKey},
		{keyfunc.First(queryA, queryB), "", missingKey},
		{keyfunc.Normalize(queryA.Optional(), keyfunc.FoldEmail), "", ""},
		{keyfunc.Normalize(queryA.Optional(), keyfunc.FoldEmail), "a=x", invalidKey},
		{keyfunc.Normalize(auth, keyfunc.FoldAccount), "", missingCredential},
	} {
		assertKey(t, newRequest("/?"+c.query, ""), c.key, c.expected)
	}
}

func TestJoinValueIsUniqueAndRoundTrips(t *testing.T) {
	texts := []string{"x", ",", `\`, `\,`, `,\`, `\\`, "x,", ",x", `x\`, `\x`, ",,"}
	key, seen := keyfunc.Join(queryA, keyfunc.Join(queryB, keyfunc.Global)), map[string]bool{}
	for _, first := range texts {
		for _, second := range texts {
			value := formatResult(newRequest("/?a="+first+"&b="+second, "").Key(key))
			if parsed := formatResult(newJob().Set(key, value)); seen[value] || parsed != value {
				t.Errorf("%q and %q give %q (seen before: %v), parsed as %q", first, second, value, seen[value], parsed)
			}
			seen[value] = true
		}
	}
}

func TestSetNormalizesOperatorInput(t *testing.T) {
	login := keyfunc.Join(keyfunc.IP, keyfunc.Normalize(queryA, keyfunc.FoldAccount))
	queryOrIP := keyfunc.First(queryA, keyfunc.IP)
	for _, c := range []struct {
		key            keyfunc.Key
		text, expected string
	}{
		{login, `2001:db8::1, CORP\Alice`, `2001:db8::/64,corp\\alice`},
		{login, "203.0.113.9", invalidKey},
		{login, "203.0.113.9,", missingKey},
		{login, "nobody,alice", invalidKey},
		{queryOrIP, "ip=2001:db8::1", "ip=2001:db8::/64"},
		{queryOrIP, "203.0.113.9", invalidKey},
		{keyfunc.Cookie("s"), `"%61"`, "a"},
		{keyfunc.Header("Authorization"), "bearer x", "Bearer x"},
	} {
		if got := formatResult(newJob().Set(c.key, c.text)); got != c.expected {
			t.Errorf("%s, %q: got %q, expected %q", c.key, c.text, got, c.expected)
		}
	}
}

func TestCompositeTraitsNamesAndMasks(t *testing.T) {
	signer := keyfunc.Provided("signer", keyfunc.Traits{LowEntropy: true, Credential: true})
	names := map[string]bool{}
	for _, c := range []struct {
		key      keyfunc.Key
		expected keyfunc.Traits
	}{
		{keyfunc.Join(keyfunc.IP, keyfunc.Route), keyfunc.Traits{Loggable: true}},
		{keyfunc.Join(keyfunc.IP.Optional(), keyfunc.Route), keyfunc.Traits{Loggable: true}},
		{keyfunc.Join(keyfunc.Global, keyfunc.Route), keyfunc.Traits{Loggable: true, Shared: true}},
		{keyfunc.Join(keyfunc.IP, signer), keyfunc.Traits{LowEntropy: true, Dependencies: []string{"signer"}}},
		{keyfunc.First(keyfunc.IP, keyfunc.Route), keyfunc.Traits{Loggable: true, Shared: true}},
		{keyfunc.First(queryA, keyfunc.IP), keyfunc.Traits{Spoofable: true}},
		{keyfunc.Normalize(signer, keyfunc.FoldAccount), signer.Traits()},
		{keyfunc.Normalize(signer, keyfunc.FoldEmail), signer.Traits()},
	} {
		if got := c.key.Traits(); !reflect.DeepEqual(got, c.expected) || names[c.key.String()] {
			t.Errorf("%s: got %+v, expected %+v and a unique name", c.key, got, c.expected)
		}
		names[c.key.String()] = true
	}
	parts := []keyfunc.Key{queryA, queryB.Optional()}
	if got := keyfunc.Join(parts...).Parts(); !slices.Equal(got, parts) || queryA.Parts() != nil {
		t.Errorf("the parts are %v", got)
	}
	if got := keyfunc.Join(keyfunc.IP, queryA).Mask("203.0.113.9,1234"); got != "203.0.113.9,…4" {
		t.Errorf("a Join is masked as %q", got)
	}
	if got := keyfunc.First(queryA, keyfunc.IP).Mask("query parameter a=1234"); got != "query parameter a=…4" {
		t.Errorf("a First is masked as %q", got)
	}
}

func TestNormalizers(t *testing.T) {
	for _, c := range []struct {
		folder   keyfunc.Folder
		expected string
		texts    []string
	}{
		{keyfunc.FoldAccount, "alice@example.com",
			[]string{"Alice@Example.com ", "\ufeffALİCE@example.com\r\n", "ａｌ\u200bice@example.com"}},
		{keyfunc.FoldAccount, "josé+1", []string{"JOSÉ+1", "jose\u0301+1"}},
		{keyfunc.FoldAccount, "", []string{" \u200b"}},
		{keyfunc.FoldEmail, "a.b@example.com", []string{" A.b+x+y@Example.com", "a.b@example.com."}},
		{keyfunc.FoldEmail, "ab@gmail.com", []string{"a.b+1@googlemail.com", "A..B@gmail.com"}},
		{keyfunc.FoldEmail, invalidKey, []string{"a", "@x", "a@", "a@x,b@x", "A <a@x>", `"a"@x`, "a(1)@x", "a+\nBcc@x", "a+@y@x"}},
		{keyfunc.FoldInteger, "7", []string{"7", "007", "+7"}},
		{keyfunc.FoldInteger, "0", []string{"-0", "00"}},
		{keyfunc.FoldInteger, "-7", []string{"-07"}},
		{keyfunc.FoldInteger, invalidKey, []string{"7a", "0x7", "7.0", "-+7", "+"}},
	} {
		for _, text := range c.texts {
			if got := formatResult(c.folder.Fold(text)); got != c.expected {
				t.Errorf("%s, %q: got %q, expected %q", c.folder.Name, text, got, c.expected)
			}
		}
	}
}
