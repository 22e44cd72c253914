//go:build linux

package command

import (
	"flag"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

var sampleSeconds = flag.Int("seconds", 3, "duration of a sample in BenchmarkServe")

// Both proxies limit by address, by token and by route. The load reaches no limit.
const (
	noRules    = "routes: [{match: /, chain: none}]\n"
	threeRules = `chains:
  api:
    - window: {name: ip, key: ip, limit: 100000000, per: 1m}
    - window: {name: token, key: {header: X-Api-Token}, limit: 100000000, per: 1m}
    - window: {name: route, key: route, limit: 100000000, per: 1m}
routes: [{match: /, chain: api}]
`
	nginxProxy = `
limit_req_zone $binary_remote_addr zone=ip:10m rate=1000000r/s;
limit_req_zone $http_x_api_token zone=token:10m rate=1000000r/s;
limit_req_zone $uri zone=route:10m rate=1000000r/s;
upstream app { server %s; keepalive 64; keepalive_requests 100000000; }
server {
	listen %s;
	keepalive_requests 100000000;
	location / {
		%s
		proxy_pass http://app;
		proxy_http_version 1.1;
		proxy_set_header Connection "";
		proxy_set_header Host $host;
		proxy_set_header X-Real-IP $remote_addr;
		proxy_set_header X-Forwarded-For $remote_addr;
	}
}`
	nginxRules = `limit_req zone=ip burst=100000 nodelay;
		limit_req zone=token burst=100000 nodelay;
		limit_req zone=route burst=100000 nodelay;`
)

func BenchmarkServe(b *testing.B) {
	weir, upstream := buildWeir(b), testenv.ReserveAddr(b)
	testenv.StartNginx(b, upstream, fmt.Sprintf(`server { listen %s; keepalive_requests 100000000; return 200 "ok\n"; }`, upstream))
	var addrs []string // each proxy without rules, and then with them
	for _, policy := range []string{noRules, threeRules} {
		addr := testenv.ReserveAddr(b)
		cmd := exec.Command(weir, "serve", "--policy", writeTempFile(b, policy), "--listen", addr, "--upstream", "http://"+upstream)
		testenv.Start(b, cmd).WaitListening(addr)
		addrs = append(addrs, addr)
	}
	for _, rules := range []string{"", nginxRules} {
		addr := testenv.ReserveAddr(b)
		testenv.StartNginx(b, addr, fmt.Sprintf(nginxProxy, upstream, addr, rules))
		addrs = append(addrs, addr)
	}

	samples := make([][]float64, len(addrs))
	for round := range *rounds {
		for position := range addrs {
			i := position ^ round%2 // alternates the order within each pair
			samples[i] = append(samples[i], measureThroughput(b, addrs[i]))
		}
	}
	fmt.Print("\n| Requests/s | No rules | Three rules | Throughput retained |\n|---|--:|--:|--:|\n")
	for i, name := range []string{"weir serve", "nginx with `limit_req`"} {
		unguarded, guarded := computeMedian(samples[2*i]), computeMedian(samples[2*i+1])
		fmt.Printf("| %s | %.0f | %.0f | %.0f%% |\n", name, unguarded, guarded, 100*guarded/unguarded)
	}
}

var wrkRatePattern = regexp.MustCompile(`Requests/sec:\s*([\d.]+)`)

func measureThroughput(b *testing.B, addr string) float64 {
	out, err := exec.Command(testenv.FindProgram(b, "wrk"), "--threads", "1", "--connections", "64",
		"--duration", strconv.Itoa(*sampleSeconds), "--header", "X-Api-Token: token-1", "http://"+addr+"/orders/7").CombinedOutput()
	match := wrkRatePattern.FindSubmatch(out)
	if err != nil || match == nil || strings.Contains(string(out), "Non-2xx") || strings.Contains(string(out), "Socket errors") {
		b.Fatalf("wrk: %v\n%s", err, out)
	}
	rate, err := strconv.ParseFloat(string(match[1]), 64)
	if err != nil {
		b.Fatal(err)
	}
	return rate
}
