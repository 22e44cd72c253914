package antireplay

import (
	"cmp"
	"net/http"
	"time"

	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// signAgainHeader marks a 503 that a new signature resolves. It is a header
// because an application may replace the body of a refusal.
const signAgainHeader = "Sign-Again"

// mismatchDetail does not distinguish an unknown key ID from a wrong secret.
const mismatchDetail = "the signature does not match the request"

func newUnauthorizedRefusal(code, detail string, strike bool) middleware.Refusal {
	return middleware.Refusal{Status: http.StatusUnauthorized, Code: code, Detail: detail, Strike: strike,
		Header: http.Header{"Www-Authenticate": {"Signature"}}}
}

// newUnsignedRefusal is not a strike, because any web page can make its visitors send an unsigned request.
func newUnsignedRefusal() middleware.Refusal {
	return newUnauthorizedRefusal("missing_signature", "the request is not signed", false)
}

func newBadSignatureRefusal(detail string) middleware.Refusal {
	return newUnauthorizedRefusal("bad_signature", detail, true)
}

// newStaleRefusal is not a strike, because clock skew or a slow upload is not an attempt to guess a secret.
func newStaleRefusal() middleware.Refusal {
	return newUnauthorizedRefusal("stale_signature", "the signature is too old or in the future; check the signer's clock", false)
}

// newSignAgainRefusal refuses a request that was signed before the store's nonce history
// begins. The retry delay is the difference between those times, which a client with a slow
// clock must wait. If the store does not report it in op.Wait, now is the upper bound.
func newSignAgainRefusal(op *store.Op, now time.Time) middleware.Refusal {
	retryDelay := cmp.Or(op.Wait, now.Sub(op.IssuedAt.Time()).Truncate(time.Second))
	return middleware.Refusal{
		Status: http.StatusServiceUnavailable, Code: "sign_again", Header: http.Header{signAgainHeader: {"?1"}},
		Detail:     "the server cannot determine whether it has already received this request; sign it again",
		RetryAfter: max(time.Second, retryDelay),
	}
}
