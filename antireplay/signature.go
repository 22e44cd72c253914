package antireplay

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

const (
	defaultMaxAge = 5 * time.Minute
	// nonceTTL is how long every guard stores a nonce, and the upper bound of MaxAge. If a
	// guard stored it only for its own MaxAge, the request could be replayed to a guard
	// with a longer MaxAge, such as the same guard after a deployment.
	nonceTTL = 15 * time.Minute
	// maxClaims is the maximum number of signatures in one request.
	maxClaims = 8
)

var errTooManyClaims = fmt.Errorf("the request has more than %d signatures", maxClaims)

// Signer is the key ID whose signature a [Signature] guard has verified.
var Signer = keyfunc.Provided("signer", keyfunc.Traits{Loggable: true, Credential: true})

// Signature admits a request at most once, and only if it is recent and signed
// with HMAC-SHA256 over its method, host, path, query and body.
//
// An invalid signature or a replay is a strike. The response is 503 if the store is down
// or may have lost the request's nonce. Allow lists do not exempt requests from this guard.
type Signature struct {
	Name    string
	Secrets Secrets
	// Scheme is the wire format. The default is [RFC9421].
	Scheme Scheme
	// MaxAge is the maximum time from signing until the entire request has been
	// received. The default is 5 minutes, and the maximum is 15.
	MaxAge time.Duration
	// MaxSkew is how far a client's clock may be ahead. The default is 30 seconds,
	// and the maximum is 15 minutes.
	MaxSkew time.Duration
	// MaxBody is the maximum body size in bytes. The default is the engine's MaxBody.
	MaxBody int64
	// Origin is the scheme and host that clients sign, such as "https://api.example.com".
	// Set it if a proxy changes the Host header, or to refuse requests that were signed
	// for another host. The default is the request's scheme and host.
	Origin string
	// Prefix is the path prefix that a proxy strips, such as "/partner". It is not
	// needed for [net/http.StripPrefix] or a mounted router.
	Prefix string
}

// Compile implements [middleware.Guard].
func (g Signature) Compile(setup middleware.Setup) (middleware.Rule, error) {
	g.MaxAge = cmp.Or(g.MaxAge, defaultMaxAge)
	g.MaxSkew = cmp.Or(g.MaxSkew, 30*time.Second)
	g.Scheme = cmp.Or[Scheme](g.Scheme, RFC9421{})
	var secretsErr, schemeErr error
	g.Secrets, secretsErr = compileSecrets(g.Secrets)
	if validate.IsNil(g.Scheme) {
		schemeErr = validate.Errorf("Scheme", "is a nil %T", g.Scheme)
	} else if scheme, ok := g.Scheme.(interface{ validate() error }); ok {
		schemeErr = scheme.validate()
	}
	origin, originErr := parsePublicOrigin(g.Origin, g.Prefix)
	s := &signatureRule{Signature: g, engine: setup.Engine, origin: origin, dummySecret: []byte(rand.Text())}
	rule := middleware.Rule{
		Name: g.Name, Stage: middleware.StageVerify, Provides: []keyfunc.Key{Signer}, Failure: middleware.FailClosed,
		Meter: store.Meter{Kind: store.Counter, Class: store.ClassNonce, ChargeOnRefusal: true},
		Check: s.checkRequest, BuildRefusal: s.buildRefusal,
	}
	return rule, cmp.Or(secretsErr, schemeErr,
		validate.Duration("MaxAge", g.MaxAge, time.Second, nonceTTL),
		validate.Duration("MaxSkew", g.MaxSkew, time.Second, nonceTTL),
		validate.Range("MaxBody", g.MaxBody, 0, math.MaxInt64), originErr)
}

// A signatureRule is a compiled Signature.
type signatureRule struct {
	Signature
	engine      *middleware.Engine
	origin      publicOrigin
	dummySecret []byte // makes an unknown key ID take as long to verify as a known one
}

func (s *signatureRule) checkRequest(r *middleware.Request) {
	if r.IsInspection() {
		return
	}
	message := s.origin.buildMessage(r.HTTP())
	claims, ok := s.readClaims(r, message)
	if !ok {
		return
	}
	if claims, ok = s.verifyClaims(r, message, claims); !ok {
		return
	}
	// Check the time again, because reading the body may have been slow.
	if slices.ContainsFunc(claims, func(c Claim) bool { return !s.isFresh(c) }) {
		r.Refuse(newStaleRefusal())
		return
	}
	r.Provide(Signer, claims[0].KeyID)
	// Consume every valid signature's nonce. Otherwise a replay could omit the consumed one.
	for i, c := range claims {
		if !slices.ContainsFunc(claims[:i], func(other Claim) bool { return other.KeyID == c.KeyID && other.Nonce == c.Nonce }) {
			s.consumeNonce(r, c.SignatureParams, len(claims) == 1)
		}
	}
}

// readClaims runs the checks that need neither a secret nor the body. If it returns false, it has refused r.
func (s *signatureRule) readClaims(r *middleware.Request, message Message) ([]Claim, bool) {
	claims, err := s.Scheme.Read(message)
	if len(claims) > maxClaims {
		err = errTooManyClaims
	}
	if len(claims) == 1 && err == nil {
		err = claims[0].validate()
	}
	switch {
	case err != nil:
		r.Refuse(newBadSignatureRefusal(err.Error()))
	case len(claims) == 0:
		r.Refuse(newUnsignedRefusal())
	case !slices.ContainsFunc(claims, s.isFresh):
		r.Refuse(newStaleRefusal())
	default:
		return slices.DeleteFunc(claims, func(c Claim) bool { return c.validate() != nil }), true
	}
	return nil, false
}

func (s *signatureRule) isFresh(c Claim) bool {
	now := s.engine.Now()
	age := now.Sub(c.Created)
	return -s.MaxSkew <= age && age <= s.MaxAge && (c.Expires.IsZero() || now.Before(c.Expires))
}

// verifyClaims returns the valid claims, and refuses r if there are none. Invalid claims
// are otherwise ignored, because they may be intended for another recipient.
func (s *signatureRule) verifyClaims(r *middleware.Request, message Message, claims []Claim) (valid []Claim, ok bool) {
	valid, detail := claims[:0], mismatchDetail
	var cause error
	for _, c := range claims {
		secrets, err := s.Secrets.Lookup(r.HTTP().Context(), c.KeyID)
		if err != nil {
			r.Refuse(middleware.Unavailable("secrets_unavailable", err))
			return nil, false
		}
		var body []byte
		if c.MatchesBody == nil {
			if body, ok = r.Body(s.MaxBody); !ok {
				return nil, false
			}
		}
		if !s.verifyMAC(secrets, c.Text(body), c.MAC) {
			if slices.ContainsFunc(secrets, func(secret []byte) bool { return 0 < len(secret) && len(secret) < minSecretBytes }) {
				cause = fmt.Errorf("ignored a secret of key ID %q that is shorter than %d bytes", c.KeyID, minSecretBytes)
			}
			continue
		}
		if c.MatchesBody != nil {
			if body, ok = r.Body(s.MaxBody); !ok {
				return nil, false
			}
			if !c.MatchesBody(body) {
				detail = "the body does not match the signed digest"
				continue
			}
		}
		valid = append(valid, c)
	}
	if len(valid) == 0 {
		refusal := newBadSignatureRefusal(detail)
		// The usual cause is a proxy that changes the host.
		refusal.Cause = cmp.Or(cause, fmt.Errorf("the signature was checked for origin %.100q", message.Scheme+"://"+message.Host))
		r.Refuse(refusal)
	}
	return valid, len(valid) > 0
}

func (s *signatureRule) verifyMAC(secrets [][]byte, text, mac []byte) bool {
	isUsable := func(secret []byte) bool { return len(secret) >= minSecretBytes }
	if !slices.ContainsFunc(secrets, isUsable) {
		computeHMAC(s.dummySecret, text)
	}
	return slices.ContainsFunc(secrets, func(secret []byte) bool {
		return isUsable(secret) && hmac.Equal(computeHMAC(secret, text), mac)
	})
}

// consumeNonce adds an op that stores the nonce until no guard could consider the request
// fresh. Signatures that share a nonce may have different times, so the times in params
// determine the expiry only if isOnlySignature is true.
func (s *signatureRule) consumeNonce(r *middleware.Request, params SignatureParams, isOnlySignature bool) {
	expiry := params.Created.Add(nonceTTL + time.Second)
	if !isOnlySignature {
		expiry = s.engine.Now().Add(s.MaxSkew + nonceTTL + time.Second)
	} else if !params.Expires.IsZero() && params.Expires.Before(expiry) {
		expiry = params.Expires
	}
	op := r.Take(1, 1)
	op.ID = s.engine.ID("signature\n" + params.KeyID + "\n" + params.Nonce)
	op.Member = computeOwnerID(s.engine, params.KeyID)
	op.IssuedAt, op.Deadlines[0] = store.TimeOf(params.Created), store.TimeOf(expiry)
}

// computeOwnerID returns the ID by which the store limits one owner's share of its nonce capacity.
func computeOwnerID(engine *middleware.Engine, owner string) uint64 {
	id := engine.ID(owner)
	return binary.LittleEndian.Uint64(id[:])
}

func (s *signatureRule) buildRefusal(op *store.Op, refusal *middleware.Refusal) {
	switch op.Verdict {
	case store.HistoryUnknown:
		*refusal = newSignAgainRefusal(op, s.engine.Now())
	case store.Expired:
		*refusal = newStaleRefusal()
	default:
		// Anyone who captured the request can replay it. A strike that is set on the
		// refusal, unlike one set on the meter, applies to the address and never to Signer.
		*refusal = newUnauthorizedRefusal("replayed", "this nonce has been used; sign each request with a new one", true)
	}
}
