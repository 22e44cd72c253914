// Command server guards an API, a login, an SMS endpoint, a partner API and an
// export. Instances that use the same Redis share all counters, bans and nonces.
package main

import (
	"flag"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
	"github.com/weir/weir/store/redisstore"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	redisAddr := flag.String("redis", "127.0.0.1:6379", "the address of Redis")
	flag.Parse()
	secret := []byte(os.Getenv("APP_SECRET")) // openssl rand -hex 32
	mux := http.NewServeMux()

	store, err := redisstore.New(redis.NewClient(&redis.Options{Addr: *redisAddr}), redisstore.Config{Prefix: "app"})
	check(err)
	engine, err := middleware.New(middleware.Config{Store: store, Secret: secret, TrustedProxies: []string{"10.0.0.0/8"}})
	check(err)
	abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	api, err := engine.Chain("api", abuse,
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute},
		ratelimit.Window{Name: "route", Key: keyfunc.Route, Limit: 2000, Per: time.Minute})
	check(err)
	mux.Handle("GET /orders/{id}", api.Handler(getOrder))

	export, err := api.With("export",
		ratelimit.Concurrency{Name: "running", Key: keyfunc.IP, Limit: 1},
		ratelimit.Quota{Name: "daily", Key: keyfunc.IP, Limit: 20, Period: ratelimit.Day})
	check(err)
	mux.Handle("GET /export", export.Handler(getExport))

	signIn, err := engine.Chain("login", login.Guards(login.Config{Ban: abuse, SuccessStatuses: []int{204}})...)
	check(err)
	mux.Handle("POST /login", signIn.Handler(postLogin))

	codes := sms.Config{Region: "GB", DailyBudget: 5000, Ban: abuse, SuccessStatuses: []int{204}}
	send, err := engine.Chain("send", sms.Guards(codes)...)
	check(err)
	verify, err := engine.Chain("verify", sms.VerifyGuards(codes)...)
	check(err)
	mux.Handle("POST /code", send.Handler(postCode))
	mux.Handle("POST /verify", verify.Handler(postVerify))

	partner, err := engine.Chain("partner", abuse,
		antireplay.Signature{Name: "signed", Secrets: antireplay.StaticSecrets{"acme": []byte(os.Getenv("ACME_SECRET"))}},
		ratelimit.Bucket{Name: "rate", Key: antireplay.Signer, Limit: 50, Per: time.Second, Burst: 100})
	check(err)
	mux.Handle("POST /partner/orders", partner.Handler(postOrder))

	server := &http.Server{Addr: *addr, Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}

// Replace these stubs with your handlers. Every password and code gets a 401.
var (
	getOrder, getExport, postOrder, postCode = newStub(200), newStub(200), newStub(200), newStub(200)
	postLogin, postVerify                    = newStub(401), newStub(401)
)

func newStub(status int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, http.StatusText(status), status) })
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
