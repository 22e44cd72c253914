package device_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/device"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	votes, err := engine.Chain("votes",
		device.Cookie{Name: "device"},
		ratelimit.Window{Name: "per-device", Key: keyfunc.Device, Limit: 2, Per: time.Hour},
		ratelimit.Window{Name: "per-address", Key: keyfunc.IP, Limit: 30, Per: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	handler := votes.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	// The browser keeps its first cookie, and changes its address with each request.
	var cookie *http.Cookie
	for i := range 4 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		r.RemoteAddr = fmt.Sprintf("203.0.113.%d:4711", i)
		if cookie != nil {
			r.AddCookie(cookie)
		}
		handler.ServeHTTP(w, r)
		if cookie == nil {
			cookie = w.Result().Cookies()[0]
		}
		fmt.Println(w.Code)
	}
	// Output:
	// 200
	// 200
	// 200
	// 429
}
