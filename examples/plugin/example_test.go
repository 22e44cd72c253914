package plugin_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/examples/plugin"
	"github.com/weir/weir/middleware"
)

func ExampleScanner() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	site, err := engine.Chain("site", plugin.Scanner{Name: "scanner", NotFound: 2})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/{$}", func(http.ResponseWriter, *http.Request) {})

	for _, path := range []string{"/", "/", "/", "/admin.php", "/.env", "/.git", "/backup"} {
		w := httptest.NewRecorder()
		site.Handler(mux).ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(w.Code, path)
	}
	// Output:
	// 200 /
	// 200 /
	// 200 /
	// 403 /admin.php
	// 404 /.env
	// 404 /.git
	// 429 /backup
}
