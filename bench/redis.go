package main

import (
	"context"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/store"
)

// A backend is where the candidates of a row store their counters.
type backend int

const (
	inMemory backend = iota
	onRedis
	onCluster
)

// redisServers starts the servers of each backend on first use.
type redisServers struct {
	t     testenv.T
	nodes map[backend][]*redistest.Server
}

func newRedisServers(t testenv.T) *redisServers {
	return &redisServers{t: t, nodes: map[backend][]*redistest.Server{}}
}

// prepareBackend flushes the servers of b and returns their addresses.
func (s *redisServers) prepareBackend(b backend) (addrs []string) {
	if s.nodes[b] == nil {
		switch b {
		case onRedis:
			s.nodes[b] = []*redistest.Server{redistest.Start(s.t)}
		case onCluster:
			s.nodes[b] = redistest.StartCluster(s.t, "--cluster-node-timeout", "15000").Primaries
		}
	}
	for _, node := range s.nodes[b] {
		node.Do("flushall")
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// newRedisClient returns a client with one pooled connection per caller, and otherwise default options.
func (f *fixture) newRedisClient() redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: f.redisAddrs, PoolSize: redisCallers})
	f.Cleanup(func() { client.Close() })
	return client
}

// redisUsage holds statistics from INFO, summed over all servers.
type redisUsage struct{ cpuSeconds, scriptCalls, memoryBytes float64 }

func (f *fixture) readRedisUsage() (usage redisUsage) {
	for _, addr := range f.redisAddrs {
		client := redis.NewClient(&redis.Options{Addr: addr})
		info := client.InfoMap(context.Background(), "all")
		client.Close()
		requireNoError(f, info.Err())
		parseField := func(section, field string) float64 {
			text, _, _ := strings.Cut(strings.TrimPrefix(info.Item(section, field), "calls="), ",")
			if text == "" {
				return 0 // INFO omits commands that were never called
			}
			value, err := strconv.ParseFloat(text, 64)
			requireNoError(f, err)
			return value
		}
		usage.cpuSeconds += parseField("CPU", "used_cpu_sys") + parseField("CPU", "used_cpu_user")
		usage.scriptCalls += parseField("Commandstats", "cmdstat_evalsha") + parseField("Commandstats", "cmdstat_eval")
		usage.memoryBytes += parseField("Memory", "used_memory") - parseField("Memory", "mem_clients_normal")
	}
	return usage
}

// A countingStore counts weir's calls to Redis and records the first error. An
// error invalidates the sample, because weir then falls back to counting in memory.
type countingStore struct {
	store.Store
	callCount  atomic.Int64
	firstError atomic.Pointer[error]
}

func (s *countingStore) Apply(ctx context.Context, ops []store.Op) (store.Time, error) {
	s.callCount.Add(1)
	now, err := s.Store.Apply(ctx, ops)
	if err != nil {
		s.firstError.CompareAndSwap(nil, new(err))
	}
	return now, err
}
