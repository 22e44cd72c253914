package middleware_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	api, err := engine.Chain("api", ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 2, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	handler := api.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d, _ := decision.Of(r)
		client, _ := decision.Key(r, keyfunc.IP)
		_, _ = fmt.Fprintln(w, client, "has", d.Remaining, "left")
	}))

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Print(w.Body)
	}
	// Output:
	// 192.0.2.1 has 1 left
	// 192.0.2.1 has 0 left
	// {"title":"Too Many Requests","status":429,"code":"rate_limited","rule":"ip","detail":"too many requests","retry_after":60}
}

func ExampleShadow() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	api, err := engine.Chain("api",
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute},
		middleware.Shadow(ratelimit.Window{Name: "trial", Key: keyfunc.IP, Limit: 1, Per: time.Minute}))
	if err != nil {
		log.Fatal(err)
	}
	api = api.Skip(func(r *http.Request) bool { return r.URL.Path == "/healthz" })

	engine.Observe(func(ev *middleware.Event) {
		for _, refusal := range ev.Shadowed {
			fmt.Println(refusal.Rule, "would refuse", ev.Client())
		}
	})

	for _, path := range []string{"/", "/healthz", "/"} {
		api.Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	// Output: trial would refuse 192.0.2.1
}

func ExampleConfig_onRefusal() {
	engine, err := middleware.New(middleware.Config{
		OnRefusal: func(w http.ResponseWriter, _ *http.Request, refusal middleware.Refusal) {
			http.Error(w, "Not now: "+refusal.Code, refusal.Status)
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	api, err := engine.Chain("api", ratelimit.Window{Name: "token", Key: keyfunc.Header("X-Token"), Limit: 1, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	w := httptest.NewRecorder()
	api.Handler(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Print(w.Code, " ", w.Body)
	// Output: 400 Not now: missing_key
}

func ExampleChain_Decide() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	chain, err := engine.Chain("api",
		ratelimit.Window{Name: "failures", Key: keyfunc.IP, Limit: 1, Per: time.Minute, Count: ratelimit.Failures})
	if err != nil {
		log.Fatal(err)
	}
	// dispatch stands for a framework that returns a status instead of writing it.
	dispatch := func(*http.Request) int { return http.StatusUnauthorized }

	adapter := func(w http.ResponseWriter, r *http.Request) {
		permit, refusal := chain.Decide(w, r)
		if refusal != nil {
			chain.WriteRefusal(w, r, refusal)
			return
		}
		result := middleware.HandlerResult{Panicked: true}
		defer func() { permit.Settle(result) }()
		result = middleware.HandlerResult{Status: dispatch(permit.Request())}
		w.WriteHeader(result.Status)
	}

	for range 2 {
		w := httptest.NewRecorder()
		adapter(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code)
	}
	// Output:
	// 401
	// 429
}
