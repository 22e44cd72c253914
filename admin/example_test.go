package admin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/ban"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	api, err := engine.Chain("api", ban.Escalating{Name: "abuse", Key: keyfunc.IP})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/orders", api.Handler(http.NotFoundHandler()))

	authorize, err := admin.Password(engine, password) // at least 16 characters
	if err != nil {
		log.Fatal(err)
	}
	page, err := admin.New(engine, admin.Config{Authorize: authorize})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/admin/", page) // in chi: r.Mount("/admin", page)

	r := httptest.NewRequest(http.MethodPost, "/admin/api/ban", strings.NewReader(`{"sender": "192.0.2.1", "duration": "1h"}`))
	r.Header.Set("Content-Type", "application/json")
	r.SetBasicAuth("ops", password)
	mux.ServeHTTP(httptest.NewRecorder(), r)

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/orders", nil))
	fmt.Println(w.Code)
	// Output: 429
}
