package simulation

import (
	"fmt"
	"math/rand/v2"
	"time"
)

// A randomSource is one stream of random values. Each actor has its own, so
// that it behaves the same under every defence.
type randomSource struct{ *rand.Rand }

func newRandomSource(seed, stream uint64) randomSource {
	return randomSource{rand.New(rand.NewPCG(seed, stream))}
}

// drawBool returns true with a probability of percent.
func (r randomSource) drawBool(percent float64) bool { return r.Float64()*100 < percent }

// drawCount returns a count that is at least i+1 with a probability of percents[i].
func (r randomSource) drawCount(percents ...float64) (count int) {
	for value := r.Float64() * 100; count < len(percents) && value < percents[count]; {
		count++
	}
	return count
}

// drawDuration returns a duration in [minimum, maximum).
func (r randomSource) drawDuration(minimum, maximum time.Duration) time.Duration {
	return minimum + time.Duration(r.Int64N(int64(maximum-minimum)))
}

func (r randomSource) drawSeconds(minimum, maximum int) time.Duration {
	return r.drawDuration(time.Duration(minimum)*time.Second, time.Duration(maximum)*time.Second)
}

// drawPhone returns a Chinese mobile number.
func (r randomSource) drawPhone() int {
	prefixes := []int{
		130, 131, 132, 133, 135, 136, 137, 138, 139,
		150, 151, 152, 153, 155, 156, 158, 159,
		180, 181, 182, 186, 187, 188, 189,
	}
	return drawElement(r, prefixes)*100_000_000 + r.IntN(100_000_000)
}

// drawAddr returns a client IP address. It is used only for Request.RemoteAddr, and never dialed.
func (r randomSource) drawAddr() string {
	return fmt.Sprintf("10.%d.%d.%d", r.IntN(256), r.IntN(256), 1+r.IntN(254))
}

func (r randomSource) drawAddrs(count int) []string {
	addrs := make([]string, count)
	for i := range addrs {
		addrs[i] = r.drawAddr()
	}
	return addrs
}

func drawElement[T any](r randomSource, elements []T) T { return elements[r.IntN(len(elements))] }
