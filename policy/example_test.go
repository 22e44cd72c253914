package policy_test

import (
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func newSilentEngine() *middleware.Engine {
	engine, err := middleware.New(middleware.Config{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	return engine
}

func printStatuses(h http.Handler, method string, targets ...string) {
	for _, target := range targets {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(method, target, nil))
		fmt.Println(method, target, w.Code)
	}
}

func Example() {
	engine := newSilentEngine()
	app := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

	p, err := policy.Load(engine, "testdata/small.yaml", policy.Config{})
	check(err)
	check(p.Watch())
	defer p.Close()
	handler, err := p.Handler(app)
	check(err)

	printStatuses(handler, "POST", "/login", "/LOGIN/", "/index.php/login", "/search")
	// Output:
	// POST /login 200
	// POST /LOGIN/ 200
	// POST /index.php/login 429
	// POST /search 200
}

func ExamplePolicy_Mount() {
	p, err := policy.Load(newSilentEngine(), "testdata/small.yaml", policy.Config{})
	check(err)
	signIn := func(http.ResponseWriter, *http.Request) {}

	login, err := p.Mount("login")
	check(err)
	r := chi.NewRouter()
	r.Use(p.Captchas)
	r.With(login).Post("/session", signIn)

	printStatuses(r, "POST", "/session", "/session", "/session")
	_, err = p.Mount("logn")
	fmt.Println(err)
	// Output:
	// POST /session 200
	// POST /session 200
	// POST /session 429
	// weir: the policy has no chain "logn"; did you mean "login"?
}

type userKey struct{}

func ExampleConfig() {
	config := policy.Config{
		Keys: map[string]keyfunc.Key{"user": keyfunc.Context("user", userKey{})},
		Values: map[string]any{
			"by_size": func(r *http.Request) int { return 1 + int(r.ContentLength>>20) },
		},
	}
	p, err := policy.Parse(newSilentEngine(), []byte(`
chains:
  upload:
    - bucket: {name: volume, key: user, limit: 500, per: 1h, costs: {func: by_size}}
`), config)
	check(err)
	fmt.Println(policy.Describe(p.Chain("upload").Guards()[0].Guard))
	// Output: bucket key: context value user, limit: 500, per: 1h, costs: {func: (the program's)}
}

func ExampleMistakes() {
	_, err := policy.Parse(newSilentEngine(), []byte(`chains:
  api:
    - window: {name: ip, key: ip, limt: 120, per: 1m}
    - window: {name: slow, key: ip, limit: 5, per: 60}
    - ban: {name: abuse, key: ip, base: 1h, max: 5m}
routes:
  - {match: /api/, chain: apj}
`), policy.Config{})
	fmt.Println(err)
	// Output:
	// policy:3: window has no field "limt"; did you mean "limit"?
	// policy:4: per: 60 needs a unit, as in 60s or 60m; the units are ms, s, m, h and d
	// policy:5: guard "abuse": max is 5m0s, less than the base of 1h0m0s
	// policy:7: unknown chain "apj"; did you mean "api"?
}
