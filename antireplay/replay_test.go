package antireplay_test

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/memstore"
)

func TestRequestIsAdmittedOnceAcrossInstances(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		servers := []*weirtest.Server{newServer(t, b, signatureGuard), newServer(t, b, signatureGuard)}
		req := newSignedOrder(t, servers[0])
		got := weirtest.CountConcurrently(100, func(i int) string { return formatStatus(sendCopy(servers[i%2], req)) })
		if got["200"] != 1 || got["401 replayed"] != 99 {
			t.Errorf("got %v", got)
		}
		if handlerCalls := servers[0].HandlerCalls.Load() + servers[1].HandlerCalls.Load(); handlerCalls != 1 {
			t.Errorf("ran %d times", handlerCalls)
		}
	})
}

func TestNonceIsStoredForLargestMaxAge(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		strict, lenient := signatureGuard, signatureGuard
		strict.MaxAge, lenient.MaxAge, lenient.Name = time.Second, 15*time.Minute, "next-release"
		first := newServer(t, b, strict)
		fastCredentials := newCredentials(first, nil)
		fastCredentials.Clock = func() time.Time { return b.Clock.Now().Add(30 * time.Second) }
		req := signRequest(t, fastCredentials, newOrder())
		sendCopy(first, req).AssertAdmitted(t)

		second := newServer(t, b, lenient)
		b.Clock.Advance(15*time.Minute + 30*time.Second)
		if w := sendCopy(second, req).AssertStatus(t, 401, "replayed"); w.Header().Get("Retry-After") != "" {
			t.Error("a replay has a Retry-After")
		}
		b.Clock.Advance(time.Millisecond)
		sendCopy(second, req).AssertStatus(t, 401, "stale_signature")
	})
}

func TestReplayWithSlowBodyIsStale(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		forEachScheme(t, func(t *testing.T, guard antireplay.Signature) {
			s := newServer(t, b, guard)
			for _, delay := range []time.Duration{400 * time.Second, time.Hour} {
				req := signRequest(t, newCredentials(s, guard.Scheme), newOrder())
				sendCopy(s, req).AssertAdmitted(t)
				sendCopy(s, replaceBody(req, &slowReader{strings.NewReader(`{"sku":"A1"}`), b.Clock, delay})).
					AssertStatus(t, 401, "stale_signature")
			}
		})
	})
}

func TestReplayDelayedByKeyFunctionIsStale(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		var delay time.Duration
		slowKey := keyfunc.Func("slow", func(*http.Request) (string, error) { b.Clock.Advance(delay); return "x", nil })
		s := newServer(t, b, signatureGuard, ratelimit.Window{Name: "rate", Key: slowKey, Limit: 10, Per: time.Second})
		req := newSignedOrder(t, s)
		sendCopy(s, req).AssertAdmitted(t)
		delay = time.Hour
		sendCopy(s, req).AssertStatus(t, 401, "stale_signature")
	})
}

func TestReplayAndBadSignatureAreStrikes(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := newServer(t, b, banOnFirstStrike, signatureGuard)
		req := newSignedOrder(t, s)
		if w := sendCopy(s, newOrder()).AssertStatus(t, 401, "missing_signature"); w.Header().Get("WWW-Authenticate") != "Signature" {
			t.Errorf("a 401 has the headers %v", w.Header())
		}
		sendCopy(s, req).AssertAdmitted(t)
		sendCopy(s, req).AssertStatus(t, 429, "banned")

		// A banned request does not consume its nonce.
		req = newSignedOrder(t, s)
		sendCopy(s, req).AssertStatus(t, 429, "banned")
		b.Clock.Advance(time.Minute)
		sendCopy(s, req).AssertAdmitted(t)
		sendCopy(s, replaceBody(newSignedOrder(t, s), strings.NewReader("x"))).AssertStatus(t, 429, "banned")
	})
}

func TestReplayDoesNotBanSigner(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := newServer(t, b, signatureGuard, ban.Escalating{Name: "partner", Key: antireplay.Signer, Strikes: 1})
		req := newSignedOrder(t, s)
		sendCopy(s, req).AssertAdmitted(t)
		sendCopy(s, req).AssertStatus(t, 401, "replayed")
		sendCopy(s, newSignedOrder(t, s)).AssertAdmitted(t)
	})
}

func TestLimitBySigner(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := newServer(t, b, ratelimit.Window{Name: "rate", Key: antireplay.Signer, Limit: 2, Per: time.Minute}, signatureGuard)
		first, third := newSignedOrder(t, s), newSignedOrder(t, s)
		sendCopy(s, first).AssertAdmitted(t)
		sendCopy(s, first).AssertStatus(t, 401, "replayed") // not charged to the signer's limit
		sendCopy(s, newSignedOrder(t, s)).AssertAdmitted(t)
		sendCopy(s, third).AssertStatus(t, 429, "rate_limited")
		sendCopy(s, signRequest(t, antireplay.Credentials{KeyID: "zeta", Secret: secrets["zeta"], Clock: b.Clock.Now}, newOrder())).
			AssertAdmitted(t)
		b.Clock.Advance(time.Minute)
		sendCopy(s, third).AssertStatus(t, 401, "replayed")
	})
}

func TestStateLossRequiresNewSignature(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		s := newServer(t, b, banOnFirstStrike, signatureGuard)
		req := newSignedOrder(t, s)
		sendCopy(s, req).AssertAdmitted(t)
		b.Clock.Advance(7 * time.Second)
		if b.Redis != nil {
			b.Redis.Do("FLUSHALL")
		} else {
			s = newServer(t, weirtest.Backend{Clock: b.Clock}, banOnFirstStrike, signatureGuard)
		}
		if retryAfter := sendCopy(s, req).AssertStatus(t, 503, "sign_again").Header().Get("Retry-After"); retryAfter != "7" {
			t.Errorf("Retry-After is %q", retryAfter)
		}
		sendCopy(s, newSignedOrder(t, s)).AssertAdmitted(t)

		// The retry delay is sufficient for a client whose clock is 7 seconds slow.
		slowCredentials := newCredentials(s, nil)
		slowCredentials.Clock = func() time.Time { return b.Clock.Now().Add(-7 * time.Second) }
		b.Clock.Advance(7 * time.Second)
		sendCopy(s, signRequest(t, slowCredentials, newOrder())).AssertAdmitted(t)
		sendCopy(s, req).AssertStatus(t, 503, "sign_again")
	})
}

func TestSignAgainDelayEndsAtStartOfNonceHistory(t *testing.T) {
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		if b.Redis == nil {
			t.Skip("the memory store does not report when its nonce history begins")
		}
		s := newServer(t, b, signatureGuard)
		slowCredentials := newCredentials(s, nil)
		slowCredentials.Clock = func() time.Time { return b.Clock.Now().Add(-time.Minute) }
		b.Clock.Advance(50 * time.Second)
		for _, expected := range []int{10, 1} {
			if got := sendCopy(s, signRequest(t, slowCredentials, newOrder())).AssertStatus(t, 503, "sign_again").
				Header().Get("Retry-After"); got != strconv.Itoa(expected) {
				t.Errorf("Retry-After is %s, expected %d", got, expected)
			}
			b.Clock.Advance(time.Duration(max(expected-1, 1)) * time.Second)
		}
		sendCopy(s, signRequest(t, slowCredentials, newOrder())).AssertAdmitted(t)
	})
}

func TestFullStoreRefuses(t *testing.T) {
	clock := testenv.NewClock(weirtest.StartTime)
	smallStore, err := memstore.New(memstore.Config{MaxKeys: 100, Clock: clock.Now})
	if err != nil {
		t.Fatal(err)
	}
	s := newServer(t, newBackend(smallStore, clock), banOnFirstStrike, signatureGuard)
	first := newSignedOrder(t, s)
	sendCopy(s, first).AssertAdmitted(t)
	for range 100 {
		sendCopy(s, newSignedOrder(t, s))
	}
	sendCopy(s, newSignedOrder(t, s)).AssertStatus(t, 503, "store_unavailable")
	sendCopy(s, signRequest(t, antireplay.Credentials{KeyID: "zeta", Secret: secrets["zeta"], Clock: clock.Now}, newOrder())).
		AssertAdmitted(t)
	sendCopy(s, first).AssertStatus(t, 429, "banned")
}
