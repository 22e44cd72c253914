package antireplay

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"github.com/weir/weir/internal/validate"
)

// minSecretBytes resists brute force: one captured request is enough to test secrets offline.
const minSecretBytes = 16

// Secrets looks up the secrets of a key ID.
type Secrets interface {
	// Lookup returns the secrets that keyID may currently sign with: several during a
	// rotation, and none for an unknown or revoked ID. Secrets shorter than 16 bytes are
	// ignored. An error is treated as an outage, and results in a 503.
	//
	// It is called before verification, so keyID is untrusted, and a slow source needs a cache.
	Lookup(ctx context.Context, keyID string) ([][]byte, error)
}

// StaticSecrets maps each key ID to one secret. A guard copies it when its chain is built.
type StaticSecrets map[string][]byte

// Lookup implements [Secrets].
func (s StaticSecrets) Lookup(_ context.Context, keyID string) ([][]byte, error) {
	if secret, ok := s[keyID]; ok {
		return [][]byte{secret}, nil
	}
	return nil, nil
}

// RotatingSecrets maps each key ID to several valid secrets. A guard copies it when its chain is built.
type RotatingSecrets map[string][][]byte

// Lookup implements [Secrets].
func (s RotatingSecrets) Lookup(_ context.Context, keyID string) ([][]byte, error) {
	return s[keyID], nil
}

// SecretsFunc adapts a function to [Secrets].
type SecretsFunc func(ctx context.Context, keyID string) ([][]byte, error)

// Lookup implements [Secrets].
func (f SecretsFunc) Lookup(ctx context.Context, keyID string) ([][]byte, error) {
	return f(ctx, keyID)
}

// compileSecrets validates and copies StaticSecrets and RotatingSecrets.
func compileSecrets(secrets Secrets) (Secrets, error) {
	copied := RotatingSecrets{}
	switch s := secrets.(type) {
	case StaticSecrets:
		for id, secret := range s {
			copied[id] = [][]byte{secret}
		}
	case RotatingSecrets:
		for id, list := range s {
			copied[id] = slices.Clone(list)
		}
	default:
		if !validate.IsNil(s) {
			return s, nil
		}
	}
	if len(copied) == 0 {
		return nil, validate.Errorf("Secrets", "is not set")
	}
	for _, id := range slices.Sorted(maps.Keys(copied)) {
		if err := validateID("key ID", id); err != nil {
			return nil, validate.Errorf("Secrets", "is invalid: %v, got %q", err, id)
		}
		if len(copied[id]) == 0 {
			return nil, validate.Errorf("Secrets", "has no secret for key ID %q", id)
		}
		for i, secret := range copied[id] {
			if len(secret) < minSecretBytes {
				return nil, validate.Errorf("Secrets", "must have at least %d bytes each, got %d for key ID %q",
					minSecretBytes, len(secret), id)
			}
			copied[id][i] = bytes.Clone(secret)
		}
	}
	return copied, nil
}
