// Bench compares weir with other Go rate limiters, each as complete HTTP
// middleware, and prints the medians as Markdown.
//
//	go run -C bench .                   run all rows
//	go run -C bench . -list             list the row names
//	go run -C bench . -rows 'redis-.*'  run the matching rows
//
// Each sample runs in a new process, so that no candidate collects another's
// garbage, and on a flushed Redis. The order of a row's candidates rotates in
// each round. A sample fails if any response has an unexpected status.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"slices"
	"time"
)

func main() {
	var (
		rowPattern       = flag.String("rows", ".*", "run the rows whose whole name matches this `regexp`")
		candidatePattern = flag.String("entrants", "", "run the candidates whose name contains a match of this `regexp`")
		rounds           = flag.Int("rounds", 3, "number of samples of each candidate")
		duration         = flag.Duration("time", 400*time.Millisecond, "duration of a timed sample")
		profileDir       = flag.String("cpuprofile", "", "write a CPU profile of each candidate to this `directory`")
		listRows         = flag.Bool("list", false, "list the rows and exit")
		sampleSpecJSON   = flag.String("sample", "", "internal: take the one sample that this `JSON` specifies")
	)
	flag.Parse()
	t := new(commandT)
	defer t.runCleanups()
	if *sampleSpecJSON != "" {
		printSample(t, *sampleSpecJSON)
		return
	}
	if *rounds < 1 || *duration <= 0 || flag.NArg() > 0 {
		t.Fatalf("expected positive -rounds and -time and no arguments, got %d, %v and %q", *rounds, *duration, flag.Args())
	}

	rows := selectRows(t, "^("+*rowPattern+")$", *candidatePattern)
	if *listRows {
		for _, r := range rows {
			fmt.Printf("%-22s %s\n", r.name, r.title)
		}
		return
	}
	printEnvironment(os.Stdout, *rounds, *duration)
	servers := newRedisServers(t)
	var results []rowResult
	for _, r := range rows {
		result := rowResult{row: r, samples: make([][]sample, len(r.candidates))}
		for round := range *rounds {
			for offset := range r.candidates {
				i := (offset + round) % len(r.candidates)
				spec := sampleSpec{r.name, r.candidates[i].name, *duration, servers.prepareBackend(r.backend), *profileDir}
				result.samples[i] = append(result.samples[i], runSampleProcess(t, spec))
			}
		}
		printRow(os.Stdout, result)
		results = append(results, result)
	}
	printSummary(os.Stdout, results)
}

// selectRows returns the matching rows, each with only its matching candidates.
func selectRows(t *commandT, rowPattern, candidatePattern string) (rows []row) {
	rowRegexp, err := regexp.Compile(rowPattern)
	requireNoError(t, err)
	candidateRegexp, err := regexp.Compile(candidatePattern)
	requireNoError(t, err)
	for _, r := range buildRows() {
		r.candidates = slices.DeleteFunc(r.candidates, func(c candidate) bool { return !candidateRegexp.MatchString(c.name) })
		if rowRegexp.MatchString(r.name) && len(r.candidates) > 0 {
			rows = append(rows, r)
		}
	}
	if len(rows) == 0 {
		t.Fatalf("no row matches -rows %q and -entrants %q; -list prints the row names", rowPattern, candidatePattern)
	}
	return rows
}

// A sampleSpec tells a child process which sample to take.
type sampleSpec struct {
	Row, Candidate string
	Duration       time.Duration
	RedisAddrs     []string
	ProfileDir     string
}

// runSampleProcess takes a sample in a child process, which calls [printSample].
func runSampleProcess(t *commandT, spec sampleSpec) (s sample) {
	executable, err := os.Executable()
	requireNoError(t, err)
	specJSON, err := json.Marshal(spec)
	requireNoError(t, err)
	var stderr bytes.Buffer
	cmd := exec.Command(executable, "-sample", string(specJSON))
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("row %q, candidate %q: %v\n%s", spec.Row, spec.Candidate, err, &stderr)
	}
	requireNoError(t, json.Unmarshal(output, &s))
	return s
}

// printSample takes the sample that specJSON specifies, and prints it as JSON.
func printSample(t *commandT, specJSON string) {
	var spec sampleSpec
	requireNoError(t, json.Unmarshal([]byte(specJSON), &spec))
	r := selectRows(t, "^"+regexp.QuoteMeta(spec.Row)+"$", "^"+regexp.QuoteMeta(spec.Candidate)+"$")[0]
	if spec.ProfileDir != "" {
		name := regexp.MustCompile(`\W+`).ReplaceAllString(spec.Row+" "+spec.Candidate, "-") + ".prof"
		file, err := os.Create(filepath.Join(spec.ProfileDir, name))
		requireNoError(t, err)
		defer file.Close()
		requireNoError(t, pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}
	s := r.candidates[0].measure(&fixture{T: t, duration: spec.Duration, redisAddrs: spec.RedisAddrs})
	requireNoError(t, json.NewEncoder(os.Stdout).Encode(s))
}
