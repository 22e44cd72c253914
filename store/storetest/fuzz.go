package storetest

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir/store"
)

// RunInput runs the timeline that a fuzzer's input encodes. Each byte makes one choice: first
// the scenario, then the meters, ops and clock changes. A call takes 10 to 50 bytes. See [Run] for newStore.
func RunInput(t *testing.T, newStore func(t *testing.T, clock func() time.Time) store.Store, input []byte) {
	source := &inputSource{unread: input}
	g := &generator{Rand: rand.New(source), harness: newHarness(t, newStore)} //nolint:gosec // timelines must be reproducible
	for i, kind := range choose(g, scenarios...).kinds {
		g.counters = append(g.counters, g.newCounter(kind, fmt.Sprint("meter ", i)))
	}
	for len(source.unread) > 0 {
		g.advanceClockRandomly()
		g.applyRandomCall()
	}
	g.assertBansMatchModel(100)
}

// An inputSource is a [rand.Source] that consumes one input byte for each value.
type inputSource struct {
	unread []byte
	filler rand.PCG
}

// Uint64 puts the byte at both ends of the value, because rand.IntN(n) uses the low bits if n is a
// power of two and otherwise the high bits. The other bits are deterministic filler.
func (s *inputSource) Uint64() uint64 {
	value := s.filler.Uint64()
	if len(s.unread) > 0 {
		choice := uint64(s.unread[0])
		value, s.unread = choice<<56|value>>16<<8|choice, s.unread[1:]
	}
	return value
}
