package antireplay_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

func newQuietEngine() *middleware.Engine {
	engine, err := middleware.New(middleware.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	return engine
}

func Example() {
	engine, secret := newQuietEngine(), []byte("use 32 random bytes, not these..")

	partner, err := engine.Chain("partner",
		ban.Escalating{Name: "abuse", Key: keyfunc.IP},
		antireplay.Signature{Name: "signed", Secrets: antireplay.StaticSecrets{"acme": secret}})
	if err != nil {
		log.Fatal(err)
	}
	orders := partner.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		signer, _ := decision.Key(r, antireplay.Signer)
		fmt.Println("an order from", signer)
	}))
	server := httptest.NewServer(orders)
	defer server.Close()

	client := &http.Client{Transport: antireplay.Transport{
		Credentials: antireplay.Credentials{KeyID: "acme", Secret: secret},
	}}

	for _, c := range []*http.Client{client, server.Client()} {
		resp, err := c.Post(server.URL+"/orders", "application/json", strings.NewReader(`{"sku":"A1"}`))
		if err != nil {
			log.Fatal(err)
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// an order from acme
	// 200 OK
	// 401 Unauthorized
}

func ExampleCredentials_Sign() {
	secret := []byte("use 32 random bytes, not these..")
	partner, err := newQuietEngine().Chain("partner",
		antireplay.Signature{Name: "signed", Secrets: antireplay.StaticSecrets{"acme": secret}})
	if err != nil {
		log.Fatal(err)
	}
	req := httptest.NewRequest(http.MethodDelete, "https://api.example.com/orders/7", nil)
	if err := (antireplay.Credentials{KeyID: "acme", Secret: secret}).Sign(req); err != nil {
		log.Fatal(err)
	}
	for range 2 {
		w := httptest.NewRecorder()
		partner.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, "deleted")
		})).ServeHTTP(w, req)
		fmt.Print(w.Body)
	}
	// Output:
	// deleted
	// {"title":"Unauthorized","status":401,"code":"replayed","rule":"signed","detail":"this nonce has been used; sign each request with a new one"}
}

func ExampleRotatingSecrets() {
	current, previous := []byte("the secret of this year, 32 long"), []byte("the secret of last year, 32 long")

	secrets := antireplay.RotatingSecrets{"acme": {current, previous}}

	found, _ := secrets.Lookup(context.Background(), "acme")
	fmt.Println(len(found))
	// Output: 2
}

func ExampleWebhook() {
	engine, secret := newQuietEngine(), "whsec_from_the_stripe_dashboard"
	mux := http.NewServeMux()
	handleEvent := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { fmt.Println("handled") })

	stripe, err := engine.Chain("stripe",
		antireplay.Webhook{Name: "event", Scheme: antireplay.Stripe, Secrets: []string{secret}})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /hooks/stripe", stripe.Handler(handleEvent))

	for range 2 {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, stripeDelivery(secret, "evt_1", engine.Now()))
		fmt.Println(w.Code)
	}
	// Output:
	// handled
	// 200
	// 200
}
