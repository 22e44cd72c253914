package redisstore_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

func TestScriptFlushBetweenTwoRequests(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) {
		s, op := newStore(t, server.Client(), redisstore.Config{}), newTake(userMeter, hashID(1), 10)
		mustApply(t, s, op)
		server.Do("SCRIPT", "FLUSH")
		if actual := mustApply(t, s, op)[0].Used; actual != 2 {
			t.Errorf("Used = %d; expected 2", actual)
		}
	})
}

func TestRestartBetweenTwoRequests(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--appendonly", "yes", "--appendfsync", "always")
	s, op := newStore(t, server.Client(), redisstore.Config{}), newTake(userMeter, hashID(1), 100)
	countAdmitted(t, s, 20, op)
	server.Restart()
	if actual := mustApply(t, s, op)[0].Used; actual != 21 {
		t.Errorf("Used = %d; expected 21", actual)
	}
}

func TestLostReplyIsNotAppliedTwice(t *testing.T) {
	t.Parallel()
	proxy := redistest.StartProxy(t, redistest.Start(t).Addr)
	s, op := newStore(t, proxy.Client(), redisstore.Config{}), newTake(userMeter, hashID(1), 10)
	if err := s.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	proxy.DropReplies(1)
	ops := []store.Op{op, newClaim(hashID("nonce"), time.Now())}
	if err := tryApply(t, s, ops...); err == nil {
		t.Errorf("no error, and the nonce's verdict is %d", ops[1].Verdict)
	}
	if n := peekUsed(t, s, op); n != 1 || proxy.DroppedCount() != 1 {
		t.Errorf("%d charges after %d dropped replies; expected 1 and 1", n, proxy.DroppedCount())
	}
}

func TestPausedServerTimesOutAndOpensCircuit(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, err := redisstore.New(server.Client(), redisstore.Config{})
	if err != nil {
		t.Fatal(err)
	}
	op := newTake(userMeter, hashID(1), 1000)
	waitUntilUp(t, s, op)

	server.Pause()
	var wg sync.WaitGroup
	for range 20 {
		wg.Go(func() {
			// The go-redis read timeout is five seconds.
			start := time.Now()
			err := tryApply(t, s, op)
			if err == nil || errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 3*time.Second {
				t.Errorf("Apply = %v after %v; expected the store's own error after 250ms", err, time.Since(start))
			}
		})
	}
	wg.Wait()
	waitUntilDown(t, s, op)
	if err := tryApply(t, s, op); err == nil || !strings.Contains(err.Error(), "is down") {
		t.Errorf("Apply = %v; expected a failure without an attempt", err)
	}
	if _, _, err := s.Bans(t.Context(), "", 10); err == nil {
		t.Error("Bans returned no error")
	}

	server.Resume()
	waitUntilUp(t, s, op)
}

func TestStartsWhileTheServerIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	server.Kill()
	s := newStore(t, server.Client(), redisstore.Config{Timeout: 200 * time.Millisecond})
	if err := s.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	waitUntilDown(t, s, newTake(userMeter, hashID(1), 10))
	server.Restart()
	waitUntilUp(t, s, newClaim(hashID(1), time.Now()))
}

func TestDemotedPrimary(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) {
		s := newStore(t, server.Client(), redisstore.Config{Timeout: 200 * time.Millisecond})
		op := newTake(userMeter, hashID(1), 1000)
		waitUntilUp(t, s, op)
		host, port, _ := net.SplitHostPort(redistest.Start(t).Addr)
		server.Do("REPLICAOF", host, port)
		waitUntilDown(t, s, op)
		server.Do("REPLICAOF", "NO", "ONE")
		waitUntilUp(t, s, op)
	})
}

func TestPooledConnectionsToADemotedPrimary(t *testing.T) {
	t.Parallel()
	old, promoted := redistest.Start(t), redistest.Start(t)
	client, redirect := newRedirectableClient(t, old.Addr)
	s, op := newStore(t, client, redisstore.Config{}), newTake(userMeter, hashID(1), 1000)
	countAdmitted(t, s, 50, op)

	redirect(promoted.Addr)
	host, port, _ := net.SplitHostPort(promoted.Addr)
	old.Do("REPLICAOF", host, port)
	if actual := mustApply(t, s, op)[0].Used; actual != 1 {
		t.Errorf("Used = %d; expected the first charge on the new primary", actual)
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	s, op := newStore(t, sentinel.Client(), redisstore.Config{Timeout: 500 * time.Millisecond}), newTake(userMeter, hashID(1), 1000)
	waitUntilUp(t, s, op)
	sentinel.Failover()
	waitUntilUp(t, s, op)
	if sentinel.Primary.Do("DBSIZE") == "0" {
		t.Error("the new primary has no key")
	}
}

func TestFullServerWritesAllOrNothing(t *testing.T) {
	t.Parallel()
	forEachServer(t, func(t *testing.T, server *redistest.Server) {
		s := newStore(t, server.Client(), redisstore.Config{})
		first, second := newTake(userMeter, hashID(1), 10), newTake(userMeter, hashID(2), 10)
		mustApply(t, s, first)
		reset := store.Op{Meter: userMeter, ID: first.ID, Type: store.Reset}

		server.Do("CONFIG", "SET", "maxmemory", "1")
		if err := tryApply(t, s, reset, second); !errors.Is(err, store.ErrFull) {
			t.Errorf("Apply = %v; expected ErrFull", err)
		}
		if a, b := peekUsed(t, s, first), peekUsed(t, s, second); a != 1 || b != 0 {
			t.Errorf("the counters are %d and %d; expected 1 and 0", a, b)
		}
		if mustApply(t, s, reset); peekUsed(t, s, first) != 0 {
			t.Error("Reset had no effect on a server at maxmemory")
		}
	})
}
