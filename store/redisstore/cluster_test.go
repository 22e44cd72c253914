package redisstore_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/redisstore"
)

// One group on each shard of a new Cluster.
const firstShardGroup, secondShardGroup, thirdShardGroup = 0, 4, 8

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	for _, test := range []struct {
		name string
		run  func(*testing.T, *redistest.Cluster)
	}{
		{"ClientsAreDistributedEvenly", testClientsAreDistributedEvenly},
		{"RefusedCallsChargeNoOtherCounter", testRefusedCallsChargeNoOtherCounter},
		{"SharedLimitReachedByAnotherInstance", testSharedLimitReachedByAnotherInstance},
		{"ViolationAfterPeekIsRolledBack", testViolationAfterPeekIsRolledBack},
		{"FlushResetsOnlyThatNodesEpochs", testFlushResetsOnlyThatNodesEpochs},
		{"NonClusterClientHandlesCrossSlot", testNonClusterClientHandlesCrossSlot},
		{"PausedNodeAffectsOnlyItsGroups", testPausedNodeAffectsOnlyItsGroups},
	} {
		t.Run(test.name, func(t *testing.T) {
			for _, node := range cluster.Primaries {
				node.Do("FLUSHALL")
				node.Do("CONFIG", "RESETSTAT")
			}
			test.run(t, cluster)
		})
	}
}

func testClientsAreDistributedEvenly(t *testing.T, cluster *redistest.Cluster) {
	s := newStore(t, cluster.Client(), redisstore.Config{})
	var wg sync.WaitGroup
	for i := range 3000 {
		wg.Go(func() {
			if err := tryApply(t, s, newTake(userMeter, hashID(i), 1)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for _, node := range cluster.Primaries {
		if n, _ := strconv.Atoi(node.Do("DBSIZE")); n < 900 || n > 1100 {
			t.Errorf("a node has %d of 3000 clients", n)
		}
	}
}

func testRefusedCallsChargeNoOtherCounter(t *testing.T, cluster *redistest.Cluster) {
	s := newStore(t, cluster.Client(), redisstore.Config{})
	phone := newTake(userMeter, idInGroup(firstShardGroup, 0), 1)
	clientLimit := newTake(addrMeter, idInGroup(secondShardGroup, 0), 1)
	sharedLimit := newTake(sharedMeter, idInGroup(thirdShardGroup, 0), 1)
	mustApply(t, s, clientLimit)
	if n := countAdmitted(t, s, 200, sharedLimit, phone, clientLimit); n != 0 {
		t.Errorf("%d calls were admitted; expected 0", n)
	}
	for _, node := range cluster.Primaries {
		if stats := node.Info("cmdstat_set"); stats != "" && node != cluster.Primaries[1] {
			t.Errorf("the refused calls wrote to another client's counter: %s", stats)
		}
	}
}

func testSharedLimitReachedByAnotherInstance(t *testing.T, cluster *redistest.Cluster) {
	s := newStore(t, cluster.Client(), redisstore.Config{})
	clientLimit := newTake(userMeter, idInGroup(firstShardGroup, 0), 5)
	sharedLimit := newTake(sharedMeter, idInGroup(thirdShardGroup, 0), 1000)
	mustApply(t, s, clientLimit, sharedLimit)
	mustApply(t, newStore(t, cluster.Client(), redisstore.Config{}), sharedLimit.Adjusted(999))
	for range 2 {
		ops := mustApply(t, s, clientLimit, sharedLimit)
		if ops[1].Verdict != store.Exceeded || ops[0].Charged != 0 || peekUsed(t, s, clientLimit) != 1 {
			t.Errorf("client limit %+v, shared limit %+v; expected a refusal that leaves no charge", ops[0].Result, ops[1].Result)
		}
	}
}

// A raceHook calls action once, after the first script that a node runs.
type raceHook struct {
	once   sync.Once
	action func()
}

func (*raceHook) DialHook(next redis.DialHook) redis.DialHook { return next }
func (*raceHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h *raceHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil && (cmd.Name() == "evalsha" || cmd.Name() == "eval") {
			h.once.Do(h.action)
		}
		return err
	}
}

// newStoreWithRaceHook returns a store that calls action after its first script has run on shard.
func newStoreWithRaceHook(t *testing.T, cluster *redistest.Cluster, shard int, cfg redisstore.Config, action func()) store.Store {
	client := cluster.Client()
	client.OnNewNode(func(node *redis.Client) {
		if node.Options().Addr == cluster.Primaries[shard].Addr {
			node.AddHook(&raceHook{action: action})
		}
	})
	return newStore(t, client, cfg)
}

func testViolationAfterPeekIsRolledBack(t *testing.T, cluster *redistest.Cluster) {
	ban := newTake(banMeter, idInGroup(firstShardGroup, 0), 3)
	user := newTake(userMeter, idInGroup(firstShardGroup, 0), 5)
	addr := newTake(addrMeter, idInGroup(secondShardGroup, 0), 1)
	last := newTake(sharedMeter, idInGroup(thirdShardGroup, 0), 5)
	otherInstance := newStore(t, cluster.Client(), redisstore.Config{})
	s := newStoreWithRaceHook(t, cluster, 0, redisstore.Config{}, func() { _ = tryApply(t, otherInstance, addr) })

	ops := mustApply(t, s, ban, user, addr, last)
	if ops[2].Verdict != store.Exceeded || ops[1].Charged != 0 || ops[1].Used != 0 || ops[0].Used != 1 {
		t.Errorf("ban %+v, user %+v, addr %+v; expected a refusal by addr, with a strike",
			ops[0].Result, ops[1].Result, ops[2].Result)
	}
	if a, b := peekUsed(t, s, user), peekUsed(t, s, last); a != 0 || b != 0 {
		t.Errorf("the refused call left charges of %d and %d", a, b)
	}
}

func testFlushResetsOnlyThatNodesEpochs(t *testing.T, cluster *redistest.Cluster) {
	clock := testenv.NewClock(time.Now())
	s := newStore(t, cluster.Client(), redisstore.Config{Clock: clock.Now})
	if err := s.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	kept, lost := newClaim(idInGroup(firstShardGroup, 0), clock.Now()), newClaim(idInGroup(secondShardGroup, 0), clock.Now())
	clock.Advance(time.Minute)
	cluster.Primaries[1].Do("FLUSHALL")
	if a, b := mustApply(t, s, kept)[0].Verdict, mustApply(t, s, lost)[0].Verdict; a != store.Fits || b != store.HistoryUnknown {
		t.Errorf("the verdicts are %d and %d; expected Fits and HistoryUnknown", a, b)
	}
}

// Some proxies accept a non-cluster client but require all keys of a script to be in one slot.
func testNonClusterClientHandlesCrossSlot(t *testing.T, cluster *redistest.Cluster) {
	s := newStore(t, cluster.Primaries[0].Client(), redisstore.Config{})
	if n := countAdmitted(t, s, 50, newTake(userMeter, idInGroup(0, 0), 10), newTake(sharedMeter, idInGroup(1, 0), 20)); n != 10 {
		t.Errorf("%d calls were admitted; expected 10", n)
	}
}

func testPausedNodeAffectsOnlyItsGroups(t *testing.T, cluster *redistest.Cluster) {
	healthyOp := newTake(userMeter, idInGroup(firstShardGroup, 0), 1000)
	pausedOp := newTake(sharedMeter, idInGroup(thirdShardGroup, 0), 1000)
	s := newStoreWithRaceHook(t, cluster, 0, redisstore.Config{Timeout: time.Second}, cluster.Primaries[2].Pause)
	if err := tryApply(t, s, healthyOp, pausedOp); err == nil {
		t.Error("Apply returned no error although a node was paused after the first part")
	}
	waitUntilDown(t, s, pausedOp)
	if actual := mustApply(t, s, healthyOp)[0].Used; actual != 1 {
		t.Errorf("Used = %d; expected 1, because the failed call is rolled back", actual)
	}
	cluster.Primaries[2].Resume()
	waitUntilUp(t, s, pausedOp)
}

func TestResharding(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	s := newStore(t, cluster.Client(), redisstore.Config{})
	if err := s.Prepare(t.Context()); err != nil {
		t.Fatal(err)
	}
	newClientOps := func(n byte) []store.Op {
		return []store.Op{
			newTake(banMeter, idInGroup(0, n), 2),
			newTake(addrMeter, idInGroup(0, n), 3),
			newTake(userMeter, idInGroup(0, n), 100),
			newTake(sharedMeter, idInGroup(thirdShardGroup, 0), 1000),
		}
	}
	for n := range byte(4) {
		mustApply(t, s, newClientOps(n)...)
	}

	migration := cluster.StartMigration(cluster.KeySlot("{8p5}"), 1)
	migration.MoveKeys(4)
	var wg sync.WaitGroup
	for n := range byte(8) {
		wg.Go(func() {
			expected := 3 - int64(1-n/4)
			for i := range int64(6) {
				if ops := newClientOps(n); tryApply(t, s, ops...) != nil || isAdmitted(ops) != (i < expected) {
					t.Errorf("call %d of client %d: %+v", i, n, ops[1].Result)
				}
			}
		})
	}
	// These calls share round trips with scripts that fail with TRYAGAIN, and must not be resent with them.
	otherGroupOp := newTake(userMeter, idInGroup(1, 0), 1000)
	for range 10 {
		countAdmitted(t, s, 10, otherGroupOp)
	}
	wg.Wait()
	if n := peekUsed(t, s, otherGroupOp); n != 100 {
		t.Errorf("100 calls in another group of the node made %d charges", n)
	}
	nonce := newClaim(idInGroup(0, 0), time.Now().Add(time.Minute))
	for i, expected := range []store.Verdict{store.Fits, store.Exceeded, store.HistoryUnknown} {
		if i == 2 {
			nonce = newClaim(idInGroup(0, 1), time.Now().Add(-time.Minute))
		}
		if actual := mustApply(t, s, nonce)[0].Verdict; actual != expected {
			t.Errorf("claim %d: verdict %d; expected %d", i, actual, expected)
		}
	}
	bansDuring := len(listBans(t, s, 100))

	migration.Finish()
	if n, after := peekUsed(t, s, newClientOps(0)[3]), len(listBans(t, s, 100)); n != 24 || bansDuring != 8 || after != 8 {
		t.Errorf("%d admitted, %d bans during the migration and %d after it; expected 24, 8 and 8", n, bansDuring, after)
	}
	if n := peekUsed(t, s, newClientOps(0)[2]); n != 3 {
		t.Errorf("a migrated counter is %d; expected 3", n)
	}
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartReplicatedCluster(t)
	s := newStore(t, cluster.Client(), redisstore.Config{Timeout: 500 * time.Millisecond})
	op := newTake(userMeter, idInGroup(secondShardGroup, 0), 1000)
	waitUntilUp(t, s, op)
	cluster.Primaries[1].Kill()
	waitUntilDown(t, s, op)
	cluster.WaitPromoted(1)
	waitUntilUp(t, s, op)
}
