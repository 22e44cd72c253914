package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

func TestNewErrorNamesInvalidSetting(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testenv.ReserveAddr(t)})
	defer client.Close()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for _, c := range []struct {
		client   redis.UniversalClient
		cfg      redisstore.Config
		expected string
	}{
		{nil, redisstore.Config{}, "client is nil"},
		{(*redis.Client)(nil), redisstore.Config{}, "client is nil"},
		{ring, redisstore.Config{}, "Ring"},
		{client, redisstore.Config{Prefix: "{shop}"}, "Prefix"},
		{client, redisstore.Config{Timeout: -1}, "Timeout"},
		{client, redisstore.Config{Timeout: 250}, "Timeout"},
	} {
		if _, err := redisstore.New(c.client, c.cfg); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("New = %v; expected an error about %s", err, c.expected)
		}
	}
}

func TestNewDoesNotModifyClientOptions(t *testing.T) {
	client := redis.NewClient(&redis.Options{Addr: testenv.ReserveAddr(t), ReadTimeout: time.Minute})
	defer client.Close()
	newStore(t, client, redisstore.Config{})
	if o := client.Options(); o.ContextTimeoutEnabled || o.ReadTimeout != time.Minute {
		t.Errorf("ContextTimeoutEnabled = %t, ReadTimeout = %v", o.ContextTimeoutEnabled, o.ReadTimeout)
	}
}

func TestWrappedClient(t *testing.T) {
	t.Parallel()
	type wrapper struct{ redis.UniversalClient }
	s := newStore(t, wrapper{redistest.Start(t).Client()}, redisstore.Config{})
	if n := countAdmitted(t, s, 100, newTake(userMeter, idInGroup(1, 0), 10), newTake(sharedMeter, idInGroup(2, 0), 50)); n != 10 {
		t.Errorf("%d calls were admitted; expected 10", n)
	}
}

func TestUsesServerClockAndSetsTTLs(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) {
		client := server.Client()
		s := newStore(t, client, redisstore.Config{})
		before := store.TimeOf(client.Time(t.Context()).Val())
		now, err := s.Apply(t.Context(), nil)
		if after := store.TimeOf(client.Time(t.Context()).Val()); err != nil || now < before || now > after {
			t.Fatalf("Apply = %d, %v; expected a time from %d to %d", now, err, before, after)
		}

		mustApply(t, s, newOpsOfEachKind(time.Now().Add(time.Second))...)
		keys := client.Keys(t.Context(), "*").Val()
		expiring := 0
		for _, key := range keys {
			if ttl := client.TTL(t.Context(), key).Val(); ttl > 10*time.Minute && ttl < 3*time.Hour {
				expiring++
			} else if !strings.HasSuffix(key, ":since") {
				t.Errorf("%s has a TTL of %v", key, ttl)
			}
		}
		if expiring != 7 {
			t.Errorf("%d keys expire; expected six counters and a ban index, among %q", expiring, keys)
		}
	})
}

func TestWindowOf2000RequestsIsUnder1KB(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) {
		clock, client := testenv.NewClock(time.Now()), server.Client()
		s := newStore(t, client, redisstore.Config{Clock: clock.Now})
		op := newTake(userMeter, hashID("alice"), 2000)
		for range 2000 {
			clock.Advance(userMeter.Per / 2001)
			mustApply(t, s, op)
		}
		size := client.MemoryUsage(t.Context(), client.RandomKey(t.Context()).Val()).Val()
		if n := peekUsed(t, s, op); n != 2000 || size == 0 || size >= 1000 {
			t.Errorf("%d requests take %d bytes; expected 2000 in under 1000", n, size)
		}
		t.Log(size, "bytes")
	})
}

// countScriptRuns returns the number of EVALSHA commands that server has received.
func countScriptRuns(server *redistest.Server) (n int) {
	_, _ = fmt.Sscanf(server.Info("cmdstat_evalsha"), "calls=%d", &n)
	return n
}

func TestQueuedCallsAreBatched(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	proxy := redistest.StartProxy(t, server.Addr)
	s := newStore(t, proxy.Client(), redisstore.Config{})
	op := newTake(userMeter, hashID("alice"), 150)
	mustApply(t, s, op)

	proxy.HoldReplies()
	time.AfterFunc(300*time.Millisecond, proxy.Resume)
	if n := countAdmitted(t, s, 1000, op); n != 149 {
		t.Errorf("%d calls were admitted; expected 149", n)
	}
	if runs := countScriptRuns(server); runs < 1000/255 || runs > 200 {
		t.Errorf("1000 calls took %d scripts; expected a few, of bounded size", runs)
	}
}

// The script caches and coalesces equal ops in a batch. Each call must still get the result that it would get unbatched.
func TestBatchReturnsPerCallResults(t *testing.T) {
	t.Parallel()
	now, proxy := time.Now(), redistest.StartProxy(t, redistest.Start(t).Addr)
	s := newStore(t, proxy.Client(), redisstore.Config{Clock: func() time.Time { return now }})
	for _, kind := range []store.Kind{store.Window, store.Counter, store.Bucket} {
		clientLimit, sharedLimit := newMeter(kind, "own"), newMeter(kind, "all")
		calls := make([][]store.Op, 300)
		proxy.HoldReplies()
		time.AfterFunc(100*time.Millisecond, proxy.Resume)
		var wg sync.WaitGroup
		for i := range calls {
			// A third of the calls have a last op whose cost exceeds its limit.
			calls[i] = []store.Op{
				newTake(banMeter, hashID(i), 3),
				newTake(clientLimit, hashID(i), 5),
				newTake(sharedLimit, hashID("all"), 150),
				newTake(userMeter, hashID(kind, i), int64(i%3)),
			}
			calls[i][1].Rate, calls[i][2].Rate = 1, 1
			wg.Go(func() { _ = tryApply(t, s, calls[i]...) })
		}
		wg.Wait()

		usedValues := map[int64]bool{}
		for _, ops := range calls {
			clientLimit, charged := ops[1], ops[2].Charged
			if isAdmitted(ops) != (charged == 1) || clientLimit.Used != charged || peekUsed(t, s, clientLimit) != charged ||
				(clientLimit.ChargeID != 0) != isAdmitted(ops) {
				t.Fatalf("kind %d: client limit %+v, shared limit %+v", kind, clientLimit.Result, ops[2].Result)
			}
			if charged == 1 {
				usedValues[ops[2].Used] = true
			}
		}
		if n := peekUsed(t, s, calls[0][2]); n != 150 || len(usedValues) != 150 || !usedValues[1] || !usedValues[150] {
			t.Errorf("kind %d: the shared counter is %d, with %d distinct values of Used; expected 150 of each",
				kind, n, len(usedValues))
		}
	}
}

func TestBatchWithMaximumLengthStrings(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr)
	s, longText := newStore(t, proxy.Client(), redisstore.Config{}), strings.Repeat("x", 1000)
	m := *banMeter
	m.Name, m.Strike = longText, store.Always
	proxy.HoldReplies()
	time.AfterFunc(100*time.Millisecond, proxy.Resume)
	var wg sync.WaitGroup
	for i := range 500 {
		op := newBan(hashID(i), time.Now().Add(time.Hour))
		op.Meter, op.Label, op.Reason = &m, longText, longText
		wg.Go(func() { _ = tryApply(t, s, op) })
	}
	wg.Wait()
	if bans := listBans(t, s, 100); len(bans) != 500 || bans[0].Reason != longText[:store.MaxTextBytes] {
		t.Errorf("%d bans; expected 500, with truncated strings", len(bans))
	}
}

func TestExpiredContextDoesNotAffectOtherCalls(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr)
	s := newStore(t, proxy.Client(), redisstore.Config{})
	waitingOp, canceledOp := newTake(userMeter, hashID("waiting"), 100), newTake(userMeter, hashID("canceled"), 100)
	mustApply(t, s, waitingOp)

	proxy.HoldReplies()
	result := make(chan int)
	go func() { result <- countAdmitted(t, s, 50, waitingOp) }()
	for range 10 {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		if _, err := s.Apply(ctx, []store.Op{canceledOp}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Apply = %v; expected the context's error", err)
		}
		cancel()
	}
	if s.Status().Down {
		t.Error("callers' expired contexts were counted as an outage")
	}
	proxy.Resume()
	if n := <-result; n != 50 {
		t.Errorf("%d of the 50 calls without a deadline were admitted", n)
	}
}

func TestCanceledInlineCallReturnsContextError(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr)
	s := newStore(t, proxy.Client(), redisstore.Config{Timeout: time.Second})
	proxy.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	if _, err := s.Apply(ctx, []store.Op{newTake(userMeter, hashID(1), 1)}); !errors.Is(err, context.Canceled) {
		t.Errorf("Apply = %v; expected the context's error", err)
	}
}

func TestInlineCallAllocs(t *testing.T) {
	client := redistest.Start(t).Client()
	s := newStore(t, client, redisstore.Config{})
	ops := []store.Op{
		newTake(banMeter, hashID(1), 3),
		newTake(addrMeter, hashID(1), 1e6),
		newTake(userMeter, hashID(2), 1e6),
		newTake(sharedMeter, hashID(3), 1e6),
	}
	mustApply(t, s, ops...)
	get := testing.AllocsPerRun(200, func() { client.Get(t.Context(), "absent") })
	call := testing.AllocsPerRun(200, func() { _, _ = s.Apply(t.Context(), ops) })
	if !testenv.RaceEnabled && call > get+4 {
		t.Errorf("a call of four ops takes %v allocations, and a GET %v", call, get)
	}
}

func TestIdleStoreHasNoGoroutine(t *testing.T) {
	client := redistest.Start(t).Client()
	client.Ping(t.Context())
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	countAdmitted(t, newStore(t, client, redisstore.Config{}), 200, newTake(userMeter, hashID(1), 10))
}

func TestBansDoesNotScanKeyspace(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newStore(t, server.Client(), redisstore.Config{})
	const bans = 100 * store.MaxOps
	for i := 0; i < bans; i += store.MaxOps {
		var ops []store.Op
		for j := range store.MaxOps {
			ops = append(ops, newBan(hashID(i+j), time.Now().Add(time.Hour)))
		}
		mustApply(t, s, ops...)
	}
	mustApply(t, s, store.Op{Meter: banMeter, ID: hashID(7), Type: store.Reset})

	if page, next, err := s.Bans(t.Context(), "", 50); err != nil || next == "" || len(page) < 50 || len(page) > 100 {
		t.Errorf("a page of 50 has %d bans, the cursor %q and the error %v", len(page), next, err)
	}
	seen := map[store.ID]bool{}
	for _, ban := range listBans(t, s, 500) {
		seen[ban.ID] = true
	}
	if len(seen) != bans-1 || seen[hashID(7)] {
		t.Errorf("listed %d bans; expected %d, without the one that was reset", len(seen), bans-1)
	}
	if stats := server.Info("cmdstat_scan") + server.Info("cmdstat_keys"); stats != "" {
		t.Errorf("the keyspace was scanned: %s", stats)
	}
	if _, _, err := s.Bans(t.Context(), "99-0", 1); err == nil {
		t.Error("an invalid cursor was accepted")
	}
}

func TestBanIndexIsPruned(t *testing.T) {
	t.Parallel()
	clock, client := testenv.NewClock(time.Now()), redistest.Start(t).Client()
	s := newStore(t, client, redisstore.Config{Clock: clock.Now})
	for i := range byte(100) {
		mustApply(t, s, newBan(idInGroup(0, i), clock.Now().Add(time.Minute)))
		clock.Advance(20 * time.Second)
	}
	if n := client.ZCard(t.Context(), "weir:1:{8p5}:bans").Val(); n != 3 {
		t.Errorf("the index has %d entries; expected the 3 that were live at the last ban", n)
	}
}
