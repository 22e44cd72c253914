package antireplay_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/weir/weir/antireplay"
)

// A fakeProvider builds the deliveries of a webhook provider.
type fakeProvider struct {
	scheme      antireplay.WebhookScheme
	newDelivery func(secret, event string, now time.Time) *http.Request
}

var fakeProviders = []fakeProvider{
	{antireplay.StandardWebhooks, newStandardDelivery},
	{antireplay.Stripe, stripeDelivery},
	{antireplay.GitHub, newGitHubDelivery},
}

func computeHMAC(key []byte, text string) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func newPost(body string, headers ...string) *http.Request {
	req := httptest.NewRequest(http.MethodPost, "/hooks/stripe", strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Add(headers[i], headers[i+1])
	}
	return req
}

func newStandardDelivery(secret, event string, now time.Time) *http.Request {
	key, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
	const body = `{"type":"paid"}`
	mac := computeHMAC(key, fmt.Sprintf("%s.%d.%s", event, now.Unix(), body))
	encode := base64.StdEncoding.EncodeToString
	return newPost(body, "Webhook-Id", event, "Webhook-Timestamp", fmt.Sprint(now.Unix()),
		"Webhook-Signature", "v1a,AAAA v1,"+encode(make([]byte, 32))+" v1,"+encode(mac))
}

// stripeDelivery changes the body between attempts, as Stripe may.
func stripeDelivery(secret, event string, now time.Time) *http.Request {
	body := fmt.Sprintf(`{"data":{"id":"cus_1"},"id":%q,"pending_webhooks":%d}`, event, now.Unix())
	mac := computeHMAC([]byte(secret), fmt.Sprintf("%d.%s", now.Unix(), body))
	return newPost(body, "Stripe-Signature", fmt.Sprintf("t=%d,v1=%x,v1=%x,v0=00", now.Unix(), make([]byte, 32), mac))
}

// newGitHubDelivery changes the delivery ID, as an attacker can in a replay.
func newGitHubDelivery(secret, event string, _ time.Time) *http.Request {
	body := fmt.Sprintf(`{"after":%q}`, event)
	return newPost(body, "X-GitHub-Delivery", uuid.NewString(),
		"X-Hub-Signature-256", fmt.Sprintf("sha256=%x", computeHMAC([]byte(secret), body)))
}
