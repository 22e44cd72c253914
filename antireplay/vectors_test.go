package antireplay_test

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

type vectors struct {
	Secret  []byte `json:"shared_secret_base64"`
	Base    string `json:"signature_base"`
	Request vectorRequest
	Cases   []struct {
		Name, Component, Value, Signature, Body, Secret string

		Valid    bool
		Request  vectorRequest
		Input    string `json:"signature_input"`
		Base     string `json:"signature_base"`
		MAC      string `json:"computed_hmac_sha256_base64"`
		Digest   string `json:"content_digest"`
		ID       string `json:"webhook_id"`
		Time     string `json:"webhook_timestamp"`
		Standard string `json:"webhook_signature"`
		Stripe   string `json:"stripe_signature"`
		GitHub   string `json:"x_hub_signature_256"`
		RejectAt int64  `json:"reject_at"`
	}
}

type vectorRequest struct {
	Method, Scheme, Host, Target string
	Headers                      [][2]string
}

func loadVectors(t *testing.T, name string) (v vectors) {
	t.Helper()
	text, err := os.ReadFile(testenv.FindData(t, "vectors/"+name+".json"))
	if err == nil {
		err = json.Unmarshal(text, &v)
	}
	if err != nil || len(v.Cases) == 0 {
		t.Fatalf("%d cases: %v", len(v.Cases), err)
	}
	return v
}

// parseMessage uses the parser of net/http, which unfolds header lines.
func (v vectorRequest) parseMessage(t *testing.T) antireplay.Message {
	t.Helper()
	var wire strings.Builder
	fmt.Fprintf(&wire, "%s %s HTTP/1.1\r\n", v.Method, v.Target)
	for _, field := range v.Headers {
		fmt.Fprintf(&wire, "%s: %s\r\n", field[0], field[1])
	}
	req, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire.String() + "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	return antireplay.Message{Method: req.Method, Scheme: v.Scheme, Host: cmp.Or(v.Host, req.Host), Target: req.RequestURI,
		Header: req.Header}
}

func TestRFC9421AppendixB(t *testing.T) {
	v := loadVectors(t, "rfc9421-appendix-b")
	for _, c := range v.Cases {
		base, err := antireplay.BuildSignatureBase(v.Request.parseMessage(t), c.Input)
		mac := base64.StdEncoding.EncodeToString(computeHMAC(v.Secret, base))
		if base != c.Base || mac != c.MAC && !strings.HasSuffix(c.Signature, "=:"+mac+":") {
			t.Errorf("%s: MAC %s, error %v, base\n%s", c.Name, mac, err, base)
		}
	}
}

func TestRFC9421Components(t *testing.T) {
	for _, c := range loadVectors(t, "rfc9421-components").Cases {
		base, err := antireplay.BuildSignatureBase(c.Request.parseMessage(t), "s=("+c.Component+")")
		if line, _, _ := strings.Cut(base, "\n"); line != c.Component+": "+c.Value {
			t.Errorf("%s: got %q, %v; expected %q", c.Component, line, err, c.Value)
		}
	}
}

func TestRFC9421Transformations(t *testing.T) {
	v := loadVectors(t, "rfc9421-transformations")
	for _, c := range v.Cases {
		m := c.Request.parseMessage(t)
		if base, err := antireplay.BuildSignatureBase(m, m.Header["Signature-Input"]...); err != nil || (base == v.Base) != c.Valid {
			t.Errorf("%s: error %v, base\n%s", c.Name, err, base)
		}
	}
}

func TestRFC9530Digests(t *testing.T) {
	for _, c := range loadVectors(t, "rfc9530-content-digest").Cases {
		if matches, err := antireplay.ParseContentDigest([]string{c.Digest}); err != nil || !matches([]byte(c.Body)) ||
			matches([]byte(c.Body+" ")) {
			t.Errorf("%s does not match exactly %q: %v", c.Digest, c.Body, err)
		}
	}
}

func TestWebhookVectors(t *testing.T) {
	for file, scheme := range map[string]antireplay.WebhookScheme{
		"standard-webhooks": antireplay.StandardWebhooks, "stripe-webhook": antireplay.Stripe, "github-webhook": antireplay.GitHub,
	} {
		for _, c := range loadVectors(t, file).Cases {
			stripeTime, _, _ := strings.Cut(strings.TrimPrefix(c.Stripe, "t="), ",")
			timestamp, _ := strconv.ParseInt(cmp.Or(c.Time, stripeTime, "1700000000"), 10, 64)
			s := newServer(t, weirtest.Backend{Clock: testenv.NewClock(time.Unix(timestamp, 0))},
				antireplay.Webhook{Name: file, Scheme: scheme, Secrets: []string{c.Secret}})
			headers := []string{"Webhook-Id", c.ID, "Webhook-Timestamp", c.Time, "Webhook-Signature", c.Standard,
				"Stripe-Signature", c.Stripe, "X-Hub-Signature-256", c.GitHub}
			s.Clock.Advance(100 * time.Second)
			sendCopy(s, newPost(c.Body+" ", headers...)).AssertStatus(t, 401, "bad_signature")
			sendCopy(s, newPost(c.Body, headers...)).AssertAdmitted(t)
			assertHandlerCalls(t, s, 1)
			if c.RejectAt != 0 {
				s.Clock.Set(time.Unix(c.RejectAt, 0))
				sendCopy(s, newPost(c.Body, headers...)).AssertStatus(t, 401, "stale_signature")
			}
		}
	}
}
