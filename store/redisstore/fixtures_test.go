package redisstore_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// longTimeout is the default for tests that do not test timeouts, so that they pass on a loaded machine.
const longTimeout = 20 * time.Second

func newStore(t testing.TB, client redis.UniversalClient, cfg redisstore.Config) *redisstore.Store {
	t.Helper()
	cfg.Timeout = cmp.Or(cfg.Timeout, longTimeout)
	s, err := redisstore.New(client, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func forEachServer(t *testing.T, test func(*testing.T, *redistest.Server)) {
	for _, binary := range redistest.FindBinaries(t) {
		server := redistest.StartBinary(t, binary)
		t.Run(cmp.Or(server.Info("valkey_version"), server.Info("redis_version")), func(t *testing.T) { test(t, server) })
	}
}

func newMeter(kind store.Kind, name string) *store.Meter {
	return &store.Meter{Space: store.SpaceOf(kind, name), Name: name, Kind: kind, Per: time.Hour}
}

var (
	userMeter   = newMeter(store.Window, "user")
	addrMeter   = &store.Meter{Space: 1, Name: "addr", Kind: store.Window, Per: time.Hour, Strike: store.Always}
	sharedMeter = &store.Meter{Space: 2, Name: "total", Kind: store.Window, Per: time.Hour, Shared: true}
	nonceMeter  = &store.Meter{
		Space: 3, Name: "signed", Kind: store.Counter, Class: store.ClassNonce, Per: time.Hour,
		ChargeOnRefusal: true,
	}
	banMeter = &store.Meter{
		Space: 4, Name: "abuse", Kind: store.Ban, Per: time.Hour,
		BaseDuration: time.Hour, MaxDuration: 24 * time.Hour, LevelTTL: time.Hour,
	}
)

// hashID returns a digest of parts, like the IDs that the engine derives.
func hashID(parts ...any) store.ID {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return store.ID(sum[:16])
}

// idInGroup returns the nth ID of group, using the formula in docs/redis-format.md.
func idInGroup(group, n byte) store.ID { return store.ID{0: group, 1: n, 9: n} }

func newTake(m *store.Meter, id store.ID, limit int64) store.Op {
	return store.Op{Meter: m, ID: id, Limit: limit, Cost: 1, Label: "someone"}
}

func newClaim(nonce store.ID, issuedAt time.Time) store.Op {
	op := newTake(nonceMeter, nonce, 1)
	op.IssuedAt, op.Deadlines[0] = store.TimeOf(issuedAt), store.TimeOf(issuedAt.Add(time.Hour))
	return op
}

func newBan(id store.ID, until time.Time) store.Op {
	op := newTake(banMeter, id, 3)
	op.Type, op.Deadlines[0] = store.Put, store.TimeOf(until)
	return op
}

func mustApply(t testing.TB, s store.Store, ops ...store.Op) []store.Op {
	t.Helper()
	if _, err := s.Apply(t.Context(), ops); err != nil {
		t.Fatal(err)
	}
	return ops
}

func tryApply(t testing.TB, s store.Store, ops ...store.Op) error {
	_, err := s.Apply(t.Context(), ops)
	return err
}

func peekUsed(t testing.TB, s store.Store, op store.Op) int64 {
	t.Helper()
	op.Type = store.Peek
	return mustApply(t, s, op)[0].Used
}

func listBans(t testing.TB, s store.Store, pageSize int) (all []store.BanRecord) {
	t.Helper()
	for cursor := ""; ; {
		page, next, err := s.Bans(t.Context(), cursor, pageSize)
		if err != nil {
			t.Fatal(err)
		}
		if all, cursor = append(all, page...), next; cursor == "" {
			return all
		}
	}
}

func isAdmitted(ops []store.Op) bool {
	return !slices.ContainsFunc(ops, func(op store.Op) bool { return op.Verdict != store.Fits })
}

// countAdmitted applies ops in n concurrent calls, and returns how many were within all limits.
func countAdmitted(t *testing.T, s store.Store, n int, ops ...store.Op) int {
	return weirtest.CountConcurrently(n, func(int) bool {
		ops := slices.Clone(ops)
		err := tryApply(t, s, ops...)
		if err != nil {
			t.Error(err)
		}
		return err == nil && isAdmitted(ops)
	})[true]
}

// newOpsOfEachKind returns ops that store each primitive and a nonce, for about an hour.
func newOpsOfEachKind(now time.Time) []store.Op {
	quota := newTake(newMeter(store.Counter, "quota"), hashID("quota"), 5)
	bucket := newTake(newMeter(store.Bucket, "rate"), hashID("rate"), 5)
	set := newTake(newMeter(store.Set, "leases"), hashID("leases"), 5)
	quota.Deadlines[0], bucket.Rate, set.Member = store.TimeOf(now.Add(time.Hour)), 2, 7
	return []store.Op{
		newTake(userMeter, hashID("window"), 5),
		quota,
		bucket,
		set,
		newClaim(hashID("nonce"), now),
		newBan(hashID("ban"), now.Add(time.Hour)),
	}
}

// waitUntilUp waits until op can be applied and Status().Down is false.
func waitUntilUp(t *testing.T, s store.Store, op store.Op) {
	t.Helper()
	testenv.WaitUntil(t, "recovery", func() error {
		if err := tryApply(t, s, op); err != nil || !s.Status().Down {
			return err
		}
		return errors.New("the status is still Down")
	})
}

// waitUntilDown applies op until Status().Down is true.
func waitUntilDown(t *testing.T, s store.Store, op store.Op) {
	t.Helper()
	testenv.WaitUntil(t, "an outage", func() error {
		if err := tryApply(t, s, op); !s.Status().Down {
			return fmt.Errorf("not Down after the error %w", err)
		}
		return nil
	})
}

// newRedirectableClient returns a client whose new connections go to the address last
// passed to redirect, as they would after a DNS change.
func newRedirectableClient(t *testing.T, addr string) (client *redis.Client, redirect func(addr string)) {
	var target atomic.Value
	target.Store(addr)
	client = redis.NewClient(&redis.Options{Addr: addr, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, target.Load().(string))
	}})
	t.Cleanup(func() { _ = client.Close() })
	return client, func(addr string) { target.Store(addr) }
}
