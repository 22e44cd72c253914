package antireplay_test

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
)

func forEachScheme(t *testing.T, test func(t *testing.T, guard antireplay.Signature)) {
	t.Helper()
	for name, scheme := range schemes {
		guard := signatureGuard
		guard.Scheme = scheme
		t.Run(name, func(t *testing.T) { test(t, guard) })
	}
}

// signWithParams signs a GET with values that Credentials would refuse.
func signWithParams(t *testing.T, scheme antireplay.Scheme, params antireplay.SignatureParams, mac func([]byte) []byte) *http.Request {
	t.Helper()
	req := httptest.NewRequest(http.MethodGet, "/", nil)
	m := antireplay.Message{Method: req.Method, Scheme: "http", Host: req.Host, Target: "/", Header: req.Header}
	if err := scheme.Write(m, nil, params, mac); err != nil {
		t.Fatal(err)
	}
	return req
}

func newMACFunc(key []byte) func([]byte) []byte {
	return func(text []byte) []byte { return computeHMAC(key, string(text)) }
}

func TestModifiedRequestIsRefused(t *testing.T) {
	changes := map[string]func(*http.Request){
		"method":             func(r *http.Request) { r.Method = http.MethodPut },
		"host":               func(r *http.Request) { r.Host = "other.example.com" },
		"port":               func(r *http.Request) { r.Host += ":8080" },
		"path":               func(r *http.Request) { r.RequestURI = "/orders/?a=1&a=2" },
		"escape":             func(r *http.Request) { r.RequestURI = "/%6frders?a=1&a=2" },
		"values swapped":     func(r *http.Request) { r.RequestURI = "/orders?a=2&a=1" },
		"parameter appended": func(r *http.Request) { r.RequestURI += "&x=%zz" },
		"query dropped":      func(r *http.Request) { r.RequestURI = "/orders" },
		"body":               func(r *http.Request) { replaceBody(r, strings.NewReader(`{"sku":"B2"}`)) },
		"body dropped":       func(r *http.Request) { replaceBody(r, http.NoBody) },
		"key ID":             replaceInHeaders("acme", "zeta"),
		"time":               replaceInHeaders("1893974400", "1893974401"),
	}
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		for name, change := range changes {
			t.Run(name, func(t *testing.T) {
				s := newMemoryServer(t, guard)
				original := signRequest(t, newCredentials(s, guard.Scheme), newOrder())
				modified := original.Clone(t.Context())
				change(modified)
				sendCopy(s, modified).AssertStatus(t, 401, "bad_signature")
				// The forged request has not consumed the nonce.
				if got := sendCopy(s, original).AssertAdmitted(t).Body.String(); got != `acme:{"sku":"A1"}` {
					t.Errorf("the handler received %s", got)
				}
			})
		}
	})
}

func replaceInHeaders(from, to string) func(*http.Request) {
	return func(r *http.Request) {
		for _, lines := range r.Header {
			lines[0] = strings.Replace(lines[0], from, to, 1)
		}
	}
}

func TestAddedBodyIsRefused(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		s := newMemoryServer(t, guard)
		req := signRequest(t, newCredentials(s, guard.Scheme), httptest.NewRequest(http.MethodPost, "/", nil))
		sendCopy(s, replaceBody(req, strings.NewReader("x"))).AssertStatus(t, 401, "bad_signature")
	})
}

func TestMACKeyIDAndNonceValidation(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		guard.Secrets = antireplay.SecretsFunc(func(_ context.Context, id string) ([][]byte, error) {
			return [][]byte{secrets[id]}, nil // a common bug: an empty secret for an unknown id
		})
		s := newMemoryServer(t, guard)
		for _, c := range []struct {
			name, keyID, nonce string
			mac                func([]byte) []byte
			expected           string
		}{
			{"empty", "acme", "n1", func([]byte) []byte { return nil }, "401 bad_signature"},
			{"half", "acme", "n1", func(text []byte) []byte { return newMACFunc(secret)(text)[:16] }, "401 bad_signature"},
			{"empty secret", "nobody", "n1", newMACFunc(nil), "401 bad_signature"},
			{"no nonce", "acme", "", newMACFunc(secret), "401 bad_signature"},
			{"no key ID", "", "n1", newMACFunc(nil), "401 bad_signature"},
			{"huge nonce", "acme", strings.Repeat("n", 500_000), newMACFunc(secret), "401 bad_signature"},
			{"valid", "acme", "n1", newMACFunc(secret), "200"},
			{"nonce of another key ID", "zeta", "n1", newMACFunc(secrets["zeta"]), "200"},
			{"longest nonce", "acme", strings.Repeat("n", 256), newMACFunc(secret), "200"},
			{"nonce with delimiters", "acme", `a"b\c;d,e)`, newMACFunc(secret), "200"},
		} {
			req := signWithParams(t, guard.Scheme, antireplay.SignatureParams{KeyID: c.keyID, Nonce: c.nonce, Created: s.Clock.Now()}, c.mac)
			if got := formatStatus(sendCopy(s, req)); got != c.expected {
				t.Errorf("%s: got %s, expected %s", c.name, got, c.expected)
			}
		}
	})
}

func TestMaxAgeAndMaxSkew(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		s := newMemoryServer(t, banOnFirstStrike, guard)
		s.Clock.Advance(time.Hour)
		for age, expected := range map[time.Duration]string{
			300 * time.Second: "200", 301 * time.Second: "401 stale_signature",
			-30 * time.Second: "200", -31 * time.Second: "401 stale_signature",
		} {
			c := newCredentials(s, guard.Scheme)
			c.Clock = func() time.Time { return s.Clock.Now().Add(-age) }
			if w := assertStatus(t, sendCopy(s, signRequest(t, c, newOrder())), expected); w.Header().Get("Retry-After") != "" {
				t.Errorf("%s has a Retry-After", expected)
			}
		}
	})
}

func TestLifetime(t *testing.T) {
	s := newMemoryServer(t, signatureGuard)
	c := newCredentials(s, nil)
	c.Lifetime = 10 * time.Second
	early, late := signRequest(t, c, newOrder()), signRequest(t, c, newOrder())
	s.Clock.Advance(10*time.Second - time.Millisecond)
	sendCopy(s, early).AssertAdmitted(t)
	sendCopy(s, early).AssertStatus(t, 401, "replayed")
	s.Clock.Advance(time.Millisecond)
	sendCopy(s, early).AssertStatus(t, 401, "stale_signature")
	sendCopy(s, late).AssertStatus(t, 401, "stale_signature")
}

func TestUnknownKeyIDIsIndistinguishableFromWrongSecret(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		s := newMemoryServer(t, guard)
		describeRefusal := func(keyID string) string {
			c := newCredentials(s, guard.Scheme)
			c.KeyID, c.Secret = keyID, []byte("a guess at the secret")
			body := new(spyReader)
			w := sendCopy(s, replaceBody(signRequest(t, c, newOrder()), body)).AssertStatus(t, 401, "bad_signature")
			return fmt.Sprint(w.Header(), w.Body, body.wasRead)
		}
		if known, unknown := describeRefusal("acme"), describeRefusal("nobody"); known != unknown {
			t.Errorf("a known key ID gets\n%s\nand an unknown one\n%s", known, unknown)
		}
	})
}

func TestBodyIsNotReadIfHeadersAreInvalid(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		s, body := newMemoryServer(t, guard), new(spyReader)
		staleRequest := signRequest(t, newCredentials(s, guard.Scheme), newOrder())
		s.Clock.Advance(time.Hour)
		sendCopy(s, replaceBody(staleRequest, body)).AssertStatus(t, 401, "stale_signature")
		sendCopy(s, replaceBody(newOrder(), body)).AssertStatus(t, 401, "missing_signature")
		if _, signsDigest := guard.Scheme.(antireplay.RFC9421); signsDigest {
			forged := newSignedOrder(t, s)
			forged.Method = http.MethodPut
			sendCopy(s, replaceBody(forged, body)).AssertStatus(t, 401, "bad_signature")
		}
		if body.wasRead {
			t.Error("the body was read")
		}
	})
}

func TestMaxBody(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		guard.MaxBody = 2 << 20 // above the engine's MaxBody
		s := newMemoryServer(t, banOnFirstStrike, guard)
		newUploadOfSize := func(size int) *http.Request {
			return signRequest(t, newCredentials(s, guard.Scheme),
				httptest.NewRequest(http.MethodPut, "/", strings.NewReader(strings.Repeat("x", size))))
		}
		sendCopy(s, newUploadOfSize(2<<20+1)).AssertStatus(t, 413, "body_too_large")
		if got := sendCopy(s, newUploadOfSize(2<<20)); got.Code != http.StatusOK {
			t.Errorf("a body of MaxBody bytes got %d", got.Code)
		}
	})
}

func TestSecretsLookup(t *testing.T) {
	var lookupErr error
	rotating := antireplay.RotatingSecrets{"acme": {[]byte("the next secret, not yet in use"), secret}}
	s := newMemoryServer(t, banOnFirstStrike, antireplay.Signature{Name: "signed",
		Secrets: antireplay.SecretsFunc(func(_ context.Context, id string) ([][]byte, error) { return rotating[id], lookupErr })})
	req := newSignedOrder(t, s)
	lookupErr = errors.New("the vault is sealed")
	if w := sendCopy(s, req).AssertStatus(t, 503, "secrets_unavailable"); strings.Contains(w.Body.String(), "vault") {
		t.Errorf("the cause was sent: %s", w.Body)
	}
	lookupErr = nil
	sendCopy(s, req).AssertAdmitted(t)
	next := newCredentials(s, nil)
	next.Secret = rotating["acme"][0]
	sendCopy(s, signRequest(t, next, newOrder())).AssertAdmitted(t)
	rotating["acme"] = rotating["acme"][:1]
	sendCopy(s, newSignedOrder(t, s)).AssertStatus(t, 429, "banned")
}

func TestOriginAndPrefix(t *testing.T) {
	forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
		for _, c := range []struct{ origin, prefix, signedURL, host, target, expected string }{
			{"", "", "http://API.example.com:80/v1/files/a%2Fb/", "api.example.com:80", "/v1/files/a%2Fb/", "200"},
			{"", "", "https://api.example.com:443/v1/", "api.example.com:443", "/v1/", "200"},
			{"", "", "http://[2001:db8::80]:81/v1/?", "[2001:db8::80]:81", "/v1/?", "200"},
			{"", "", "http://api.example.com/v1/?to=http://x/", "api.example.com", "http://api.example.com/v1/?to=http://x/", "200"},
			{"https://API.example.com:443/", "/p/", "https://api.example.com/p/v1/files/a%2Fb/", "10.0.0.5:8080", "/v1/files/a%2Fb/", "200"},
			{"https://api.example.com", "/p", "https://api.example.com/v1/", "api.example.com", "/v1/", "401 bad_signature"},
			{"https://api.example.com", "", "https://test.example.com/v1/", "test.example.com", "/v1/", "401 bad_signature"},
		} {
			guard.Origin, guard.Prefix = c.origin, c.prefix
			s := newMemoryServer(t, guard)
			req := httptest.NewRequest(http.MethodGet, c.target, nil)
			req.Host = c.host
			req.Header = signRequest(t, newCredentials(s, guard.Scheme), httptest.NewRequest(http.MethodGet, c.signedURL, nil)).Header
			if got := formatStatus(weirtest.Send(http.StripPrefix("/v1", s), req)); got != c.expected {
				t.Errorf("%+v: got %s", c, got)
			}
		}
	})
}

func TestMismatchLogsCheckedOrigin(t *testing.T) {
	s := newMemoryServer(t, signatureGuard)
	req := newSignedOrder(t, s)
	req.Host = "10.0.0.5:8080"
	if w := sendCopy(s, req).AssertStatus(t, 401, "bad_signature"); strings.Contains(w.Body.String(), req.Host) {
		t.Errorf("a private address was sent: %s", w.Body)
	}
	if !strings.Contains(s.Log.String(), "://10.0.0.5:8080") {
		t.Errorf("the log is %s", &s.Log)
	}
}

// customScheme uses only the exported API. It has one header, "id time nonce mac".
type customScheme struct{}

func (customScheme) buildText(m antireplay.Message, s antireplay.SignatureParams, body []byte) []byte {
	return fmt.Appendf(nil, "%s\n%s\n%s\n%s\n%d\n%s\n%s", m.Method, m.Host, m.Target, s.KeyID, s.Created.Unix(), s.Nonce, body)
}

func (scheme customScheme) Read(m antireplay.Message) ([]antireplay.Claim, error) {
	header := m.Header.Get("X-Auth")
	if header == "" {
		return nil, nil
	}
	var c antireplay.Claim
	var seconds int64
	if _, err := fmt.Sscanf(header, "%s %d %s %x", &c.KeyID, &seconds, &c.Nonce, &c.MAC); err != nil {
		return nil, errors.New("X-Auth is malformed")
	}
	c.Created = time.Unix(seconds, 0)
	c.Text = func(body []byte) []byte { return scheme.buildText(m, c.SignatureParams, body) }
	return []antireplay.Claim{c}, nil
}

func (scheme customScheme) Write(m antireplay.Message, body []byte, s antireplay.SignatureParams, mac func([]byte) []byte) error {
	m.Header.Set("X-Auth", fmt.Sprint(s.KeyID, " ", s.Created.Unix(), " ", s.Nonce, " ",
		hex.EncodeToString(mac(scheme.buildText(m, s, body)))))
	return nil
}

func TestCustomScheme(t *testing.T) {
	s := newMemoryServer(t, antireplay.Signature{Name: "signed", Secrets: secrets, Scheme: customScheme{}})
	req := signRequest(t, newCredentials(s, customScheme{}), newOrder())
	sendCopy(s, replaceBody(req.Clone(t.Context()), strings.NewReader("x"))).AssertStatus(t, 401, "bad_signature")
	sendCopy(s, req).AssertAdmitted(t)
	sendCopy(s, req).AssertStatus(t, 401, "replayed")
	sendCopy(s, newSignedOrder(t, s)).AssertStatus(t, 401, "missing_signature")
}

func TestConfigErrorNamesField(t *testing.T) {
	type (
		sig     = antireplay.Signature
		webhook = antireplay.Webhook
	)
	webhookSecrets := []string{webhookSecret}
	for field, guards := range map[string][]middleware.Guard{
		"Name": {sig{Secrets: secrets}, webhook{Scheme: "Stripe", Secrets: webhookSecrets}},
		"Secrets": {
			sig{}, sig{Secrets: antireplay.StaticSecrets{}}, sig{Secrets: antireplay.SecretsFunc(nil)},
			sig{Secrets: (*antireplay.StaticSecrets)(nil)},
			sig{Secrets: antireplay.StaticSecrets{"acme": nil}}, sig{Secrets: antireplay.StaticSecrets{"acme": []byte("hunter2")}},
			sig{Secrets: antireplay.StaticSecrets{"": secret}}, sig{Secrets: antireplay.RotatingSecrets{"acme": {}}},
			sig{Secrets: antireplay.RotatingSecrets{"acme": {secret, {}}}},
			webhook{Scheme: "github"}, webhook{Scheme: "github", Secrets: []string{""}},
			webhook{Scheme: "github", Secrets: []string{"hunter2"}},
			webhook{Scheme: "stripe", Secrets: []string{webhookSecret + "\n"}},
			webhook{Scheme: "standard", Secrets: []string{"whsec_hunter2, which is not base64"}},
		},
		"Scheme": {webhook{}, webhook{Scheme: "slack"}, sig{Secrets: secrets, Scheme: antireplay.RFC9421{Headers: []string{"a b"}}},
			sig{Secrets: secrets, Scheme: &antireplay.RFC9421{Tag: "é"}},
			sig{Secrets: secrets, Scheme: (*antireplay.Plain)(nil)}, sig{Secrets: secrets, Scheme: (*antireplay.RFC9421)(nil)}},
		"MaxAge": {sig{Secrets: secrets, MaxAge: 300}, sig{Secrets: secrets, MaxAge: time.Hour},
			webhook{Scheme: "stripe", Secrets: webhookSecrets, MaxAge: -1}},
		"MaxSkew":   {sig{Secrets: secrets, MaxSkew: -time.Second}},
		"MaxBody":   {sig{Secrets: secrets, MaxBody: -1}, webhook{Scheme: "stripe", Secrets: webhookSecrets, MaxBody: -1}},
		"Origin":    {sig{Secrets: secrets, Origin: "api.example.com"}, sig{Secrets: secrets, Origin: "https://api.example.com/v1"}},
		"Prefix":    {sig{Secrets: secrets, Prefix: "partner"}, sig{Secrets: secrets, Prefix: "/a?b"}},
		"Retention": {webhook{Scheme: "stripe", Secrets: webhookSecrets, Retention: time.Minute}},
		"Lease":     {webhook{Scheme: "stripe", Secrets: webhookSecrets, Lease: 30}},
	} {
		for i, guard := range guards {
			_, err := weirtest.NewEngine(t, middleware.Config{}).Chain("test", guard)
			if fieldErr, ok := errors.AsType[*middleware.FieldError](err); !ok || fieldErr.Field != field ||
				strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s, guard %d: %v", field, i, err)
			}
		}
	}
}
