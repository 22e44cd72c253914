// Command chi rate-limits a chi router with one line of code.
package main

import (
	"io"
	"log"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/ratelimit"
)

func main() {
	r := chi.NewRouter()
	r.Use(ratelimit.Limit(5, time.Minute, keyfunc.IP))
	r.Get("/", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "hello\n") })
	log.Fatal(http.ListenAndServe("127.0.0.1:8080", r))
}
