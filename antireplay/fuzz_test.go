package antireplay_test

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
)

// splice replaces length bytes of text at offset with replacement. It accepts any offset and length.
func splice(text string, offset uint16, length uint8, replacement string) string {
	start := int(offset) % (len(text) + 1)
	return text[:start] + replacement + text[min(start+int(length), len(text)):]
}

// addSpliceSeed adds a seed that applies two replacements, each an old and a new string, to wire.
func addSpliceSeed(f *testing.F, schemeIndex int, id, body, wire string, replacements [4]string) {
	f.Helper()
	args := []any{uint8(schemeIndex), id, body}
	for i := 0; i < len(replacements); i += 2 {
		if offset := strings.Index(wire, replacements[i]); offset >= 0 {
			args = append(args, uint16(offset), uint8(len(replacements[i])), replacements[i+1])
			wire = strings.Replace(wire, replacements[i], replacements[i+1], 1)
		} else {
			return // the replacement is for another scheme
		}
	}
	f.Add(args...)
}

func formatWire(requestLine string, header http.Header, body string) string {
	var lines strings.Builder
	_ = header.Write(&lines)
	return requestLine + " HTTP/1.1\r\nHost: example.com\r\n" + lines.String() + "\r\n" + body
}

// parseWire parses a request as a server does. All bytes after the headers are the body.
func parseWire(wire string) (*http.Request, error) {
	reader := bufio.NewReader(strings.NewReader(wire))
	req, err := http.ReadRequest(reader)
	if err == nil {
		req.RemoteAddr, req.Body, req.ContentLength = "192.0.2.1:4000", io.NopCloser(reader), -1
	}
	return req, err
}

// assertHandledOnce sends the original and the mutated request in both orders. Each time the
// handler must run exactly once, and describe must return the expected value for its request.
func assertHandledOnce(t *testing.T, guard middleware.Guard, original, mutated, expected string, describe func(*http.Request) string) {
	for _, wires := range [][]string{{original, mutated}, {mutated, original}} {
		s := weirtest.NewServer(t, weirtest.NewMemoryBackend(t), guard)
		s.Handler = func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if got := describe(r) + " " + string(body); got != expected {
				t.Errorf("the handler received %q, expected %q", got, expected)
			}
		}
		for _, wire := range wires {
			if req, err := parseWire(wire); err == nil {
				response := weirtest.Send(s, req)
				if response.Code >= 500 && response.ProblemCode != "sign_again" {
					t.Fatalf("got %d %s for %q", response.Code, response.Body, wire)
				}
			}
			if calls := s.HandlerCalls.Load(); calls > 1 || calls == 0 && wire == original {
				t.Fatalf("got %d handler calls after %q in %q, expected 1", calls, wire, wires)
			}
		}
	}
}

// validID matches the nonces and webhook IDs that are valid and that a header transmits unchanged.
var validID = regexp.MustCompile(`^[!-~]([ -~]{0,254}[!-~])?$`)

// FuzzSignatureHeaders checks that a signed request is admitted, and that no mutation
// of it is admitted with other content or in addition to it.
func FuzzSignatureHeaders(f *testing.F) {
	schemes := []antireplay.Scheme{antireplay.RFC9421{}, antireplay.Plain{}}
	signWire := func(t testing.TB, scheme antireplay.Scheme, nonce, body string) string {
		m := antireplay.Message{Method: http.MethodPut, Scheme: "http", Host: "example.com", Target: "/f?v=1", Header: http.Header{}}
		params := antireplay.SignatureParams{KeyID: "acme", Nonce: nonce, Created: weirtest.StartTime}
		if err := scheme.Write(m, []byte(body), params, newMACFunc(secret)); err != nil {
			t.Fatal(err)
		}
		return formatWire("PUT /f?v=1", m.Header, body)
	}
	for i, scheme := range schemes {
		for _, replacements := range [][4]string{
			{}, {"n1", "n2"}, {"acme", "zeta"}, {"1893974400", "01893974400"}, {"v=1", "v=2"}, {"\r\n\r\nx", "\r\n\r\ny"},
			{"example.com", "EXAMPLE.com:80"}, {"/f", "http://example.com/f"},
			{"sig1=:", "b=:", "sig1=(", "b=( "}, {`"n1"`, `"n2";nonce="n1"`}, {`"n1"`, `"n1";nonce="n2"`},
			{"sig1=(", `a=("@method");created=1893974400;keyid="acme";nonce="n2", sig1=(`, "sig1=:", "a=:AAAA:, sig1=:"},
			{"sha-256=", "md5=:AAAA:, sha-256="}, {"X-Nonce", "X-Nonce: n2\r\nX-Nonce"},
		} {
			addSpliceSeed(f, i, "n1", "x", signWire(f, scheme, "n1", "x"), replacements)
		}
		addSpliceSeed(f, i, `a"b\c;d,e)`, "", "", [4]string{})
	}
	f.Fuzz(func(t *testing.T, schemeIndex uint8, nonce, body string,
		offset1 uint16, length1 uint8, text1 string, offset2 uint16, length2 uint8, text2 string) {
		if !validID.MatchString(nonce) {
			t.Skip()
		}
		guard := antireplay.Signature{Name: "signed", Secrets: secrets, Scheme: schemes[int(schemeIndex)%len(schemes)]}
		original := signWire(t, guard.Scheme, nonce, body)
		mutated := splice(splice(original, offset1, length1, text1), offset2, length2, text2)
		assertHandledOnce(t, guard, original, mutated, "acme PUT example.com /f?v=1 "+body, func(r *http.Request) string {
			signer, _ := decision.Key(r, antireplay.Signer)
			host := strings.TrimSuffix(strings.TrimSuffix(strings.ToLower(r.Host), ":80"), ":443")
			return strings.Join([]string{signer, r.Method, host, r.URL.RequestURI()}, " ")
		})
	})
}

// FuzzWebhookHeaders checks that a signed delivery of each provider is admitted, and that no
// mutation of it is admitted with another body or event ID, or in addition to it.
func FuzzWebhookHeaders(f *testing.F) {
	schemes := []antireplay.WebhookScheme{antireplay.StandardWebhooks, antireplay.Stripe, antireplay.GitHub}
	signWire := func(scheme antireplay.WebhookScheme, id, body string) string {
		header, timestamp := http.Header{}, fmt.Sprint(weirtest.StartTime.Unix())
		switch scheme {
		case antireplay.StandardWebhooks:
			key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(webhookSecret, "whsec_"))
			header.Set("Webhook-Id", id)
			header.Set("Webhook-Timestamp", timestamp)
			header.Set("Webhook-Signature", "v1,"+base64.StdEncoding.EncodeToString(computeHMAC(key, id+"."+timestamp+"."+body)))
		case antireplay.Stripe:
			header.Set("Stripe-Signature", fmt.Sprintf("t=%s,v1=%x", timestamp, computeHMAC([]byte(webhookSecret), timestamp+"."+body)))
		case antireplay.GitHub:
			header.Set("X-GitHub-Delivery", id)
			header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", computeHMAC([]byte(webhookSecret), body)))
		}
		return formatWire("POST /hook", header, body)
	}
	for i, scheme := range schemes {
		for _, body := range []string{`{"data":{"id":"c1"},"id":"e1"}`, "a.1893974400.b", ""} {
			for _, replacements := range [][4]string{
				{}, {"e1", "e2"}, {"1893974400", "01893974400"}, {"v1,", "v1,AAAA v2,a v1,"}, {",v1=", ",t=1893974401,v1=00, v1="},
				{"Webhook-Id", "Svix-Id: e2\r\nWebhook-Id"}, {"Webhook-Signature", "Svix-Signature"}, {"sha256=", "sha1="},
				{"e1", "e1.1893974400.a", "\r\n\r\na.1893974400.", "\r\n\r\n"}, // moves signed bytes from the body to the ID
			} {
				addSpliceSeed(f, i, "e1", body, signWire(scheme, "e1", body), replacements)
			}
		}
	}
	embeddedTimestamp := regexp.MustCompile(`\.\d{10}`)
	f.Fuzz(func(t *testing.T, schemeIndex uint8, id, body string,
		offset1 uint16, length1 uint8, text1 string, offset2 uint16, length2 uint8, text2 string) {
		if !validID.MatchString(id) || embeddedTimestamp.MatchString(id) {
			t.Skip()
		}
		guard := antireplay.Webhook{Name: "event", Scheme: schemes[int(schemeIndex)%len(schemes)], Secrets: []string{webhookSecret}}
		original := signWire(guard.Scheme, id, body)
		mutated := splice(splice(original, offset1, length1, text1), offset2, length2, text2)
		assertHandledOnce(t, guard, original, mutated, id+" "+body, func(r *http.Request) string {
			switch {
			case guard.Scheme != antireplay.StandardWebhooks:
				return id // the body identifies the event
			case r.Header["Webhook-Signature"] == nil:
				return r.Header.Get("Svix-Id")
			}
			return r.Header.Get("Webhook-Id")
		})
	})
}
