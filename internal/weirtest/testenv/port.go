package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
)

// ReservePort reserves a loopback TCP port until the test ends, so a server can
// restart on it. The port is in [10000, 19999]: below the ephemeral range, and
// such that port+10000 is available for a Redis Cluster bus.
func ReservePort(t T) int {
	t.Helper()
	for range 100 {
		port := 10000 + rand.IntN(10000)
		// The UDP port with the same number serves as a lock between test binaries.
		lock, err := net.ListenPacket("udp", FormatAddr(port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { lock.Close() })
		if listener, err := net.Listen("tcp", FormatAddr(port)); err == nil {
			listener.Close()
			return port
		}
	}
	t.Fatalf("no free loopback port in 100 attempts")
	return 0
}

// ReserveAddr returns the loopback address of a port from [ReservePort].
func ReserveAddr(t T) string {
	t.Helper()
	return FormatAddr(ReservePort(t))
}

// FormatAddr returns the loopback address with the given port.
func FormatAddr(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
