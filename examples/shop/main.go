// Shop is a small site with a chain of guards on every route. It needs no other
// software, and prints example requests at startup.
//
//	go run ./examples/shop
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weir/weir/ratelimit"
)

func main() {
	c := config{smsOutput: os.Stdout}
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	flag.StringVar(&c.redis, "redis", "", "a Redis `address` or URL to count in, instead of memory")
	flag.DurationVar(&c.redisTimeout, "redis-timeout", 0, "how long Redis may take to respond (default 250ms)")
	flag.StringVar(&c.policy, "policy", "", "a policy `file` to take the chains from, instead of chains.go")
	flag.StringVar(&c.altcha, "altcha", "", "the `directory` of the npm package altcha, to use its widget for phone sign-in")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("shop: unexpected argument %q", flag.Arg(0))
	}
	if err := runServer(*addr, c); err != nil {
		log.Fatalf("shop: %v", err)
	}
}

func runServer(addr string, c config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	c.secret = ensureEnv("SHOP_SECRET", "demo-secret-that-everybody-knows")
	c.partnerSecret = ensureEnv("SHOP_PARTNER_SECRET", "demo-partner-secret")
	c.adminPassword = ensureEnv("SHOP_ADMIN_PASSWORD", rand.Text())
	s, err := newShop(c)
	if err != nil {
		return err
	}
	defer s.Close()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	// Protect sets timeouts against slow clients, and limits the connections per client.
	server := &http.Server{Handler: s}
	if listener, err = (ratelimit.Server{}).Protect(server, listener); err != nil {
		return err
	}
	fmt.Printf(startupMessage, "http://"+listener.Addr().String())

	serveErr := make(chan error, 1)
	go func() { serveErr <- server.Serve(listener) }()
	select {
	case err := <-serveErr:
		return err
	case <-ctx.Done():
	}
	stop() // a second signal terminates the program immediately
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return server.Shutdown(ctx)
}

// ensureEnv returns an environment variable. If it is unset, ensureEnv prints
// fallback and sets the variable to it, so that a policy file can reference it.
func ensureEnv(name, fallback string) string {
	if os.Getenv(name) == "" {
		os.Setenv(name, fallback)
		fmt.Printf("%s is not set; for this demo it is %s\n", name, fallback)
	}
	return os.Getenv(name)
}

const startupMessage = `
Sign-in page   %[1]s
Admin page     %[1]s/admin (any user name, and SHOP_ADMIN_PASSWORD)

120 requests a minute, then a 429:
  curl -s -o /dev/null -w '%%{http_code} ' '%[1]s/api/products?n=[1-125]'
  curl -i %[1]s/api/products
Ignore Retry-After for 20 seconds, and you are banned:
  for i in $(seq 25); do curl %[1]s/api/products; sleep 1; done
One SMS in 5 seconds and 3 a day, in any number format:
  curl %[1]s/sms --data-urlencode 'phone=13800138000'
  curl %[1]s/sms --data-urlencode 'phone=+86 138-0013-8000'

examples/shop/README.md has more: signed requests, costs, locks and metrics.

`
