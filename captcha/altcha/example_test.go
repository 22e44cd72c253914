package altcha_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/altcha"
	"github.com/weir/weir/middleware"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()

	verifier := &altcha.Captcha{}
	mux.Handle(verifier.Endpoint(), verifier)
	contact, err := engine.Chain("contact", captcha.Challenge{Name: "human", Verifier: verifier})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /contact", contact.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/contact", nil))
	fmt.Print(w.Body)
	// Output:
	// {"title":"Forbidden","status":403,"code":"captcha_required","rule":"human","detail":"solve the captcha, and send its answer with the request","captcha":"altcha","challenge_url":"/captcha/altcha","fields":"altcha"}
}
