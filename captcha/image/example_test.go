package image_test

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/middleware"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()

	verifier := &image.Captcha{}
	mux.Handle(verifier.Endpoint(), verifier)
	contact, err := engine.Chain("contact", captcha.Challenge{Name: "human", Verifier: verifier})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /contact", contact.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})))

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/captcha/image", nil))
	var puzzle image.Puzzle
	if err := json.Unmarshal(w.Body.Bytes(), &puzzle); err != nil {
		log.Fatal(err)
	}
	fmt.Println(puzzle.Image[:22], puzzle.Digits, puzzle.ExpiresIn)

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/contact", nil)
		r.Header.Set(captcha.Header, "captcha_id="+puzzle.ID+"&captcha_answer="+verifier.Solution(puzzle.ID))
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code)
	}
	// Output:
	// data:image/png;base64, 6 300
	// 200
	// 403
}
