package main

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

// highLimit is a limit that no load reaches.
const highLimit = 1_000_000_000

var (
	banGuard       = ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	quotaGuard     = ratelimit.Quota{Name: "g", Key: keyfunc.IP, Limit: highLimit, Period: ratelimit.Day}
	signatureGuard = antireplay.Signature{Name: "g", Secrets: antireplay.StaticSecrets{"acme": secret}}

	costColumns = []column{nsPerRequest, allocsPerRequest, bytesPerRequest}
)

// buildGuardRows returns the rows that measure each guard and each expensive key. They have no peers.
func buildGuardRows() []row {
	memorySinglePass := load{callers: 1, clients: 20_000, singlePass: true}
	redisSinglePass := load{callers: redisCallers, clients: 10_000, singlePass: true}
	return []row{
		{"guards-memory", "Each guard in memory, 1 caller", inMemory, costColumns, append(newCounterCandidates(serialLoad),
			newGuardCandidate("Adaptive", serialLoad, ratelimit.Adaptive{Name: "g"}),
			newGuardCandidate("Breaker", serialLoad, ratelimit.Breaker{Name: "g"}),
			candidate{"SlowBody, 1 KB body", measureSlowBody},
			newSignatureCandidate("Signature, 1 KB body", antireplay.RFC9421{}, 1<<10, load{callers: 1, clients: 30_000}),
			newSignatureCandidate("Signature, plain headers, 1 KB body", antireplay.Plain{}, 1<<10, load{callers: 1, clients: 30_000}),
			newSignatureCandidate("Signature, 1 MB body", antireplay.RFC9421{}, 1<<20, load{callers: 1, clients: 200}),
			newSMSChainCandidate(memorySinglePass),
			newSMSPresetCandidate(memorySinglePass),
		)},
		{"guards-redis", "Each guard on Redis, 64 callers", onRedis, redisColumns, append(newCounterCandidates(redisLoad),
			newSignatureCandidate("Signature, 1 KB body", antireplay.RFC9421{}, 1<<10, load{callers: redisCallers, clients: 20_000}),
			newSMSChainCandidate(redisSinglePass),
			newSMSPresetCandidate(redisSinglePass),
		)},
		{"keys", "Each key under a Window in memory, 1 caller", inMemory, costColumns, []candidate{
			newKeyCandidate("address", keyfunc.IP, serialLoad),
			newKeyCandidate("header", byUser.weirKey, serialLoad),
			newClaimCandidate(jwt.SigningMethodHS256),
			newClaimCandidate(jwt.SigningMethodRS256),
			newFieldCandidate("JSON field, 1 KB body", keyfunc.Field("phone"), serialLoad, "138%08d", 1<<10),
			newFieldCandidate("JSON field, 100 KB body", keyfunc.Field("phone"), load{callers: 1, clients: 10}, "138%08d", 100<<10),
			newFieldCandidate("phone in E.164", sms.Phone("phone", "CN"), memorySinglePass, "+86138%08d", 0),
			newFieldCandidate("phone in national format", sms.Phone("phone", "CN"), memorySinglePass, "138-%08d", 0),
		}},
	}
}

func newGuardCandidate(name string, l load, guards ...middleware.Guard) candidate {
	return candidate{name, func(f *fixture) sample { return l.measure(f, f.newChain(guards...)) }}
}

func newKeyCandidate(name string, key keyfunc.Key, l load) candidate {
	return newGuardCandidate(name, l, ratelimit.Window{Name: "g", Key: key, Limit: highLimit, Per: time.Minute})
}

// newCounterCandidates returns a candidate for each guard that keeps counters in the store.
func newCounterCandidates(l load) []candidate {
	ip, r := keyfunc.IP, oneRule[0]
	return []candidate{
		newGuardCandidate("Window", l, newWindow(r)),
		newGuardCandidate("Window and a ban", l, banGuard, newWindow(r)),
		newGuardCandidate("Window, counting failures only", l,
			ratelimit.Window{Name: "g", Key: ip, Limit: highLimit, Per: time.Minute, Count: ratelimit.Failures}),
		newGuardCandidate("Window with tiers and costs", l, ratelimit.Window{
			Name: "g", Key: ip, Limit: highLimit, Per: time.Minute,
			Tiers: ratelimit.Tiers{Key: byUser.weirKey, Limits: map[string]int{"user-00000001": 2 * highLimit}},
			Costs: ratelimit.Costs{Key: keyfunc.Route, Values: map[string]int{"/orders/{id}": 20}},
		}),
		newGuardCandidate("Fixed", l, newFixed(r)),
		newGuardCandidate("Bucket", l, newBucket(r)),
		newGuardCandidate("Quota", l, quotaGuard),
		newGuardCandidate("Queue, with no wait", l,
			ratelimit.Queue{Name: "g", Key: ip, Limit: highLimit, Per: time.Minute, MaxWait: time.Second}),
		newGuardCandidate("Concurrency", l, ratelimit.Concurrency{Name: "g", Key: ip, Limit: 4}),
		newGuardCandidate("Lock", l, ratelimit.Lock{Name: "g", Key: ip}),
		newGuardCandidate("Distinct", l, ratelimit.Distinct{Name: "g", Key: ip, Of: byUser.weirKey, Limit: 10, Per: time.Minute}),
	}
}

func measureSlowBody(f *fixture) sample {
	l, body, buffer, chain := serialLoad, make([]byte, 1<<10), make([]byte, 2<<10), f.newChain(ratelimit.SlowBody{Name: "g"})
	l.prepareRequest = func(c *caller, _ int) { c.setPostBody(body) }
	return l.measure(f, func(next http.Handler) http.Handler {
		return chain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if n, _ := r.Body.Read(buffer); n == len(body) {
				next.ServeHTTP(w, r)
			}
		}))
	})
}

func newSignatureCandidate(name string, scheme antireplay.Scheme, bodySize int, l load) candidate {
	return candidate{name, func(f *fixture) sample {
		guard := signatureGuard
		guard.Scheme = scheme
		chain := f.newChain(guard) // first, because a store refuses nonces that are older than itself
		l.singlePass, l.prepareRequest = true, presignRequests(f, scheme, bodySize, f.capClientCount(l.clients))
		return l.measure(f, chain)
	}}
}

// presignRequests signs one request per client in advance, so that signing is not timed.
func presignRequests(f *fixture, scheme antireplay.Scheme, bodySize, clientCount int) prepareFunc {
	body, headers := make([]byte, bodySize), make([]http.Header, clientCount)
	for i := range headers {
		r, err := http.NewRequest(http.MethodPost, "http://example.com"+requestPath, bytes.NewReader(body))
		requireNoError(f, err)
		requireNoError(f, antireplay.Credentials{KeyID: "acme", Secret: secret, Scheme: scheme}.Sign(r))
		headers[i] = r.Header
	}
	return func(c *caller, clientIndex int) {
		c.setPostBody(body)
		c.request.Header = headers[clientIndex]
	}
}

func newClaimCandidate(method jwt.SigningMethod) candidate {
	return candidate{"claim of a JWT, " + method.Alg(), func(f *fixture) sample {
		var signingKey, verificationKey any = secret, secret
		if method == jwt.SigningMethodRS256 {
			key, err := rsa.GenerateKey(rand.Reader, 2048)
			requireNoError(f, err)
			signingKey, verificationKey = key, &key.PublicKey
		}
		headerValues := make([][]string, 100)
		for i := range headerValues {
			claims := jwt.MapClaims{"sub": fmt.Sprint(i), "exp": time.Now().Add(time.Hour).Unix()}
			token, err := jwt.NewWithClaims(method, claims).SignedString(signingKey)
			requireNoError(f, err)
			headerValues[i] = []string{"Bearer " + token}
		}
		l := load{callers: 1, clients: len(headerValues)}
		l.prepareRequest = func(c *caller, clientIndex int) { c.request.Header["Authorization"] = headerValues[clientIndex] }
		key := keyfunc.JWT(keyfunc.JWTConfig{Algorithms: []string{method.Alg()}, Key: verificationKey}).Claim("sub")
		return newKeyCandidate("", key, l).measure(f)
	}}
}

func newFieldCandidate(name string, key keyfunc.Key, l load, phoneFormat string, paddingBytes int) candidate {
	return candidate{name, func(f *fixture) sample {
		return newKeyCandidate(name, key, l.withPhoneBodies(phoneFormat, paddingBytes)).measure(f)
	}}
}

// withPhoneBodies returns a load in which each client posts a JSON object with
// its own phone number, after about paddingBytes of other members.
func (l load) withPhoneBodies(phoneFormat string, paddingBytes int) load {
	const item = `{"id":12345,"name":"a line of an order"},`
	prefix, contentType := `{"items":[`+strings.Repeat(item, paddingBytes/len(item))+`{}],"phone":"`, []string{"application/json"}
	var bodies []byte
	for i := range l.clients {
		bodies = fmt.Appendf(append(bodies, prefix...), phoneFormat+`"}`, i)
	}
	bodySize := len(bodies) / l.clients
	l.prepareRequest = func(c *caller, clientIndex int) {
		c.setPostBody(bodies[clientIndex*bodySize:][:bodySize])
		c.request.Header["Content-Type"] = contentType
	}
	return l
}

func newSMSChainCandidate(l load) candidate {
	return candidate{"SMS chain: a ban, a cooldown, a quota and a captcha threshold", func(f *fixture) sample {
		provider := httptest.NewServer(http.NotFoundHandler()) // never called: no client reaches the threshold
		defer provider.Close()
		phone, verifier := sms.Phone("phone", "CN"), captcha.Turnstile{Secret: "unused", URL: provider.URL}
		return l.withPhoneBodies("138%08d", 0).measure(f, f.newChain(banGuard,
			ratelimit.Window{Name: "cooldown", Key: phone, Limit: 1, Per: time.Minute},
			ratelimit.Quota{Name: "daily", Key: phone, Limit: 10, Period: ratelimit.Day},
			captcha.Challenge{Name: "human", Key: keyfunc.IP, After: 2, Within: time.Hour, Verifier: verifier}))
	}}
}

func newSMSPresetCandidate(l load) candidate {
	return candidate{"sms.Guards, with no captcha", func(f *fixture) sample {
		config := sms.Config{Region: "CN", DailyBudget: highLimit, RangeBudget: highLimit}
		return l.withPhoneBodies("138%08d", 0).measure(f, f.newChain(sms.Guards(config)...))
	}}
}
