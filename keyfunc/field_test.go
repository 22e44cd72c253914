package keyfunc_test

import (
	"encoding/json"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weir/weir/keyfunc"
)

const (
	jsonContentType      = "Content-Type: application/json"
	formContentType      = "Content-Type: application/x-www-form-urlencoded"
	multipartContentType = "Content-Type: multipart/form-data; boundary=XX"
)

var phoneKey = keyfunc.Field("phone")

func assertField(t *testing.T, k keyfunc.Key, body, expected string, headers ...string) {
	t.Helper()
	r := newRequest("/", body, headers...)
	if got := formatResult(r.Key(k)); got != expected {
		t.Errorf("%.200q with %q: got %.80q, expected %q", body, headers, got, expected)
	}
	if handlerBody, err := io.ReadAll(newHandlerRequest(r).Body); string(handlerBody) != body || err != nil {
		t.Errorf("%.200q: the handler reads %.200q, %v", body, handlerBody, err)
	}
}

func TestJSONFieldWithAnyContentType(t *testing.T) {
	for body, expected := range map[string]string{
		`{"phone":"A"}`: "A", "\r\n { \"a\" : 1 , \"Phone\" : \"A\" }\n": "A", `{"\u0070hone":"\u0041"}`: "A",
		`{"phone":138}`: "138", `{"phone":-12345678901234567890 }`: "-12345678901234567890",
		`{"a":{"phone":"B"},"b":["}\"\\",{"phone":1}],"c":null,"phone":"A"}`: "A",

		``: missingKey, ` `: missingKey, `{}`: missingKey, `{"phone":null}`: missingKey, `{"phone":""}`: missingKey,

		`{"phone":"A","PHONE":"B"}`: invalidKey, `{"phone":"A","phone":"A"}`: invalidKey, `{"phone":null,"ph\u006fne":"B"}`: invalidKey,
		`{"phone":["x"]}`: invalidKey, `{"phone":{}}`: invalidKey, `{"phone":true}`: invalidKey,
		`{"phone":1.0}`: invalidKey, `{"phone":1e0}`: invalidKey, `{"phone":-0}`: invalidKey,
		`{"phone":"A\u0000x"}`: invalidKey, "{\"phone\":\"A\xff\"}": invalidKey, `{"__proto__":{"phone":"B"}}`: invalidKey,
		`{"phone":"A"}x`: invalidKey, `{"phone":"A"}{"phone":"B"}`: invalidKey, `{"phone":"A"`: invalidKey, `[{"phone":"A"}]`: invalidKey,
		"\ufeff{\"phone\":\"A\"}": invalidKey, "\xff\xfe{\x00}\x00": invalidKey, `<a><phone>B</phone></a>`: invalidKey,

		`{"a":` + strings.Repeat("[", 20000) + strings.Repeat("]", 20000) + `}`: invalidKey,
		strings.Repeat(" ", 1<<20) + `{"phone":"A"}`:                            bodyTooLarge,
	} {
		assertField(t, phoneKey, body, expected)
		for _, header := range []string{jsonContentType, jsonContentType + "; charset=UTF-8", formContentType, "Content-Type: text/plain"} {
			assertField(t, phoneKey, body, expected, header)
		}
	}
}

func TestNestedFields(t *testing.T) {
	for body, expected := range map[string]string{
		`{"a":{"b":"A"},"b":"B"}`: "A", `{"A":{"B":7}}`: "7", `{"a":null}`: missingKey, `{"a":{}}`: missingKey,
		`{"a":{"b":"A"},"a":{}}`: invalidKey, `{"a":{"b":"A","B":"B"}}`: invalidKey,
		`{"a":[{"b":"A"}]}`: invalidKey, `{"a":{"b":"A"},"a.b":"B"}`: invalidKey,
		"a.b=A&a.c=B": "A", "a.b=A&a_b=B": invalidKey, "a+b=B": invalidKey, "a[b]=B": invalidKey,
	} {
		assertField(t, keyfunc.Field("a.b"), body, expected, formContentType)
	}
	for body, expected := range map[string]string{
		"a[b]=A&a[c]=B": "A", "a%5Bb%5D=A": "A", "a[b]=A&a[b]x=B": invalidKey, "a[b]=A&a[b][]=B": invalidKey,
	} {
		assertField(t, keyfunc.Field("a[b]"), body, expected, formContentType)
	}
}

func TestFormsAndQueries(t *testing.T) {
	for form, expected := range map[string]string{
		"phone=%2B1+2": "+1 2", "x=%zz&y=a;b&&%70hone=A&phone2=B&phone_type=C": "A", "x=1": missingKey, "phone": missingKey,
		"phone=A&phone=B": invalidKey, "phone=&phone=B": invalidKey, "phone=%zz": invalidKey, "phone=A%00": invalidKey,
		"phone=A&Phone=B": invalidKey, "phone[]=B": invalidKey, "phone=A&phone%5B0%5D=B": invalidKey, "phone[%zz]=B": invalidKey,
		"phone=A&+phone=B": invalidKey, "phone=A&phone%00x=B": invalidKey, "phone=A&[phone]=B": invalidKey,
		"phone=A&x=1;phone=B": invalidKey, "phone=A;x=1": invalidKey,
	} {
		assertField(t, phoneKey, form, expected, formContentType)
		assertKey(t, newRequest("/?"+form, ""), phoneKey, expected)
		assertKey(t, newRequest("/?"+form, "\x89PNG"), keyfunc.Query("phone"), expected)
	}
}

func TestConflictingOrUnparsableBodyIsRefused(t *testing.T) {
	for _, c := range [][]string{
		{"phone=B", formContentType},
		{"phone=", formContentType},
		{`{"phone":"B"}`, jsonContentType},
		{`{"phone":null}`, jsonContentType},
		{`{"phone":"A","x":"&phone=B&"}`, formContentType},
		{`{"phone":"B"}`, multipartContentType},
		{"phone=B", "Content-Type: text/plain"},
		{"phone: B", "Content-Type: application/yaml"},
		{"x=1", formContentType, "Content-Encoding: br"},
		{"{}", jsonContentType, formContentType},
		{"{}", jsonContentType + "; charset=utf-7"},
		{"x=1", formContentType + ",x"},
	} {
		assertKey(t, newRequest("/?phone=A", c[0], c[1:]...), phoneKey, invalidKey)
	}
	assertKey(t, newRequest("/?phone=A", "phone=A", formContentType+"; charset=ISO-8859-1"), phoneKey, "A")
	assertKey(t, newRequest("/", "phone=%C3%A9", formContentType+"; charset=ISO-8859-1"), phoneKey, invalidKey)
}

func TestFieldAfterBodyWasConsumed(t *testing.T) {
	for target, expected := range map[string]string{"/": "B", "/?phone=A": invalidKey} {
		r := newRequest(target, "phone=B", formContentType)
		r.HTTP.FormValue("csrf")
		assertKey(t, r, phoneKey, expected)
	}
	r := newRequest("/?phone=A", `{"phone":"B"}`, jsonContentType)
	_, _ = io.Copy(io.Discard, r.HTTP.Body)
	assertKey(t, r, phoneKey, internalError)
}

func TestMultipart(t *testing.T) {
	formatPart := func(disposition, value string) string {
		return "--XX\r\nContent-Disposition: " + disposition + "\r\n\r\n" + value + "\r\n"
	}
	const end, phoneDisposition = "--XX--\r\n", `form-data; name="phone"`
	phonePart := formatPart(phoneDisposition, "A")
	for _, c := range [][2]string{
		{phonePart + end, "A"},
		{formatPart(`form-data; name=f; filename=a; filename*=utf-8''a`, "\x00phone") + phonePart + end, "A"},
		{formatPart(phoneDisposition+"\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit", "A") + end, "A"},
		{formatPart("form-data; name=x", "B") + end, missingKey},
		{phonePart + formatPart(phoneDisposition, "B") + end, invalidKey},
		{phonePart + formatPart(`form-data; name="phone[]"`, "B") + end, invalidKey},
		{phonePart + formatPart(`form-data; name='phone'`, "B") + end, invalidKey},
		{phonePart + formatPart(`attachment; name="phone"`, "B") + end, invalidKey},
		{phonePart + formatPart(`form-data; name="phone"; name*=utf-8''x`, "B") + end, invalidKey},
		{phonePart + formatPart("form-data; name=x\r\nContent-Disposition: "+phoneDisposition, "B") + end, invalidKey},
		{phonePart + formatPart(`form-data; name='; filename="'; name=phone; x='"`, "B") + end, invalidKey},
		{phonePart + end + formatPart(phoneDisposition, "B") + end, invalidKey},
		{phonePart + formatPart("form-data; name=x", "\n--XX\nContent-Disposition: "+phoneDisposition+"\n\nB") + end, invalidKey},
		{`{"phone":"B"}` + "\r\n" + phonePart + end, invalidKey},
		{formatPart(phoneDisposition+`; filename="a"`, "A") + end, invalidKey},
		{formatPart(phoneDisposition+"\r\nContent-Transfer-Encoding: quoted-printable", "=41") + end, invalidKey},
		{formatPart(phoneDisposition+"\r\nContent-Type: text/plain; charset=utf-16", "AA") + end, invalidKey},
		{formatPart(phoneDisposition, strings.Repeat("A", keyfunc.MaxValueBytes+1)) + end, invalidKey},
		{strings.Repeat(formatPart("form-data; name=x", ""), 1000) + phonePart + end, invalidKey},
		{phonePart, invalidKey},
	} {
		assertField(t, phoneKey, c[0], c[1], multipartContentType)
	}
	assertField(t, phoneKey, phonePart+end, invalidKey, "Content-Type: multipart/form-data; xboundary=YY; boundary=XX")
}

// Unless the request is refused, encoding/json and FormValue return the key's value.
func TestFieldMatchesStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	pickRandom := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	key, valueCount := keyfunc.Field("sk").Optional(), 0
	for range 5000 {
		var members, pairs []string
		for range random.IntN(4) {
			members = append(members, pickRandom(`"sk"`, `"SK"`, `"ſK"`, `"\u0073k"`, `"x"`, `"\"sk"`, `""`, ` "y\\"`)+pickRandom(":", " :\n")+
				pickRandom(`"A"`, `"\u0042"`, `"\\"`, `"},\""`, `null`, `1 `, `[[],"]"]`, `{"sk":"C"}`, `"&sk=D&"`))
			pairs = append(pairs, pickRandom("sk", "%73k", "x", "", "sk%")+pickRandom("=A", "=%42+", "", "=%", "=;", "==", "=sk=C"))
		}
		text := "{" + strings.Join(members, ",") + "}"
		if got, err := newRequest("/", text).Key(key); err == nil && got != "1" {
			var decoded struct{ SK string }
			if err := json.Unmarshal([]byte(text), &decoded); err != nil || decoded.SK != got {
				t.Fatalf("%s: the key is %q, but the handler reads %q, %v", text, got, decoded.SK, err)
			}
			valueCount += min(len(got), 1)
		}
		r := newRequest("/", strings.Join(pairs, "&"), formContentType)
		if got, err := r.Key(key); err == nil && newHandlerRequest(r).FormValue("sk") != got {
			t.Fatalf("%q: the key is %q, which the handler does not read", pairs, got)
		}
	}
	if valueCount < 500 {
		t.Errorf("only %d bodies had a value", valueCount)
	}
}
