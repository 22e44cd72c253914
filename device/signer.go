package device

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"time"
)

// A token, the cookie's value, is an ID and its authentication tag, each in base64.
// The ID is the Unix time of issue (5 bytes) and 10 random bytes.
const (
	idBytes, idChars   = 15, 20
	tagBytes, tagChars = 15, 20
)

var encoding = base64.RawURLEncoding

// A signer is the secret key that authenticates tokens.
type signer [32]byte

func (s *signer) issueToken(now time.Time) string {
	var raw [idBytes]byte
	_, _ = rand.Read(raw[5:]) // never fails
	raw[0] = byte(now.Unix() >> 32)
	binary.BigEndian.PutUint32(raw[1:], uint32(now.Unix()))
	id := encoding.EncodeToString(raw[:])
	tag := s.computeTag(id)
	return id + string(tag[:])
}

func (s *signer) verifyToken(token string) (id string, issuedAt time.Time, ok bool) {
	if len(token) != idChars+tagChars {
		return "", issuedAt, false
	}
	id = token[:idChars]
	if tag := s.computeTag(id); subtle.ConstantTimeCompare(tag[:], []byte(token[idChars:])) != 1 {
		return "", issuedAt, false
	}
	var raw [idBytes]byte
	_, _ = encoding.Decode(raw[:], []byte(id)) // the tag proves that issueToken encoded it
	return id, time.Unix(int64(raw[0])<<32|int64(binary.BigEndian.Uint32(raw[1:])), 0), true
}

// computeTag returns SHA-256 of the key and id. The input has a fixed length and the output
// is truncated, so HMAC would add no security, only allocations and three more blocks.
func (s *signer) computeTag(id string) (tag [tagChars]byte) {
	var input [len(s) + idChars]byte
	copy(input[copy(input[:], s[:]):], id)
	sum := sha256.Sum256(input[:])
	encoding.Encode(tag[:], sum[:tagBytes])
	return tag
}
