package captcha_test

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

func Example() {
	// This mock replaces Cloudflare's endpoint, which is the default URL.
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, `{"success": true, "hostname": "shop.example.com"}`)
	}))
	defer provider.Close()
	secret, siteKey := "secret", "0x4AAA"

	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	turnstile := captcha.Turnstile{Secret: secret, SiteKey: siteKey, Hostnames: []string{"shop.example.com"}}
	turnstile.URL = provider.URL
	signup, err := engine.Chain("signup",
		captcha.Challenge{Name: "human", Key: keyfunc.IP, After: 2, Within: time.Hour, Verifier: turnstile})
	if err != nil {
		log.Fatal(err)
	}
	handler := signup.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "welcome")
	}))

	for _, token := range []string{"", "", "", "from the widget"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set(captcha.Header, token)
		handler.ServeHTTP(w, r)
		fmt.Print(w.Body)
	}
	// Output:
	// welcome
	// welcome
	// {"title":"Forbidden","status":403,"code":"captcha_required","rule":"human","detail":"solve the captcha, and send its answer with the request","captcha":"turnstile","fields":"cf-turnstile-response","site_key":"0x4AAA"}
	// welcome
}
