package suggest

import (
	"cmp"
	"math"
	"slices"

	"github.com/weir/weir/cmd/weir/internal/logstat"
)

type routeClient struct {
	route      *RouteRates
	clientHash uint64
}

type windowEntry struct {
	key        routeClient
	unixMicros int64
}

// A slidingWindow measures each client's rate on each route: its maximum number of
// requests in any window. That is the lowest limit that would have admitted them all.
type slidingWindow struct {
	lengthMicros   int64
	entries        []windowEntry // the requests in the current window, oldest first
	counts         map[routeClient]int32
	busiestClients []ClientRate // highest Peak first
	topClientCount int
}

func (w *slidingWindow) addRequest(unixMicros int64, route *RouteRates, client string) {
	for len(w.entries) > 0 && w.entries[0].unixMicros <= unixMicros-w.lengthMicros {
		expired := w.entries[0].key
		if w.counts[expired]--; w.counts[expired] == 0 {
			delete(w.counts, expired)
		}
		w.entries = w.entries[1:]
	}
	key := routeClient{route, logstat.HashClient(client)}
	w.entries = append(w.entries, windowEntry{key, unixMicros})
	w.counts[key]++
	rate := w.counts[key]

	route.Requests++
	route.Peak = max(route.Peak, int64(rate))
	route.clientRates.RecordValue(key.clientHash, rate)
	w.updateBusiestClients(ClientRate{client, route.Route, int64(rate)})
}

func (w *slidingWindow) updateBusiestClients(c ClientRate) {
	clients := w.busiestClients
	if len(clients) == w.topClientCount && (len(clients) == 0 || c.Peak <= clients[len(clients)-1].Peak) {
		return
	}
	if i := slices.IndexFunc(clients, func(other ClientRate) bool { return other.Client == c.Client && other.Route == c.Route }); i >= 0 {
		clients[i].Peak = max(clients[i].Peak, c.Peak)
	} else {
		clients = append(clients, c)
	}
	slices.SortStableFunc(clients, func(a, b ClientRate) int { return cmp.Compare(b.Peak, a.Peak) })
	w.busiestClients = clients[:min(len(clients), w.topClientCount)]
}

const (
	headroomFactor = 1.25
	minLimit       = 10 // allows a user to reload a page or mistype a password
	outlierRatio   = 4
)

// computeLimits sets the percentiles and the limit of each route. If no request
// matched "/", it is last in routes and gets the highest of the other limits.
func computeLimits(routes []*RouteRates) {
	highestLimit := int64(minLimit)
	for _, r := range routes {
		if r.Requests == 0 {
			r.Limit = highestLimit
			continue
		}
		rates := r.clientRates.Values()
		getPercentile := func(percent int) int64 { return int64(rates[getPercentileIndex(percent, len(rates))]) }
		r.Clients, r.P50, r.P95, r.P99 = r.clientRates.ClientCount(), getPercentile(50), getPercentile(95), getPercentile(99)
		r.Limit = roundUpLimit(max(minLimit, int64(math.Ceil(headroomFactor*float64(findTypicalRate(rates))))))
		withinLimitCount, _ := slices.BinarySearch(rates, int32(min(r.Limit+1, math.MaxInt32)))
		r.ClientsOverLimit = int64(len(rates)-withinLimitCount) * r.clientRates.Weight()
		highestLimit = max(highestLimit, r.Limit)
	}
}

func getPercentileIndex(percent, valueCount int) int { return (percent*valueCount+99)/100 - 1 }

// findTypicalRate returns the p99, which on a route with few clients can be an attacker's
// rate. So if two adjacent rates in the top 10% differ by more than outlierRatio, it
// returns the lower one instead.
func findTypicalRate(sortedRates []int32) int32 {
	n := len(sortedRates)
	p99Index := getPercentileIndex(99, n)
	for i := max(1, n-1-max(1, n/10)); i < p99Index; i++ {
		if int64(sortedRates[i+1]) > outlierRatio*max(int64(sortedRates[i]), minLimit/2) {
			return sortedRates[i]
		}
	}
	return sortedRates[p99Index]
}

// roundUpLimit rounds limit up to a round number, such as 25, 130 or 550.
func roundUpLimit(limit int64) int64 {
	step := int64(5)
	for limit > 20*step {
		step *= 10
	}
	if limit > 100 && limit <= 5*step {
		step /= 5
	}
	return (limit + step - 1) / step * step
}
