package decision_test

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
	api, err := engine.Chain("api", ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 10, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	handler := api.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		d, _ := decision.Of(r)
		client, _ := decision.Key(r, keyfunc.IP)
		fmt.Println(client, "has", d.Remaining, "left")
		if r.URL.Path == "/cached" {
			decision.Refund(r)
		}
	}))

	for _, path := range []string{"/", "/cached", "/"} {
		handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil))
	}
	// Output:
	// 192.0.2.1 has 9 left
	// 192.0.2.1 has 8 left
	// 192.0.2.1 has 8 left
}
