package metrics_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/metrics"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	sms, err := engine.Chain("sms", ratelimit.Quota{Name: "monthly", Key: keyfunc.Global, Limit: 5, Period: ratelimit.Month})
	if err != nil {
		log.Fatal(err)
	}
	internalMux, alerts := http.NewServeMux(), make(chan string, 1)

	collector := metrics.New(engine, metrics.Config{OnBudget: func(b metrics.Budget) {
		alerts <- fmt.Sprintf("%s/%s has used %d of %d", b.Chain, b.Rule, b.Used, b.Limit)
	}})
	internalMux.Handle("GET /metrics", collector.Handler()) // or prometheus.MustRegister(collector)

	for range 6 {
		sms.Handler(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/sms", nil))
	}
	fmt.Println(<-alerts)
	w := httptest.NewRecorder()
	internalMux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(w.Body.String()) {
		if strings.HasPrefix(line, "weir_decisions_total") {
			fmt.Print(line)
		}
	}
	// Output:
	// sms/monthly has used 4 of 5
	// weir_decisions_total{chain="sms",outcome="admitted",rule=""} 5
	// weir_decisions_total{chain="sms",outcome="refused",rule="monthly"} 1
}
