package antireplay

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strconv"
)

// Plain is a scheme for clients that have no RFC 9421 library. It uses the
// headers X-Key-Id, X-Timestamp (Unix seconds), X-Nonce and X-Signature. The
// signature is the HMAC, in hex, of seven lines with no line feed after the last:
//
//	POST
//	api.example.com
//	/orders?dry=1
//	<key ID>
//	<timestamp>
//	<nonce>
//	<SHA-256 of the body, in lower-case hex>
//
// No other header is signed, and there is no expiry time.
type Plain struct{}

// Read implements [Scheme].
func (Plain) Read(m Message) ([]Claim, error) {
	if m.Header["X-Signature"] == nil {
		return nil, nil
	}
	keyID, keyIDErr := getSingleHeader(m.Header, "X-Key-Id")
	timestamp, timestampErr := getSingleHeader(m.Header, "X-Timestamp")
	nonce, nonceErr := getSingleHeader(m.Header, "X-Nonce")
	signature, signatureErr := getSingleHeader(m.Header, "X-Signature")
	created, createdErr := parseUnixSeconds("X-Timestamp", timestamp)
	if err := cmp.Or(keyIDErr, timestampErr, nonceErr, signatureErr, createdErr); err != nil {
		return nil, err
	}
	mac, ok := decodeHexMAC(signature)
	if !ok {
		return nil, errors.New("X-Signature must be 64 hex digits")
	}
	buildText := func(body []byte) []byte {
		return buildPlainText(body, m.Method, m.Host, m.Target, keyID, timestamp, nonce)
	}
	return []Claim{{SignatureParams: SignatureParams{KeyID: keyID, Nonce: nonce, Created: created}, MAC: mac, Text: buildText}}, nil
}

// Write implements [Scheme].
func (Plain) Write(m Message, body []byte, params SignatureParams, computeMAC func([]byte) []byte) error {
	if !params.Expires.IsZero() {
		return errors.New("the plain scheme does not support Lifetime")
	}
	timestamp := strconv.FormatInt(params.Created.Unix(), 10)
	text := buildPlainText(body, m.Method, m.Host, m.Target, params.KeyID, timestamp, params.Nonce)
	m.Header.Set("X-Key-Id", params.KeyID)
	m.Header.Set("X-Timestamp", timestamp)
	m.Header.Set("X-Nonce", params.Nonce)
	m.Header.Set("X-Signature", hex.EncodeToString(computeMAC(text)))
	return nil
}

func buildPlainText(body []byte, lines ...string) []byte {
	text := make([]byte, 0, 256)
	for _, line := range lines {
		text = append(append(text, line...), '\n')
	}
	digest := sha256.Sum256(body)
	return hex.AppendEncode(text, digest[:])
}

func decodeHexMAC(text string) ([]byte, bool) {
	mac, err := hex.DecodeString(text)
	return mac, err == nil && len(mac) == sha256.Size
}
