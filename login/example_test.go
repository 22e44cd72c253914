package login_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/decision"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

func Example() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()
	isPasswordCorrect := func(r *http.Request) bool { return r.FormValue("password") == "sesame" }

	chain, err := engine.Chain("login", login.Guards(login.Config{Field: "email", HandlerReports: true})...)
	if err != nil {
		log.Fatal(err)
	}
	signIn := chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isPasswordCorrect(r) {
			http.Redirect(w, r, "/login?failed", http.StatusSeeOther)
			return
		}
		decision.Succeed(r)
		http.Redirect(w, r, "/account", http.StatusSeeOther)
	}))

	postLogin := func(addr, password string) string {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login?email=alice@example.com&password="+password, nil)
		r.RemoteAddr = addr + ":4000"
		signIn.ServeHTTP(w, r)
		return fmt.Sprintf("%d %q", w.Code, w.Header().Get("Location"))
	}
	for range 10 {
		postLogin("203.0.113.9", "guess")
	}
	fmt.Println("stranger:", postLogin("203.0.113.9", "guess"))
	fmt.Println("owner:", postLogin("198.51.100.7", "sesame"))
	// Output:
	// stranger: 429 ""
	// owner: 303 "/account"
}

// An endpoint that sends mail, such as sign-up or password reset, needs no preset:
// a few ordinary guards protect it.
func Example_email() {
	engine, err := middleware.New(middleware.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer engine.Close()

	inbox := keyfunc.Normalize(keyfunc.Field("email"), keyfunc.FoldEmail)
	mail, err := engine.Chain("mail",
		ban.Escalating{Name: "abuse", Key: keyfunc.IP},
		ratelimit.Window{Name: "burst", Key: keyfunc.IP, Limit: 20, Per: time.Minute},
		ratelimit.Distinct{Name: "inboxes", Key: keyfunc.IP, Of: inbox, Limit: 100, Per: 24 * time.Hour, NoStrikes: true},
		ratelimit.Window{Name: "inbox-hour", Key: inbox, Limit: 3, Per: time.Hour, Hidden: true, NoStrikes: true},
		ratelimit.Quota{Name: "inbox-day", Key: inbox, Limit: 10, Period: ratelimit.Day, Hidden: true, NoStrikes: true},
		ratelimit.Quota{Name: "budget", Key: keyfunc.Global, Limit: 20_000, Period: ratelimit.Day, Hidden: true})
	if err != nil {
		log.Fatal(err)
	}

	reset := mail.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) }))
	for i, address := range []string{
		"alice@example.com", "Alice@Example.COM", "alice+1@example.com", "ALICE+2@example.com",
		"bob@example.com", "bob@example.com,alice@example.com",
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/reset?email="+url.QueryEscape(address), nil)
		r.RemoteAddr = fmt.Sprintf("203.0.113.%d:4000", i)
		reset.ServeHTTP(w, r)
		fmt.Println(w.Code, address)
	}
	// Output:
	// 202 alice@example.com
	// 202 Alice@Example.COM
	// 202 alice+1@example.com
	// 429 ALICE+2@example.com
	// 202 bob@example.com
	// 400 bob@example.com,alice@example.com
}
