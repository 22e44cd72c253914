package antireplay_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"

	"github.com/weir/weir/antireplay"
)

const (
	createdParam       = `;created=1893974400`
	validParams        = createdParam + `;keyid="acme";nonce="n1"`
	requiredComponents = `("@method" "@authority" "@path" "@query" "content-digest")`
	// bodyDigest is the Content-Digest of the body "x".
	bodyDigest = "sha-256=:LXEWQrcmsEQBYnyp+6wy9chTD7GQPMTbAiWHF5IaSIE=:"
)

func newUpload(contentDigest string) *http.Request {
	req := httptest.NewRequest(http.MethodPut, "/f?v=1", strings.NewReader("x"))
	req.Header = http.Header{"Content-Digest": {contentDigest}, "Content-Length": {"1"}, "X-Tenant": {"t1"}}
	return req
}

// addSignature signs the base that results from input, so that only the guard's
// requirements can cause a refusal.
func addSignature(req *http.Request, label, input string, key []byte) *http.Request {
	m := antireplay.Message{Method: req.Method, Scheme: "http", Host: req.Host, Target: req.RequestURI, Header: req.Header}
	base, _ := antireplay.BuildSignatureBase(m, label+"="+input)
	req.Header.Add("Signature-Input", label+"="+input)
	req.Header.Add("Signature", label+"=:"+base64.StdEncoding.EncodeToString(computeHMAC(key, base))+":")
	return req
}

func TestRequiredComponentsAndParameters(t *testing.T) {
	addComponent := func(component string) string {
		return strings.Replace(requiredComponents, ")", " "+component+")", 1) + validParams
	}
	omitComponent := func(component string) string {
		return strings.Replace(requiredComponents, `"`+component+`"`, "", 1) + validParams
	}
	for input, expected := range map[string]string{
		requiredComponents + validParams:                                                    "acme:x",
		`("@method" "@target-uri" "content-digest";sf)` + validParams:                       "acme:x",
		`("@method" "@authority" "@request-target" "content-digest")` + validParams:         "acme:x",
		requiredComponents + validParams + `;alg="hmac-sha256";tag="any";x=1.50;y;z=:AA==:`: "acme:x",
		addComponent(`"x-tenant" "host" "@scheme" "@query-param";name="v"`):                 "acme:x",

		`()` + validParams:              "must cover @method",
		omitComponent("@authority"):     "must cover @authority",
		omitComponent("@path"):          "must cover @path",
		omitComponent("@query"):         "must cover @query",
		omitComponent("content-digest"): "must cover content-digest",
		strings.Replace(requiredComponents, `t")`, `t";key="sha-256")`, 1) + validParams: "must cover content-digest",

		addComponent(`"@path"`):                 "listed twice",
		addComponent(`"@signature-params"`):     "not supported",
		addComponent(`"@status"`):               "not supported",
		addComponent(`"@path";req`):             "not supported",
		addComponent(`"x-tenant";tr`):           "not supported",
		addComponent(`"x-tenant";bs;sf`):        "not supported",
		addComponent(`token`):                   "not supported",
		addComponent(`"X-Tenant"`):              "lower case",
		addComponent(`"x-absent"`):              "no such header",
		addComponent(`"@query-param";name="w"`): "exactly once",

		addComponent(strings.Repeat(`"a" `, 60)):                                       "more than 64",
		requiredComponents + `;keyid="acme";nonce="n1"`:                                "created",
		requiredComponents + createdParam + `000;keyid="acme";nonce="n"`:               "Unix seconds",
		requiredComponents + createdParam + `;keyid="acme"`:                            "nonce",
		requiredComponents + createdParam + `;keyid=acme;nonce="n1"`:                   "key ID",
		requiredComponents + validParams + `;alg="ed25519"`:                            "alg",
		requiredComponents + validParams + `;expires=1893974400`:                       "too old",
		requiredComponents + validParams + `;expires="soon"`:                           "expires",
		requiredComponents + validParams + `, sig=` + requiredComponents + validParams: "malformed",
		`("@method"` + validParams:                                                     "malformed",
		`1`:                                                                            "malformed",
	} {
		got := sendCopy(newMemoryServer(t, signatureGuard), addSignature(newUpload(bodyDigest), "sig", input, secret)).Body.String()
		if !strings.Contains(got, expected) {
			t.Errorf("%s\ngot  %s\nexpected %s", input, got, expected)
		}
	}
}

func TestContentDigest(t *testing.T) {
	const wrongDigest = "sha-512=:AAAA:"
	for header, expected := range map[string]string{
		bodyDigest: "200",
		strings.TrimSuffix(bodyDigest, "=:") + ":": "200", // without padding
		"md5=:AAAA:, " + bodyDigest:                "200",
		bodyDigest + ", " + wrongDigest:            "401 bad_signature",
		"md5=:ndTkYSaMgDT1yFZOFVxnpg==:":           "401 bad_signature",
		"sha-256=::":                               "401 bad_signature",
		"sha-256=1":                                "401 bad_signature",
		"":                                         "401 bad_signature",
	} {
		if got := formatStatus(sendCopy(newMemoryServer(t, signatureGuard),
			addSignature(newUpload(header), "sig", requiredComponents+validParams, secret))); got != expected {
			t.Errorf("%q: got %s, expected %s", header, got, expected)
		}
	}
}

func TestTagAndHeaders(t *testing.T) {
	scheme := antireplay.RFC9421{Tag: "orders", Headers: []string{"X-Tenant", "Idempotency-Key"}}
	s := newMemoryServer(t, antireplay.Signature{Name: "signed", Secrets: secrets, Scheme: scheme})
	sendCopy(s, signRequest(t, newCredentials(s, antireplay.RFC9421{Headers: scheme.Headers}), newUpload(""))).
		AssertStatus(t, 401, "bad_signature")
	sendCopy(s, signRequest(t, newCredentials(s, antireplay.RFC9421{Tag: "orders"}), newUpload(""))).AssertStatus(t, 401, "bad_signature")
	req := signRequest(t, newCredentials(s, scheme), newUpload(""))
	req.Header.Set("Idempotency-Key", "added")
	sendCopy(s, req).AssertStatus(t, 401, "bad_signature")
	req.Header.Del("Idempotency-Key")
	sendCopy(s, req).AssertAdmitted(t)
}

func TestMultipleSignatures(t *testing.T) {
	const secondInput = requiredComponents + createdParam + `;keyid="zeta";nonce="n2"`
	t.Run("invalid signatures are ignored", func(t *testing.T) {
		req := addSignature(newUpload(bodyDigest), "a", `("x")`, nil)
		addSignature(req, "b", requiredComponents+`;created=1;keyid="proxy";nonce="p"`, nil)
		addSignature(req, "c", secondInput, nil)
		sendCopy(newMemoryServer(t, banOnFirstStrike, signatureGuard),
			addSignature(req, "d", requiredComponents+validParams, secret)).AssertAdmitted(t)
	})
	t.Run("all nonces are consumed", func(t *testing.T) {
		s := newMemoryServer(t, signatureGuard)
		sendCopy(s, addSignature(addSignature(newUpload(bodyDigest), "a", requiredComponents+validParams, secret), "b", secondInput,
			secrets["zeta"])).AssertAdmitted(t)
		sendCopy(s, addSignature(newUpload(bodyDigest), "renamed", requiredComponents+validParams, secret)).AssertStatus(t, 401, "replayed")
		sendCopy(s, addSignature(newUpload(bodyDigest), "b", secondInput, secrets["zeta"])).AssertStatus(t, 401, "replayed")
	})
	t.Run("one is not yet fresh", func(t *testing.T) {
		req := addSignature(newUpload(bodyDigest), "a", requiredComponents+`;created=1893978000;keyid="acme";nonce="later"`, secret)
		sendCopy(newMemoryServer(t, signatureGuard), addSignature(req, "b", requiredComponents+validParams, secret)).
			AssertStatus(t, 401, "stale_signature")
	})
	for signatureCount, expected := range map[int]string{8: "200", 9: "401 bad_signature"} {
		req := newUpload(bodyDigest)
		for i := range signatureCount {
			addSignature(req, fmt.Sprint("s", i), requiredComponents+validParams, secret)
		}
		assertStatus(t, sendCopy(newMemoryServer(t, signatureGuard), req), expected)
	}
}

// For every representation of an input, the base must end with the canonical form from httpsfv.
func TestSignatureInputIsCanonicalized(t *testing.T) {
	random := rand.New(rand.NewPCG(9421, 0))
	joinRandom := func(maxCount int, parts ...string) (text string) {
		for range random.IntN(maxCount + 1) {
			text += parts[random.IntN(len(parts))]
		}
		return text
	}
	for range 5000 {
		input := "s=(" + joinRandom(1, " ") + `"@method"` + joinRandom(1, ` "@path"`, `  "@path"`, " ") + ")" +
			joinRandom(4, ";created=1", ";created=01", "; expires=2", `;keyid="a"`, `;keyid="b;c"`, `;nonce="\""`, `;nonce=""`, `;tag=""`,
				";x=?1", ";x=1.50", ";y=:AA==:", `;alg="a)"`, ";created", ";expires=-0") + joinRandom(1, " ", `, t=("@path")`)
		members, err := httpsfv.UnmarshalDictionary([]string{input})
		if err != nil {
			t.Fatal(err)
		}
		member, _ := members.Get("s")
		expected, _ := httpsfv.Marshal(httpsfv.List{member})
		base, err := antireplay.BuildSignatureBase(antireplay.Message{Method: http.MethodGet, Target: "/"}, input)
		if !strings.HasSuffix(base, `"@signature-params": `+expected) {
			t.Fatalf("%s resulted in %q, %v; expected %s", input, base, err, expected)
		}
	}
}

func FuzzHeadersWithoutTheSecret(f *testing.F) {
	header := addSignature(newUpload(bodyDigest), "sig", requiredComponents+validParams, []byte("not the secret")).Header
	f.Add(header.Get("Signature-Input"), header.Get("Signature"), bodyDigest)
	f.Add(`a=("@method" "@target-uri" "content-digest";sf "content-digest";key="a" "");x=%"\";`+validParams[1:],
		"a=:"+strings.Repeat("A", 43)+":", "a=(1 2),b")
	f.Add("=", "=:", "\\\"")
	s := newMemoryServer(f, signatureGuard)
	f.Fuzz(func(t *testing.T, input, signature, contentDigest string) {
		req := newUpload(contentDigest)
		req.Header.Set("Signature-Input", input)
		req.Header.Set("Signature", signature)
		if w := sendCopy(s, req); w.Code != http.StatusUnauthorized {
			t.Errorf("got %d", w.Code)
		}
	})
}
