// Package logstat computes statistics of a log of any length in bounded memory.
package logstat

import (
	"maps"
	"math/bits"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// MaxExactClients is the number of clients up to which a [ClientSample] is exact.
const MaxExactClients = 1 << 16

// A ClientSample stores the maximum value of each client. Whenever it exceeds
// MaxExactClients it halves its sampling rate, and selects the clients by hash.
// Estimates are then accurate to about 1%. The zero value is empty.
type ClientSample struct {
	maxValues        map[uint64]int32
	minTrailingZeros int // of the hash of a client in the sample
}

// HashClient identifies client in a ClientSample. It is unseeded, so that reports are reproducible.
func HashClient(client string) uint64 { return xxhash.Sum64String(client) }

// RecordValue raises the client's maximum to value.
func (s *ClientSample) RecordValue(clientHash uint64, value int32) {
	if s.isExcluded(clientHash) {
		return
	}
	if s.maxValues == nil {
		s.maxValues = map[uint64]int32{}
	}
	if previous, ok := s.maxValues[clientHash]; ok && previous >= value {
		return
	}
	if s.maxValues[clientHash] = value; len(s.maxValues) > MaxExactClients {
		s.minTrailingZeros++
		maps.DeleteFunc(s.maxValues, func(hash uint64, _ int32) bool { return s.isExcluded(hash) })
	}
}

func (s *ClientSample) isExcluded(hash uint64) bool {
	return bits.TrailingZeros64(hash) < s.minTrailingZeros
}

// ClientCount returns the number of distinct clients.
func (s *ClientSample) ClientCount() int64 { return int64(len(s.maxValues)) * s.Weight() }

// Weight returns the number of clients that each value represents: 1 if the sample is exact.
func (s *ClientSample) Weight() int64 { return 1 << s.minTrailingZeros }

// Values returns the maxima of the sampled clients in ascending order.
func (s *ClientSample) Values() []int32 { return slices.Sorted(maps.Values(s.maxValues)) }
