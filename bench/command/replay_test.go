//go:build linux

package command

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/testenv"
)

var (
	rounds          = flag.Int("rounds", 5, "number of samples of each candidate")
	speedLineCount  = flag.Int("lines", 300_000, "number of log lines in BenchmarkReplaySpeed")
	memoryLineCount = flag.Int("many-lines", 10_000_000, "number of log lines in BenchmarkMemory")
)

const sitePolicy = `chains:
  site:
    - ban: {name: abuse, key: ip}
    - window: {name: minute, key: ip, limit: 20, per: 1m}
    - window: {name: hour, key: ip, limit: 600, per: 1h}
  login:
    extends: site
    guards:
      - window: {name: failures, key: ip, limit: 5, per: 15m, count: failures}
routes:
  - {match: /, chain: site}
  - {match: POST /login, chain: login}
`

func buildWeir(b *testing.B) string {
	weir := filepath.Join(b.TempDir(), "weir")
	cmd := exec.Command("go", "build", "-o", weir, "./cmd/weir")
	cmd.Dir = "../.."
	if out, err := cmd.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	return weir
}

func writeTempFile(b *testing.B, text string) string {
	path := filepath.Join(b.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		b.Fatal(err)
	}
	return path
}

func computeMedian(samples []float64) float64 {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}

// generateLog writes an access log in combined format: 200 requests per second,
// up to a minute out of order. Every third request cycles through transientClients
// addresses. The others are from 10,000 regular clients with a Zipf distribution.
func generateLog(w io.Writer, lineCount, transientClients int) error {
	random := rand.New(rand.NewPCG(1, 2))
	regularClients := rand.NewZipf(random, 1.1, 20, 9999)
	requests := []string{"GET /products/%d", "GET /api/v1/orders/%d", "GET /static/img/%d.png", "GET /search?q=%d",
		"POST /login?next=%d"}
	start, out := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC), bufio.NewWriter(w)
	for i := range lineCount {
		client, timestamp := int(regularClients.Uint64()), start.Add(time.Duration(i/200+random.IntN(60))*time.Second)
		if i%3 == 0 {
			client = 10_000 + i/3%transientClients
		}
		fmt.Fprintf(out, `11.%d.%d.%d - - [%s] "%s HTTP/1.1" %d %d "https://shop.example/" `+
			`"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/%d.0.0.0 Safari/537.36"`+"\n",
			client>>16, client>>8&255, client&255, timestamp.Format("02/Jan/2006:15:04:05 -0700"),
			fmt.Sprintf(requests[random.IntN(len(requests))], random.IntN(500)), []int{200, 200, 200, 304, 401}[random.IntN(5)],
			random.IntN(50_000), 120+client%20)
	}
	return out.Flush()
}

// A resourceUsage describes one run of a program.
type resourceUsage struct{ seconds, cpuSeconds, peakMegabytes float64 }

// runAnalyzer runs program, and fails unless its JSON output reports lineCount
// requests and no evictions.
func runAnalyzer(b *testing.B, lineCount int, stdin io.Reader, program string, args ...string) resourceUsage {
	cmd := exec.Command(program, args...)
	cmd.Stdin = stdin
	start := time.Now()
	out, err := cmd.Output()
	elapsed := time.Since(start)
	var result struct {
		Requests json.RawMessage // goaccess has an object here
		Evicted  int
		General  struct {
			Valid int `json:"valid_requests"`
		}
	}
	if err == nil {
		err = json.Unmarshal(out, &result)
	}
	if err != nil || string(result.Requests) != strconv.Itoa(lineCount) && result.General.Valid != lineCount || result.Evicted > 0 {
		b.Fatalf("%s: error %v; expected %d requests and no evictions, got:\n%.1000s", program, err, lineCount, out)
	}
	state := cmd.ProcessState
	peakMegabytes := float64(state.SysUsage().(*syscall.Rusage).Maxrss) * 1024 / 1e6
	return resourceUsage{elapsed.Seconds(), (state.UserTime() + state.SystemTime()).Seconds(), peakMegabytes}
}

func BenchmarkReplaySpeed(b *testing.B) {
	log := writeTempFile(b, "")
	file, err := os.Create(log)
	if err != nil {
		b.Fatal(err)
	}
	defer file.Close()
	if err := generateLog(file, *speedLineCount, 10_000); err != nil {
		b.Fatal(err)
	}
	weir := buildWeir(b)
	candidates := []struct {
		name                string
		command             []string
		wallRates, cpuRates []float64
	}{
		{name: "goaccess", command: []string{testenv.FindProgram(b, "goaccess"), log,
			"--no-global-config", "--no-progress", "--log-format", "COMBINED", "-o", "json"}},
		{name: "weir replay", command: []string{weir, "replay", "--json", "--policy", writeTempFile(b, sitePolicy), log}},
		{name: "weir suggest", command: []string{weir, "suggest", "--json", log}},
	}
	for range *rounds {
		for i := range candidates {
			c := &candidates[i]
			usage := runAnalyzer(b, *speedLineCount, nil, c.command[0], c.command[1:]...)
			c.wallRates = append(c.wallRates, float64(*speedLineCount)/usage.seconds)
			c.cpuRates = append(c.cpuRates, float64(*speedLineCount)/usage.cpuSeconds)
		}
	}
	fmt.Printf("\n| %d lines | Lines/s | Speedup over goaccess | Lines per CPU second |\n", *speedLineCount)
	fmt.Println("|---|--:|--:|--:|")
	for _, c := range candidates {
		rate := computeMedian(c.wallRates)
		fmt.Printf("| %s | %.0f | %.1f× | %.0f |\n", c.name, rate,
			rate/computeMedian(candidates[0].wallRates), computeMedian(c.cpuRates))
	}
}

func BenchmarkMemory(b *testing.B) {
	weir := buildWeir(b)
	fmt.Printf("\n| %d lines from %d clients | Peak resident memory |\n|---|--:|\n", *memoryLineCount, *memoryLineCount/3)
	for _, args := range [][]string{{"replay", "--json", "--policy", writeTempFile(b, sitePolicy)}, {"suggest", "--json"}} {
		log, w := io.Pipe()
		go func() { w.CloseWithError(generateLog(w, *memoryLineCount, *memoryLineCount)) }()
		fmt.Printf("| weir %s | %.0f MB |\n", args[0], runAnalyzer(b, *memoryLineCount, log, weir, args...).peakMegabytes)
	}
}
