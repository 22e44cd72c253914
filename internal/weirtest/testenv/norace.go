//go:build !race

package testenv

// RaceEnabled reports whether the race detector is on. The detector changes
// allocation counts, so tests named Test…Allocs or Test…Heap skip themselves
// under it, and scripts/test runs them again without it.
const RaceEnabled = false
