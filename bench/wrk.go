package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/weir/weir/internal/weirtest/testenv"
)

const wrkReportScript = `function done(s, latency)
	local e = s.errors
	print("result", s.requests, s.duration, e.connect + e.read + e.write + e.status + e.timeout,
		latency:percentile(50), latency:percentile(99))
end`

// measureHTTP runs wrk against a loopback server on which l enforces hotRules.
func measureHTTP(f *fixture, l limiter) sample {
	mux := http.NewServeMux()
	mux.Handle("GET /orders/{id}", l.build(f, hotRules...)(endpoint))
	server := httptest.NewServer(mux)
	defer server.Close()

	scriptPath := filepath.Join(f.TempDir(), "report.lua")
	requireNoError(f, os.WriteFile(scriptPath, []byte(wrkReportScript), 0o600))
	output, err := exec.Command(testenv.FindProgram(f, "wrk"),
		"--threads", "1", "--connections", fmt.Sprint(redisCallers), "--duration", fmt.Sprint(max(1, int(5*f.duration.Seconds()))),
		"--header", userHeader+": user-1", "--script", scriptPath, server.URL+requestPath).CombinedOutput()
	var requestCount, elapsedMicros, errorCount, p50Micros, p99Micros float64
	if err == nil {
		_, report, _ := strings.Cut(string(output), "result")
		_, err = fmt.Sscan(report, &requestCount, &elapsedMicros, &errorCount, &p50Micros, &p99Micros)
	}
	if err != nil || errorCount > 0 {
		f.Fatalf("wrk: error %v, %v failed requests\n%s", err, errorCount, output)
	}
	rate := requestCount / elapsedMicros * 1e6
	return sample{requestsPerSecond.name: rate, p50Latency.name: p50Micros / 1e3, p99Latency.name: p99Micros / 1e3}
}
