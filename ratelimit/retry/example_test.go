package retry_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/ratelimit/retry"
)

func ExampleTransport() {
	var attemptCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if attemptCount.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()
	secret := []byte("the secret that acme was given..")

	signer := antireplay.Transport{Credentials: antireplay.Credentials{KeyID: "acme", Secret: secret}}
	client := &http.Client{Transport: retry.Transport{Base: signer}}

	resp, err := client.Post(server.URL, "text/plain", strings.NewReader("an order"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "at try", attemptCount.Load())
	// Output: 200 OK at try 2
}
