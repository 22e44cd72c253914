package redistest

import (
	"context"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// SlotCount is the number of hash slots in a Cluster.
const SlotCount = 16384

// A Cluster is a Redis Cluster of three shards, each initially with a consecutive
// third of the slots. It keeps serving the other shards while one is down.
type Cluster struct {
	// Primaries and Replicas are indexed by shard. [Cluster.Failover] swaps a
	// shard's two entries. Replicas is empty after [StartCluster].
	Primaries, Replicas []*Server

	t           testenv.T
	shardBySlot [SlotCount]int
}

// StartCluster starts three primaries, with args as in [Start]. A new primary
// refuses commands for two seconds, so the test should call t.Parallel.
func StartCluster(t testenv.T, args ...string) *Cluster {
	t.Helper()
	return startCluster(t, 0, args)
}

// StartReplicatedCluster is [StartCluster] with a replica for each primary. A
// replica is promoted about three seconds after its primary fails.
func StartReplicatedCluster(t testenv.T, args ...string) *Cluster {
	t.Helper()
	return startCluster(t, 3, args)
}

func startCluster(t testenv.T, replicaCount int, args []string) *Cluster {
	t.Helper()
	args = append([]string{
		"--cluster-enabled", "yes", "--cluster-node-timeout", "1500",
		"--cluster-require-full-coverage", "no", "--cluster-replica-validity-factor", "0",
		"--cluster-allow-replica-migration", "no", "--repl-ping-replica-period", "1",
	}, args...)
	var nodes []*Server
	for i := range 3 + replicaCount {
		node := Start(t, args...)
		node.Do("cluster", "set-config-epoch", i+1)
		nodes = append(nodes, node)
	}
	c := &Cluster{t: t, Primaries: nodes[:3:3], Replicas: nodes[3:]}
	for shard, primary := range c.Primaries {
		command := []any{"cluster", "addslots"}
		for slot := shard * SlotCount / 3; slot < (shard+1)*SlotCount/3; slot++ {
			c.shardBySlot[slot] = shard
			command = append(command, slot)
		}
		primary.Do(command...)
	}
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			node.Do("cluster", "meet", "127.0.0.1", other.port)
		}
	}
	for shard, replica := range c.Replicas {
		replica.waitForReply("OK", "cluster", "replicate", c.Primaries[shard].nodeID())
	}
	c.WaitHealthy()
	return c
}

func (s *Server) nodeID() string { return s.Do("cluster", "myid") }

// Nodes returns the primaries and then the replicas.
func (c *Cluster) Nodes() []*Server { return slices.Concat(c.Primaries, c.Replicas) }

// Addrs returns the addresses of the [Cluster.Nodes].
func (c *Cluster) Addrs() (addrs []string) {
	for _, node := range c.Nodes() {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// Client returns a new client with default options, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	return closeOnCleanup(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()}))
}

// WaitHealthy waits until every node is running and reports all slots and replicas.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	for shard, replica := range c.Replicas {
		replica.WaitReplicating()
		for _, node := range c.Nodes() {
			node.waitForReply(replica.nodeID(), "cluster", "replicas", c.Primaries[shard].nodeID())
		}
	}
	for _, node := range c.Nodes() {
		node.waitForReply("cluster_state:ok\r\ncluster_slots_assigned:16384\r\ncluster_slots_ok:16384", "cluster", "info")
	}
}

// KeySlot returns the slot of a key.
func (c *Cluster) KeySlot(key string) int {
	c.t.Helper()
	slot, err := c.Primaries[0].admin.ClusterKeySlot(context.Background(), key).Result()
	if err != nil {
		c.t.Fatalf("finding the slot of %q: %v", key, err)
	}
	return int(slot)
}

// ShardIndex returns the index of the shard that owns slot.
func (c *Cluster) ShardIndex(slot int) int { return c.shardBySlot[slot] }

// MoveSlots moves slots and their keys to a shard, as resharding does.
func (c *Cluster) MoveSlots(shard int, slots ...int) {
	c.t.Helper()
	for _, slot := range slots {
		if c.shardBySlot[slot] != shard {
			c.StartMigration(slot, shard).Finish()
		}
	}
}

// A Migration is a move of one slot to another shard that is in progress.
type Migration struct {
	cluster        *Cluster
	slot, shard    int
	source, target *Server
}

// StartMigration marks slot as migrating to shard. It moves no keys.
func (c *Cluster) StartMigration(slot, shard int) *Migration {
	c.t.Helper()
	m := &Migration{cluster: c, slot: slot, shard: shard, source: c.Primaries[c.shardBySlot[slot]], target: c.Primaries[shard]}
	m.target.Do("cluster", "setslot", slot, "importing", m.source.nodeID())
	m.source.Do("cluster", "setslot", slot, "migrating", m.target.nodeID())
	return m
}

// MoveKeys moves up to maxCount keys, and returns the number moved.
func (m *Migration) MoveKeys(maxCount int) int {
	m.cluster.t.Helper()
	keys, err := m.source.admin.ClusterGetKeysInSlot(context.Background(), m.slot, maxCount).Result()
	if err != nil {
		m.cluster.t.Fatalf("listing the keys of slot %d: %v", m.slot, err)
	}
	if len(keys) > 0 {
		command := []any{"migrate", "127.0.0.1", m.target.port, "", 0, 5000, "keys"}
		for _, key := range keys {
			command = append(command, key)
		}
		m.source.Do(command...)
	}
	return len(keys)
}

// Finish moves the remaining keys and assigns the slot to the target shard.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	for moved := 1; moved > 0; {
		moved = m.MoveKeys(100)
	}
	id := m.target.nodeID()
	for _, node := range append([]*Server{m.target, m.source}, m.cluster.Primaries...) {
		node.Do("cluster", "setslot", m.slot, "node", id)
	}
	m.cluster.shardBySlot[m.slot] = m.shard
}

// Failover promotes a shard's replica with CLUSTER FAILOVER, which loses no writes.
func (c *Cluster) Failover(shard int) {
	c.t.Helper()
	c.Replicas[shard].Do("cluster", "failover")
	c.WaitPromoted(shard)
	c.WaitHealthy()
}

// WaitPromoted waits until a shard's replica is promoted, for example after its
// primary was killed. The former primary becomes the replica when it restarts.
func (c *Cluster) WaitPromoted(shard int) {
	c.t.Helper()
	c.Replicas[shard].WaitPrimary()
	c.Primaries[shard], c.Replicas[shard] = c.Replicas[shard], c.Primaries[shard]
}
