// Command nethttp guards the routes of a ServeMux with a chain, and one route
// with a stricter chain.
package main

import (
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func main() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	api, err := engine.Chain("api",
		ban.Escalating{Name: "abuse", Key: keyfunc.IP},
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute},
		ratelimit.Window{Name: "token", Key: keyfunc.Header("X-Api-Token").Optional(), Limit: 600, Per: time.Minute},
		ratelimit.Window{Name: "route", Key: keyfunc.Route, Limit: 2000, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	search, err := api.With("search", ratelimit.Window{Name: "search", Key: keyfunc.IP, Limit: 10, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.Handle("GET /orders/{id}", api.Handler(http.HandlerFunc(showDecision)))
	mux.Handle("GET /search", search.Handler(http.HandlerFunc(showDecision)))
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", mux))
}

func showDecision(w http.ResponseWriter, r *http.Request) {
	d, _ := decision.Of(r)
	client, _ := decision.Key(r, keyfunc.IP)
	_, _ = fmt.Fprintf(w, "%s has %d left under %q\n", client, d.Remaining, d.Rule)
}
