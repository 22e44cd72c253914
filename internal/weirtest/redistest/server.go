// Package redistest starts real Redis servers on loopback, and injects faults
// into them. All servers stop when the test ends. If redis-server is not
// installed, the test is skipped; see package testenv.
package redistest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// A Server is one Redis process.
type Server struct {
	// Addr is the listen address. A restart does not change it.
	Addr string

	t       testenv.T
	port    int
	command []string
	dir     string
	process *testenv.Process
	admin   *redis.Client
}

// Start starts an empty server without persistence. args are additional
// options, such as "--maxmemory", "2mb".
func Start(t testenv.T, args ...string) *Server {
	t.Helper()
	return StartBinary(t, testenv.FindProgram(t, "redis-server"), args...)
}

// FindBinaries returns the path of redis-server, followed by the other servers that
// WEIR_REDIS_SERVERS lists, in the format of PATH.
func FindBinaries(t testenv.T) []string {
	t.Helper()
	return append([]string{testenv.FindProgram(t, "redis-server")}, filepath.SplitList(os.Getenv("WEIR_REDIS_SERVERS"))...)
}

// StartBinary is [Start] with a binary from [FindBinaries].
func StartBinary(t testenv.T, binary string, args ...string) *Server {
	t.Helper()
	// By default, a primary delays a full sync by five seconds to wait for more replicas.
	return startServer(t, binary, "save \"\"\nrepl-diskless-sync-delay 0\n", args)
}

func startServer(t testenv.T, binary, config string, args []string) *Server {
	t.Helper()
	port, dir := testenv.ReservePort(t), t.TempDir()
	configPath := filepath.Join(dir, "redis.conf")
	if err := os.WriteFile(configPath, fmt.Appendf(nil, "bind 127.0.0.1\nport %d\n%s", port, config), 0o600); err != nil {
		t.Fatalf("writing redis.conf: %v", err)
	}
	s := &Server{Addr: testenv.FormatAddr(port), t: t, port: port, dir: dir, command: append([]string{binary, configPath}, args...)}
	s.admin = s.Client()
	s.startProcess()
	return s
}

func (s *Server) startProcess() {
	s.t.Helper()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Dir = s.dir
	s.process = testenv.Start(s.t, cmd)
	s.process.WaitListening(s.Addr)
	testenv.WaitUntil(s.t, "Redis to load its data", func() error {
		if err := s.admin.Ping(context.Background()).Err(); err != nil && !redis.IsAuthError(err) {
			return err
		}
		return nil
	})
}

// Client returns a new client with default options, closed when the test ends.
func (s *Server) Client() *redis.Client {
	return closeOnCleanup(s.t, redis.NewClient(&redis.Options{Addr: s.Addr}))
}

func closeOnCleanup[Client redis.UniversalClient](t testenv.T, client Client) Client {
	t.Cleanup(func() { client.Close() })
	return client
}

// Do runs a command and returns its reply as text. An error fails the test.
func (s *Server) Do(args ...any) string {
	s.t.Helper()
	reply, err := s.admin.Do(context.Background(), args...).Result()
	if err != nil {
		s.t.Fatalf("%v on %s: %v", args, s.Addr, err)
	}
	return fmt.Sprint(reply)
}

// Info returns one field of INFO, such as "used_memory", or "" if there is none.
func (s *Server) Info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.Do("info", "all"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// InfoNumber returns a numeric field of INFO.
func (s *Server) InfoNumber(field string) float64 {
	s.t.Helper()
	n, err := strconv.ParseFloat(s.Info(field), 64)
	if err != nil {
		s.t.Fatalf("INFO field %s: %v", field, err)
	}
	return n
}

// CPUTime returns the CPU time that the server has used.
func (s *Server) CPUTime() time.Duration {
	s.t.Helper()
	return time.Duration((s.InfoNumber("used_cpu_sys") + s.InfoNumber("used_cpu_user")) * float64(time.Second))
}

// Kill simulates a crash with SIGKILL.
func (s *Server) Kill() { s.process.Kill() }

// Restart kills the server if it is running, and starts it with the same port,
// options and directory. It is then empty unless it has saved data to disk.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.startProcess()
}

// Pause suspends the server with SIGSTOP. Connections succeed, but get no replies.
func (s *Server) Pause() { s.sendSignal(syscall.SIGSTOP) }

// Resume ends a [Server.Pause]. The server then runs the commands that it received while paused.
func (s *Server) Resume() { s.sendSignal(syscall.SIGCONT) }

func (s *Server) sendSignal(sig syscall.Signal) {
	if err := s.process.Signal(sig); err != nil {
		s.t.Fatalf("sending %v to Redis at %s: %v", sig, s.Addr, err)
	}
}

// waitForReply repeats a command until its reply contains expected.
func (s *Server) waitForReply(expected string, args ...any) {
	s.t.Helper()
	testenv.WaitUntil(s.t, fmt.Sprintf("%q from %v on %s", expected, args, s.Addr), func() error {
		reply, err := s.admin.Do(context.Background(), args...).Result()
		if err == nil && !strings.Contains(fmt.Sprint(reply), expected) {
			return fmt.Errorf("got %v", reply)
		}
		return err
	})
}

// WaitReplicating waits until the server is a replica with a working link to its primary.
func (s *Server) WaitReplicating() {
	s.t.Helper()
	s.waitForReply("master_link_status:up", "info", "replication")
}

// WaitPrimary waits until the server is a primary.
func (s *Server) WaitPrimary() {
	s.t.Helper()
	s.waitForReply("role:master", "info", "replication")
}
