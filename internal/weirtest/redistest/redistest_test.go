package redistest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/redistest"
)

func TestRestartLosesState(t *testing.T) {
	for _, binary := range redistest.FindBinaries(t) {
		s := redistest.StartBinary(t, binary)
		s.Do("set", "k", "v")
		s.Restart()
		if got := s.Do("dbsize"); got != "0" {
			t.Errorf("%s has %s keys after a restart, expected 0", binary, got)
		}
	}
}

func TestPauseAndHoldRepliesCauseTimeouts(t *testing.T) {
	s := redistest.Start(t)
	p := redistest.StartProxy(t, s.Addr)
	client := redis.NewClient(&redis.Options{Addr: p.Addr, ReadTimeout: 50 * time.Millisecond, MaxRetries: -1})
	defer client.Close()
	for name, fault := range map[string]struct{ inject, clear func() }{
		"Pause":       {s.Pause, s.Resume},
		"HoldReplies": {p.HoldReplies, p.Resume},
	} {
		fault.inject()
		if client.Ping(t.Context()).Err() == nil {
			t.Errorf("PING succeeded after %s, expected a timeout", name)
		}
		fault.clear()
		if err := p.Client().Ping(t.Context()).Err(); err != nil {
			t.Errorf("PING after %s and Resume: %v", name, err)
		}
	}
}

func TestDefaultClientRepeatsScriptAfterDroppedReply(t *testing.T) {
	p := redistest.StartProxy(t, redistest.Start(t).Addr)
	p.DropReplies(1)
	runs, err := redis.NewScript(`return redis.call("incr", KEYS[1])`).Run(t.Context(), p.Client(), []string{"k"}).Int()
	if runs != 2 || err != nil || p.DroppedCount() != 1 {
		t.Errorf("got %d runs, %d dropped replies and error %v, expected 2 runs and 1 dropped reply", runs, p.DroppedCount(), err)
	}
}

func TestClusterRetainsKeyAcrossMigrationAndFailover(t *testing.T) {
	t.Parallel()
	c := redistest.StartReplicatedCluster(t)
	if err := c.Client().Set(t.Context(), "k", "v", 0).Err(); err != nil {
		t.Fatal(err)
	}
	shard := (c.ShardIndex(c.KeySlot("k")) + 1) % 3
	c.MoveSlots(shard, c.KeySlot("k"))
	c.Failover(shard)
	c.Primaries[shard].Kill()
	c.WaitPromoted(shard)
	c.Replicas[shard].Restart()
	c.WaitHealthy()
	if got := c.Primaries[shard].Do("get", "k"); got != "v" {
		t.Errorf(`GET k returned %q, expected "v"`, got)
	}
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	s := redistest.StartSentinel(t)
	_, port, _ := strings.Cut(s.Replica.Addr, ":")
	s.Failover()
	if got := s.Client().InfoMap(t.Context(), "server").Item("Server", "tcp_port"); got != port {
		t.Errorf("the client reached port %q, expected %s", got, port)
	}
}
