package antireplay

import (
	"bytes"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
)

// parseContentDigest returns a function that compares a body with the header's
// sha-256 and sha-512 digests. Other algorithms are deprecated, and are ignored.
func parseContentDigest(lines []string) (matchesBody func(body []byte) bool, err error) {
	expected256, err256 := parseByteSequence(lines, "sha-256")
	expected512, err512 := parseByteSequence(lines, "sha-512")
	if err256 != nil || err512 != nil || expected256 == nil && expected512 == nil {
		return nil, errors.New("the Content-Digest header must have a sha-256 or sha-512 digest")
	}
	return func(body []byte) bool {
		return (expected256 == nil || bytes.Equal(expected256, new(sha256.Sum256(body))[:])) &&
			(expected512 == nil || bytes.Equal(expected512, new(sha512.Sum512(body))[:]))
	}, nil
}
