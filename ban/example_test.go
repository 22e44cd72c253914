package ban_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	ctx := context.Background()
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	abuse := ban.Escalating{Name: "abuse", Key: keyfunc.IP}
	api, err := engine.Chain("api", abuse,
		ban.Allow{Name: "office", Ranges: []string{"10.0.0.0/8"}},
		ban.Deny{Name: "blocked", Ranges: []string{"198.51.100.0/24"}},
		ratelimit.Window{Name: "ip", Key: keyfunc.IP, Limit: 120, Per: time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	if err := abuse.Ban(ctx, engine, "192.0.2.1", time.Hour, "scraping"); err != nil {
		log.Fatal(err)
	}
	bans, _, err := ban.List(ctx, engine, "")
	if err != nil {
		log.Fatal(err)
	}
	for _, b := range bans {
		fmt.Println(b.Sender, "is banned for", b.Reason)
	}

	w := httptest.NewRecorder()
	api.Handler(http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(w.Code, "Retry-After:", w.Header().Get("Retry-After"))
	// Output:
	// 192.0.2.1 is banned for scraping
	// 429 Retry-After: 3600
}
