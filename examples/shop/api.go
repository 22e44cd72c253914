package main

import (
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/decision"
)

type product struct {
	SKU   string `json:"sku"`
	Name  string `json:"name"`
	Cents int    `json:"cents"`
}

var products = []product{{"A1", "Teapot", 2400}, {"B2", "Kettle", 3900}}

func listProducts(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, products)
}

// exportProducts simulates an expensive query. Its chain charges it as 20 requests.
func exportProducts(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/csv")
	fmt.Fprintln(w, "sku,name,cents")
	for _, p := range products {
		fmt.Fprintf(w, "%s,%s,%d\n", p.SKU, p.Name, p.Cents)
	}
}

// claimCoupon reads and then writes, so without its lock two requests could both
// claim the coupon. In a real database, keep a unique index as well.
func (s *shop) claimCoupon(w http.ResponseWriter, r *http.Request) {
	code, _ := decision.Key(r, coupon)
	if code != "WELCOME" {
		writeProblem(w, http.StatusNotFound, "there is no such coupon; try WELCOME")
		return
	}
	claimed, err := s.db.get(r.Context(), "coupon:"+code)
	if err != nil {
		writeDatabaseError(w, err)
		return
	}
	if claimed != "" {
		writeProblem(w, http.StatusGone, "the coupon has been claimed; in this demo it comes back after a minute")
		return
	}
	time.Sleep(time.Second) // simulates a slow checkout
	// The context is canceled if the lock is lost, so that nothing is written.
	if err := s.db.set(r.Context(), "coupon:"+code, "claimed", time.Minute); err != nil {
		writeDatabaseError(w, err)
		return
	}
	writeJSON(w, map[string]string{"claimed": code})
}

// createOrder runs at most once for each signed request.
func createOrder(w http.ResponseWriter, r *http.Request) {
	partner, _ := decision.Key(r, antireplay.Signer)
	order, _ := io.ReadAll(r.Body) // the guard has read it into memory, up to 1 MiB
	writeJSON(w, map[string]string{"partner": partner, "order": string(order)})
}

func (s *shop) sendGreeting(w http.ResponseWriter, r *http.Request) {
	to, _ := decision.Key(r, phone)
	fmt.Fprintf(s.config.smsOutput, "SMS to %s: Greetings from the shop.\n", to)
	writeJSON(w, map[string]string{"sent_to": to})
}
