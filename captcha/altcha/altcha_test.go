package altcha_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	pow "github.com/altcha-org/altcha-lib-go/v2"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

type vectors struct {
	Derivations []struct {
		Algorithm, Nonce, Salt, DerivedKey string
		Cost, KeyLength                    int
		Counter                            uint32
	} `json:"derive_key"`
	Signed struct {
		Secret, DerivedKey string
		Counter            int
		Challenge          pow.Challenge
	} `json:"signed_challenge"`
	Computed struct {
		V1 struct{ Payload json.RawMessage }
		V2 struct {
			Secret    string
			KeySecret string `json:"key_secret"`
			FormValue string `json:"form_value"`
		}
	} `json:"computed_not_published"`
}

func loadVectors(t *testing.T) (v vectors) {
	text, err := os.ReadFile(testenv.FindData(t, "vectors/altcha.json"))
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &v); err != nil || len(v.Derivations) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	return v
}

func TestLibraryMatchesPublishedVectors(t *testing.T) {
	v := loadVectors(t)
	for _, d := range v.Derivations {
		deriveKey := pow.DeriveKeySHA()
		if strings.HasPrefix(d.Algorithm, "PBKDF2") {
			deriveKey = pow.DeriveKeyPBKDF2()
		}
		salt, _ := hex.DecodeString(d.Salt)
		nonce, _ := hex.DecodeString(d.Nonce)
		params := pow.ChallengeParameters{Algorithm: d.Algorithm, Cost: d.Cost, KeyLength: d.KeyLength}
		key, err := deriveKey(params, salt, binary.BigEndian.AppendUint32(nonce, d.Counter))
		if err != nil || hex.EncodeToString(key) != d.DerivedKey {
			t.Errorf("%s at cost %d: got %x, %v", d.Algorithm, d.Cost, key, err)
		}
	}
	result, err := pow.VerifySolution(pow.VerifySolutionOptions{
		Challenge: v.Signed.Challenge, Solution: pow.Solution{Counter: v.Signed.Counter, DerivedKey: v.Signed.DerivedKey},
		CounterMode: pow.CounterModeString, DeriveKey: pow.DeriveKeyPBKDF2(), HMACSignatureSecret: v.Signed.Secret,
	})
	if err != nil || !result.Verified {
		t.Errorf("the signed challenge: %+v, %v", result, err)
	}
}

func TestVerifyAnswerVectors(t *testing.T) {
	v := loadVectors(t).Computed
	if ticket, err := altcha.VerifyWithSecrets(v.V2.Secret, v.V2.KeySecret, v.V2.FormValue); err != nil ||
		ticket.Expires.UTC().Year() != 2100 {
		t.Errorf("got %+v, %v", ticket, err)
	}
	for name, args := range map[string][3]string{
		"another secret":     {"other", v.V2.KeySecret, v.V2.FormValue},
		"another key secret": {v.V2.Secret, "other", v.V2.FormValue},
		"protocol v1":        {v.V2.Secret, v.V2.KeySecret, base64.StdEncoding.EncodeToString(v.V1.Payload)},
	} {
		if _, err := altcha.VerifyWithSecrets(args[0], args[1], args[2]); !errors.Is(err, captcha.ErrWrong) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func BenchmarkIssue(b *testing.B) {
	c := &altcha.Captcha{PerMinute: 1 << 30}
	weirtest.NewServer(b, weirtest.Backend{}, captcha.Challenge{Name: "human", Verifier: c})
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	for b.Loop() {
		c.ServeHTTP(httptest.NewRecorder(), r)
	}
}
