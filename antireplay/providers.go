package antireplay

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/weir/weir/internal/validate"
)

// A WebhookScheme is the signature format of a webhook provider.
type WebhookScheme string

const (
	// StandardWebhooks is the scheme of standardwebhooks.com, with headers named
	// webhook-* or svix-*. The webhook-id identifies an event.
	StandardWebhooks WebhookScheme = "standard"
	// Stripe is the scheme of Stripe-Signature. The id in the body identifies an event.
	Stripe WebhookScheme = "stripe"
	// GitHub is the scheme of X-Hub-Signature-256. The body identifies an event,
	// because the delivery ID is not signed.
	GitHub WebhookScheme = "github"
)

const day = 24 * time.Hour

type webhookProvider struct {
	// parseHeaders returns nil for an unsigned request.
	parseHeaders    func(http.Header) (*delivery, error)
	hasBase64Secret bool
	retention       time.Duration
	maxBody         int64
}

var webhookProviders = map[WebhookScheme]webhookProvider{
	StandardWebhooks: {parseHeaders: parseStandardHeaders, hasBase64Secret: true, retention: 4 * day, maxBody: 4 << 20},
	Stripe:           {parseHeaders: parseStripeHeaders, retention: 4 * day, maxBody: 4 << 20},
	GitHub:           {parseHeaders: parseGitHubHeaders, retention: 30 * day, maxBody: 25 << 20},
}

// A delivery holds the unverified contents of a webhook's headers.
type delivery struct {
	signedPrefix string    // the signed text is signedPrefix followed by the body
	macs         [][]byte  // one for each of the provider's secrets
	timestamp    time.Time // zero if the provider sends none
	getEventID   func(verifiedBody []byte) string
}

func (p webhookProvider) decodeSecrets(secrets []string) ([][]byte, error) {
	if len(secrets) == 0 {
		return nil, validate.Errorf("Secrets", "is not set")
	}
	keys := make([][]byte, len(secrets))
	for i, secret := range secrets {
		key, ok := []byte(secret), true
		if p.hasBase64Secret {
			key, ok = decodeBase64(strings.TrimPrefix(secret, "whsec_"))
		}
		switch {
		case secret != strings.Trim(secret, " \t\r\n\ufeff"):
			return nil, validate.Errorf("Secrets", "has leading or trailing white space in secret %d", i+1)
		case !ok:
			return nil, validate.Errorf("Secrets", `must be "whsec_" followed by base64, and secret %d is not`, i+1)
		case len(key) < minWebhookSecretBytes:
			return nil, validate.Errorf("Secrets", "must have at least %d bytes each, got %d in secret %d",
				minWebhookSecretBytes, len(key), i+1)
		}
		keys[i] = key
	}
	return keys, nil
}

// embeddedTimestampPattern matches an ID that contains a timestamp. With one, an attacker
// could split a captured "id.timestamp.body" at a later dot and send it as a new event.
// The specification forbids all dots in IDs, but other dots are harmless.
var embeddedTimestampPattern = regexp.MustCompile(`\.\d{10,11}(\.|$)`)

func parseStandardHeaders(h http.Header) (*delivery, error) {
	signatureHeader, idHeader, timestampHeader := "Webhook-Signature", "Webhook-Id", "Webhook-Timestamp"
	if h[signatureHeader] == nil {
		signatureHeader, idHeader, timestampHeader = "Svix-Signature", "Svix-Id", "Svix-Timestamp"
	}
	if h[signatureHeader] == nil {
		return nil, nil
	}
	signatures, signaturesErr := getSingleHeader(h, signatureHeader)
	id, idErr := getSingleHeader(h, idHeader)
	seconds, secondsErr := getSingleHeader(h, timestampHeader)
	timestamp, timestampErr := parseUnixSeconds(timestampHeader, seconds)
	if err := cmp.Or(signaturesErr, idErr, validateID("webhook ID", id), secondsErr, timestampErr); err != nil {
		return nil, err
	}
	if embeddedTimestampPattern.MatchString(id) {
		return nil, errors.New("the webhook ID must not have a timestamp after a dot")
	}
	d := &delivery{signedPrefix: id + "." + seconds + ".", timestamp: timestamp, getEventID: func([]byte) string { return id }}
	for signature := range strings.FieldsSeq(signatures) {
		text, isV1 := strings.CutPrefix(signature, "v1,")
		if mac, ok := decodeBase64(text); isV1 && ok && len(mac) == sha256.Size {
			d.macs = append(d.macs, mac)
		}
	}
	if d.macs == nil {
		return nil, errors.New(signatureHeader + " has no v1 signature")
	}
	return d, nil
}

func parseStripeHeaders(h http.Header) (*delivery, error) {
	const name = "Stripe-Signature"
	if h[name] == nil {
		return nil, nil
	}
	pairs, err := getSingleHeader(h, name)
	if err != nil {
		return nil, err
	}
	d, seconds := &delivery{getEventID: getStripeEventID}, ""
	for pair := range strings.SplitSeq(pairs, ",") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); key {
		case "t":
			seconds = value
		case "v1":
			if mac, ok := decodeHexMAC(value); ok {
				d.macs = append(d.macs, mac)
			}
		}
	}
	if d.macs == nil {
		return nil, errors.New(name + " has no v1 signature")
	}
	d.signedPrefix = seconds + "."
	d.timestamp, err = parseUnixSeconds("t in "+name, seconds)
	return d, err
}

// getStripeEventID stops decoding at the member "id", which Stripe sends first.
func getStripeEventID(body []byte) string {
	decoder := json.NewDecoder(bytes.NewReader(body))
	for firstToken, _ := decoder.Token(); firstToken == json.Delim('{') && decoder.More(); {
		var value json.RawMessage
		key, err := decoder.Token()
		if err != nil || decoder.Decode(&value) != nil {
			break
		}
		if id := ""; key == "id" && json.Unmarshal(value, &id) == nil && id != "" {
			return id
		}
	}
	return hashBody(body)
}

func parseGitHubHeaders(h http.Header) (*delivery, error) {
	const name = "X-Hub-Signature-256"
	if h[name] == nil {
		return nil, nil
	}
	signature, err := getSingleHeader(h, name)
	text, hasPrefix := strings.CutPrefix(signature, "sha256=")
	mac, ok := decodeHexMAC(text)
	if !hasPrefix || !ok {
		return nil, cmp.Or(err, errors.New(name+` must be "sha256=" followed by 64 hex digits`))
	}
	return &delivery{macs: [][]byte{mac}, getEventID: hashBody}, nil
}

// hashBody identifies an event without an ID. The MAC cannot, because it changes with the secret.
func hashBody(body []byte) string {
	digest := sha256.Sum256(body)
	return string(digest[:])
}

// decodeBase64 accepts text with or without padding.
func decodeBase64(text string) ([]byte, bool) {
	value, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	return value, err == nil
}
