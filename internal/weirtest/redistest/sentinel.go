package redistest

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// MasterName is the name under which a [Sentinel] monitors its primary.
const MasterName = "weir"

// A Sentinel is a primary, its replica and one sentinel. Its down-after timeout is
// long except in [Sentinel.WaitPromoted], so that a busy machine causes no failover.
type Sentinel struct {
	// Addr is the sentinel's listen address.
	Addr string
	// Primary and Replica are swapped by a failover.
	Primary, Replica *Server

	t        testenv.T
	sentinel *Server
}

// StartSentinel starts the three processes. args apply to the two servers, as in [Start].
func StartSentinel(t testenv.T, args ...string) *Sentinel {
	t.Helper()
	s := &Sentinel{t: t, Primary: Start(t, args...), Replica: Start(t, args...)}
	s.Replica.Do("replicaof", "127.0.0.1", s.Primary.port)
	// The sentinel discovers replicas at startup, and then only every 10 s.
	s.Replica.WaitReplicating()
	config := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]d 1
sentinel failover-timeout %[1]s 3000
`, MasterName, s.Primary.port)
	s.sentinel = startServer(t, testenv.FindProgram(t, "redis-server"), config, []string{"--sentinel"})
	s.Addr = s.sentinel.Addr
	// Shorten that interval. The command fails before Redis 7, which is harmless.
	_ = s.sentinel.admin.Do(context.Background(), "sentinel", "debug", "info-period", 500).Err()
	s.sentinel.waitForReply("master-link-status:ok", "sentinel", "replicas", MasterName)
	return s
}

// Client returns a new client with default options, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	options := &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: []string{s.Addr}}
	return closeOnCleanup(s.t, redis.NewFailoverClient(options))
}

// Failover kills the primary, and waits until the replica is promoted.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.Primary.Kill()
	s.WaitPromoted()
}

// WaitPromoted waits until the sentinel has replaced a killed or paused primary.
func (s *Sentinel) WaitPromoted() {
	s.t.Helper()
	s.sentinel.Do("sentinel", "set", MasterName, "down-after-milliseconds", 1000)
	s.sentinel.waitForReply("address="+s.Replica.Addr+",", "info", "sentinel")
	s.sentinel.Do("sentinel", "set", MasterName, "down-after-milliseconds", 30_000)
	s.Primary, s.Replica = s.Replica, s.Primary
}

// Rejoin restarts the former primary as the replica, and waits until it can be promoted.
func (s *Sentinel) Rejoin() {
	s.t.Helper()
	s.Replica.Restart()
	s.Replica.Do("replicaof", "127.0.0.1", s.Primary.port)
	s.Replica.WaitReplicating()
	s.sentinel.waitForReply("master-link-status:ok", "sentinel", "replicas", MasterName)
}
