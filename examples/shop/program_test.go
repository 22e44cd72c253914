package main

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
)

// TestBuiltProgram runs the built program in real time, with an empty environment.
func TestBuiltProgram(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "shop")
	if out, err := exec.Command("go", "build", "-o", binary, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	startProcess := func(d *deployment, env []string, args ...string) *testenv.Process {
		addr := testenv.ReserveAddr(d.t)
		cmd := exec.Command(binary, append(args, "-addr", addr)...)
		cmd.Env = append([]string{}, env...)
		p := testenv.Start(d.t, cmd)
		p.WaitListening(addr)
		d.addrs = append(d.addrs, addr)
		return p
	}

	t.Run("single instance", func(t *testing.T) {
		t.Parallel()
		d := &deployment{t: t}
		p := startProcess(d, nil)
		d.runWalkthrough("")
		assertContains(t, p.Output(), "SMS to +8613800138000", "SHOP_SECRET is not set", "curl -i "+d.nextURL("/api/products"))
		password := regexp.MustCompile(`SHOP_ADMIN_PASSWORD .* (\w+)\n`).FindStringSubmatch(p.Output())[1]
		assertContains(t, d.runCurl("-u", "ops:"+password, d.nextURL("/admin/api/overview")), `"most_refused"`)

		// The 409 shows that the other claim is in progress. A graceful shutdown must complete it.
		claims := exec.Command("curl", "-q", "-sN", "--noproxy", "*", "-Z", "--parallel-immediate",
			"-X", "POST", d.nextURL("/api/coupons/WELCOME?n=[1-2]"))
		pipe, err := claims.StdoutPipe()
		assertNoError(t, err)
		assertNoError(t, claims.Start())
		responses := bufio.NewScanner(pipe)
		responses.Scan()
		assertContains(t, responses.Text(), `"status":409`)
		assertNoError(t, p.Signal(syscall.SIGTERM))
		responses.Scan()
		assertContains(t, responses.Text(), `"claimed"`)
		assertNoError(t, claims.Wait())
		assertNoError(t, p.Wait())
	})

	t.Run("two instances on one Redis", func(t *testing.T) {
		t.Parallel()
		const secret = "a-secret-from-the-environment"
		d, redis := &deployment{t: t}, redistest.Start(t).Addr
		env := []string{"SHOP_PARTNER_SECRET=" + secret}
		p := startProcess(d, env, "-redis-timeout", "20s", "-redis", redis)
		startProcess(d, env, "-redis-timeout", "20s", "-redis", "redis://"+redis+"/0", "-policy", "policy.yaml")
		d.runWalkthrough(secret)
		if strings.Contains(p.Output(), secret) {
			t.Errorf("the secret was printed:\n%s", p.Output())
		}
	})

	t.Run("invalid arguments", func(t *testing.T) {
		for args, expected := range map[string]string{
			"-redis redis://:hunter2@127.0.0.1:port": "-redis must be like",
			"-altcha page":                           "-altcha must be the directory",
			"-policy missing.yaml":                   "missing.yaml",
			"policy.yaml":                            "unexpected argument",
		} {
			out, err := exec.Command(binary, strings.Fields("-addr 127.0.0.1:0 "+args)...).CombinedOutput()
			if err == nil || !strings.Contains(string(out), expected) || strings.Contains(string(out), "hunter2") {
				t.Errorf("%s: %v\n%s", args, err, out)
			}
		}
	})
}

// runWalkthrough sends the requests that the startup message and the README suggest.
func (d *deployment) runWalkthrough(partnerSecret string) {
	t := d.t
	startTime := time.Now()
	assertEqual(t, "admitted of 130", d.countAdmitted(70, "/api/products")+d.countAdmitted(60, "/api/products"), 120)
	retryDelay := d.getRetryDelay("429 rate_limited ip", "/api/products")
	if minDelay := time.Minute - time.Since(startTime); retryDelay < minDelay || retryDelay > time.Minute {
		t.Errorf("Retry-After is %v, expected from %v to a minute", retryDelay, minDelay)
	}

	d.assertResponse("200", "/sms", "phone=13800138000")
	time.Sleep(d.getRetryDelay("429 rate_limited cooldown", "/sms", "phone=+86 138-0013-8000"))
	d.assertResponse("200", "/sms", "phone=008613800138000")

	responses := strings.Split(strings.TrimSpace(d.runReadmeBlock("order()", partnerSecret)), "\n")
	if len(responses) != 3 {
		t.Fatalf("the signed requests got %q", responses)
	}
	for i, expected := range []string{`"partner":"acme"`, `"code":"replayed"`, `"code":"bad_signature"`} {
		assertContains(t, responses[i], expected)
	}
}

// runReadmeBlock runs the README's code block that contains marker. Its requests have the first
// instance's Host, and alternate between the first and the last, as behind a load balancer.
func (d *deployment) runReadmeBlock(marker, partnerSecret string) string {
	testenv.FindProgram(d.t, "openssl")
	blocks := strings.Split(readFile(d.t, "README.md"), "```")
	block := blocks[slices.IndexFunc(blocks, func(b string) bool { return strings.Contains(b, marker) })]
	script := fmt.Sprintf(`SHOP_PARTNER_SECRET=%s this=%s other=%s
		curl() { command curl -q --noproxy '*' --connect-to "::$this" "$@"; was=$this this=$other; other=$was; }`,
		partnerSecret, d.addrs[0], d.addrs[len(d.addrs)-1])
	script += strings.ReplaceAll(strings.TrimPrefix(block, "sh"), "127.0.0.1:8080", d.addrs[0])
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	if err != nil {
		d.t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}
