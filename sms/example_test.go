package sms_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/sms"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	mux := http.NewServeMux()
	deliver := func(number string) error { _, err := fmt.Println("a code goes to", number); return err }
	checkCode := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })

	config := sms.Config{Region: "CN", DailyBudget: 5000, SuccessStatuses: []int{http.StatusNoContent}}
	send, err := engine.Chain("send", sms.Guards(config)...)
	if err != nil {
		log.Fatal(err)
	}
	verify, err := engine.Chain("verify", sms.VerifyGuards(config)...)
	if err != nil {
		log.Fatal(err)
	}

	phone := config.Phone()
	mux.Handle("POST /code", send.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		number, _ := decision.Key(r, phone) // the number that was counted, in E.164 form
		if err := deliver(number); err != nil {
			decision.Fail(r) // nothing was sent
			http.Error(w, "try again", http.StatusBadGateway)
		}
	})))
	mux.Handle("POST /verify", verify.Handler(checkCode))

	for _, target := range []string{
		"/code?phone=138-0013-8000", "/code?phone=008613800138000", "/code?phone=00447400123456", "/verify?phone=13800138000",
	} {
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, target, nil))
		fmt.Println(w.Code)
	}
	// Output:
	// a code goes to +8613800138000
	// 200
	// 429
	// 403
	// 204
}
