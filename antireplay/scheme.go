package antireplay

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"
)

// A Scheme is a wire format for signatures. [RFC9421] and [Plain] are built in.
// Implement it for clients that already use another format.
//
// A scheme only parses and formats headers. The guard looks up secrets, computes
// and compares the HMAC-SHA256, checks the time and consumes the nonce.
type Scheme interface {
	// Read returns the unverified signatures of m, or none if m is unsigned. An
	// error counts as a strike, and its text is sent to the client.
	Read(m Message) ([]Claim, error)
	// Write adds a signature to m.Header. computeMAC returns the HMAC of text.
	Write(m Message, body []byte, params SignatureParams, computeMAC func(text []byte) []byte) error
}

// SignatureParams are the key ID, nonce and times of a signature.
type SignatureParams struct {
	// KeyID and Nonce have 1 to 256 printable ASCII characters.
	KeyID, Nonce string
	Created      time.Time
	// Expires is the expiry time that the client chose, or zero.
	Expires time.Time
}

// A Claim is an unverified signature.
type Claim struct {
	SignatureParams
	// MAC is the decoded signature.
	MAC []byte
	// Text returns the input of the MAC. It must unambiguously encode all SignatureParams
	// and the request's method, host, target and body.
	Text func(body []byte) []byte
	// MatchesBody is for a scheme that signs a digest header instead of the body. It
	// compares the body with that digest. If it is set, Text receives no body, and a
	// forged request is refused before its body is read.
	MatchesBody func(body []byte) bool
}

const maxIDLength = 256

func (p *SignatureParams) validate() error {
	return cmp.Or(validateID("key ID", p.KeyID), validateID("nonce", p.Nonce))
}

func validateID(name, value string) error {
	if value == "" || len(value) > maxIDLength || !isPrintableASCII(value) {
		return fmt.Errorf("the %s must have 1 to %d printable ASCII characters", name, maxIDLength)
	}
	return nil
}

func isPrintableASCII(s string) bool {
	for i := range len(s) {
		if s[i] < ' ' || s[i] > '~' {
			return false
		}
	}
	return true
}

// parseUnixSeconds accepts at most 11 digits. That excludes overflow, and timestamps
// in milliseconds, which are a common client error.
func parseUnixSeconds(name, text string) (time.Time, error) {
	seconds, err := strconv.ParseUint(text, 10, 63)
	if err != nil || len(text) > 11 {
		return time.Time{}, fmt.Errorf("%s must be a time in Unix seconds, got %.20q", name, text)
	}
	return time.Unix(int64(seconds), 0), nil
}

func computeHMAC(secret []byte, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, secret)
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}
