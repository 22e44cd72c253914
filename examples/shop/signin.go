package main

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"fmt"
	"math/big"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/decision"
)

const (
	resendCooldown = time.Minute
	codeTTL        = 5 * time.Minute
)

func (s *shop) sendCode(w http.ResponseWriter, r *http.Request) {
	to, _ := decision.Key(r, phone)
	n, _ := rand.Int(rand.Reader, big.NewInt(1e6)) // rand.Reader does not fail
	code := fmt.Sprintf("%06d", n)
	if err := s.db.set(r.Context(), s.buildCodeKey(to), s.computeDigest(to+code), codeTTL); err != nil {
		writeDatabaseError(w, err) // a 503 means that nothing was sent, so the phone's quota is refunded
		return
	}
	fmt.Fprintf(s.config.smsOutput, "SMS to %s: Your code is %s.\n", to, code)
	w.Header().Set("Retry-After", strconv.Itoa(int(resendCooldown.Seconds())))
	writeJSON(w, map[string]string{"sent_to": to})
}

func (s *shop) checkCode(w http.ResponseWriter, r *http.Request) {
	number, _ := decision.Key(r, phone)
	code := strings.TrimSpace(r.PostFormValue("code"))
	if code == "" {
		writeProblem(w, http.StatusBadRequest, "send the code as a form field")
		return
	}
	expectedDigest, err := s.db.get(r.Context(), s.buildCodeKey(number))
	isCorrect := hmac.Equal([]byte(expectedDigest), []byte(s.computeDigest(number+code)))
	if isCorrect {
		// Of two concurrent requests with the correct code, only one deletes it.
		isCorrect, err = s.db.delete(r.Context(), s.buildCodeKey(number))
	}
	switch {
	case err != nil:
		writeDatabaseError(w, err)
	case !isCorrect:
		writeProblem(w, http.StatusUnauthorized, "the code is wrong, or has expired")
	default:
		signIn(w, number)
	}
}

// checkPassword accepts one account. A real site looks up the account and compares a password hash.
func checkPassword(w http.ResponseWriter, r *http.Request) {
	name, _ := decision.Key(r, account)
	password := r.PostFormValue("password")
	switch {
	case password == "":
		writeProblem(w, http.StatusBadRequest, "send the password as a form field")
	case subtle.ConstantTimeCompare([]byte(password), []byte("wonderland")) != 1 || name != "alice":
		writeProblem(w, http.StatusUnauthorized, "the name or the password is wrong")
	default:
		signIn(w, name)
	}
}

// signIn is where a real site starts a session. The guards treat its 200, and no
// other status, as a success.
func signIn(w http.ResponseWriter, user string) {
	writeJSON(w, map[string]string{"signed_in": user})
}

func (s *shop) buildCodeKey(number string) string { return "code:" + s.computeDigest(number) }

// computeDigest returns an HMAC, so that the database holds no phone numbers or codes in plain text.
func (s *shop) computeDigest(text string) string {
	mac := hmac.New(sha256.New, []byte(s.config.secret))
	mac.Write([]byte("sign-in " + text))
	return hex.EncodeToString(mac.Sum(nil))
}
