package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A sample holds one candidate's measurements from one round, by column name.
type sample map[string]float64

// A column is one measured quantity.
type column struct {
	name           string
	decimals       int
	higherIsBetter bool
}

var (
	requestsPerSecond = column{name: "requests/s", higherIsBetter: true}
	nsPerRequest      = column{name: "ns/request"}
	allocsPerRequest  = column{name: "allocations", decimals: 1}
	bytesPerRequest   = column{name: "bytes allocated"}
	redisCPU          = column{name: "Redis CPU µs/request", decimals: 2}
	redisCallPercent  = column{name: "% reaching Redis", decimals: 3}
	bytesPerClient    = column{name: "bytes/client"}
	keyBytes          = column{name: "bytes"}
	admittedPerWindow = column{name: "admitted in one window"}
	maxLatency        = column{name: "max latency, ms", decimals: 2}
	p50Latency        = column{name: "p50 ms", decimals: 2}
	p99Latency        = column{name: "p99 ms", decimals: 2}
)

// formatValue adds thousands separators if the column has no decimals.
func (c column) formatValue(value float64) string {
	text := strconv.FormatFloat(value, 'f', c.decimals, 64)
	for i := len(strconv.Itoa(int(math.Round(value)))) - 3; i > 0 && c.decimals == 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// A rowResult is a row and its samples, indexed by candidate and then by round.
type rowResult struct {
	row
	samples [][]sample
}

func (r rowResult) sortedValues(candidateIndex int, c column) (values []float64) {
	for _, s := range r.samples[candidateIndex] {
		values = append(values, s[c.name])
	}
	slices.Sort(values)
	return values
}

func (r rowResult) median(candidateIndex int, c column) float64 {
	values := r.sortedValues(candidateIndex, c)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// ratio compares weir with a candidate in the first column. Above 1, weir is better.
func (r rowResult) ratio(candidateIndex int) float64 {
	c := r.columns[0]
	if c.higherIsBetter {
		return r.median(0, c) / r.median(candidateIndex, c)
	}
	return r.median(candidateIndex, c) / r.median(0, c)
}

// isComparison reports whether the row compares weir with other candidates.
func (r rowResult) isComparison() bool {
	return len(r.candidates) > 1 && r.candidates[0].name == weirName
}

func printRow(w io.Writer, r rowResult) {
	first := r.columns[0]
	header := []string{"", first.name, "range"}
	if r.isComparison() {
		header = append(header, "ratio")
	}
	for _, c := range r.columns[1:] {
		header = append(header, c.name)
	}
	table := [][]string{header}
	for i, candidate := range r.candidates {
		values := r.sortedValues(i, first)
		valueRange := first.formatValue(values[0]) + " to " + first.formatValue(values[len(values)-1])
		cells := []string{candidate.name, first.formatValue(r.median(i, first)), valueRange}
		if r.isComparison() && i == 0 {
			cells = append(cells, "")
		} else if r.isComparison() {
			cells = append(cells, fmt.Sprintf("%.2fx", r.ratio(i)))
		}
		for _, c := range r.columns[1:] {
			cells = append(cells, c.formatValue(r.median(i, c)))
		}
		table = append(table, cells)
	}
	printTable(w, fmt.Sprintf("%s (`%s`)", r.title, r.name), table)
}

// printSummary compares weir with the best peer of each row that has peers.
func printSummary(w io.Writer, results []rowResult) {
	table := [][]string{{"Workload", "weir", "Best peer", "Ratio"}}
	for _, r := range results {
		best := 0 // the index of the best peer; 0 is weir, and means none
		for i := 1; i < len(r.candidates) && r.isComparison(); i++ {
			if r.candidates[i].name != unguarded.name && (best == 0 || r.ratio(i) < r.ratio(best)) {
				best = i
			}
		}
		if c := r.columns[0]; best > 0 {
			table = append(table, []string{r.title, c.formatValue(r.median(0, c)) + " " + c.name,
				r.candidates[best].name + ", " + c.formatValue(r.median(best, c)), fmt.Sprintf("%.2fx", r.ratio(best))})
		}
	}
	if len(table) > 1 {
		printTable(w, "Summary", table)
	}
}

func printTable(w io.Writer, title string, table [][]string) {
	fmt.Fprintf(w, "\n### %s\n\n", title)
	for i, cells := range table {
		fmt.Fprintf(w, "| %s |\n", strings.Join(cells, " | "))
		if i == 0 {
			fmt.Fprintf(w, "|---%s|\n", strings.Repeat("|--:", len(cells)-1))
		}
	}
}

// printEnvironment prints the sampling parameters, the hardware and the software versions.
func printEnvironment(w io.Writer, rounds int, duration time.Duration) {
	cpuInfo, _ := os.ReadFile("/proc/cpuinfo")
	redisVersion, _ := exec.Command("redis-server", "--version").Output()
	fmt.Fprintf(w, "Medians of %d rounds of %v. A ratio above 1 means that weir is better.\n", rounds, duration)
	fmt.Fprintf(w, "%s, %d cores, %s/%s, %s, Redis %s on loopback.\n", findSubmatch(cpuInfo, `model name\s*: (.*)`, "Unknown CPU"),
		coreCount, runtime.GOOS, runtime.GOARCH, runtime.Version(), findSubmatch(redisVersion, `v=(\S+)`, "missing"))
	if build, ok := debug.ReadBuildInfo(); ok {
		var peers []string
		for _, module := range build.Deps {
			if regexp.MustCompile(`httprate|limiter|throttled|redis`).MatchString(module.Path) {
				peers = append(peers, strings.TrimPrefix(module.Path, "github.com/")+" "+module.Version)
			}
		}
		fmt.Fprintf(w, "Built with %s.\n", strings.Join(peers, ", "))
	}
}

func findSubmatch(text []byte, pattern, fallback string) string {
	if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return fallback
}
