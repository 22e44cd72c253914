package main

import (
	"net/http"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/admin"
)

func (s *shop) buildRouter() (http.Handler, error) {
	loadChains := s.buildChains
	if s.config.policy != "" {
		loadChains = s.loadPolicyChains
	}
	chain, err := loadChains()
	if err != nil {
		return nil, err
	}
	page, err := newPageHandler(s.config.altcha)
	if err != nil {
		return nil, err
	}
	authorize, err := admin.Password(s.engine, s.config.adminPassword)
	if err != nil {
		return nil, err
	}
	adminPage, err := admin.New(s.engine, admin.Config{Authorize: authorize})
	if err != nil {
		return nil, err
	}

	r := chi.NewRouter()
	r.Use(chimw.GetHead, http.NewCrossOriginProtection().Handler)

	r.With(chain["api"]).Get("/api/products", listProducts)
	r.With(chain["api"]).Get("/api/export", exportProducts)
	r.With(chain["coupon"]).Post("/api/coupons/{code}", s.claimCoupon)
	r.With(chain["partner"]).Post("/partner/orders", createOrder)
	r.With(chain["sms"]).Post("/sms", s.sendGreeting)

	r.With(chain["signin"]).Post("/signin/code", s.sendCode)
	r.With(chain["verify"]).Post("/signin/verify", s.checkCode)
	r.With(chain["login"]).Post("/login", checkPassword)
	r.With(chain["page"]).Get("/", page.ServeHTTP)
	r.Get("/{file}", page.ServeHTTP)
	r.Handle(s.signInCaptcha.Endpoint(), s.signInCaptcha)
	r.Handle(s.loginCaptcha.Endpoint(), s.loginCaptcha)

	// These have no chain, so that a ban cannot lock the operator out.
	r.Mount("/admin", adminPage)
	r.Handle("/metrics", requireOperator(authorize, s.metrics.Handler()))

	if s.policy != nil {
		return s.policy.Captchas(r), nil // the file may define its own captcha endpoints
	}
	return r, nil
}

func requireOperator(authorize admin.Authorizer, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := authorize(r); err != nil {
			w.Header().Set("WWW-Authenticate", `Basic realm="shop"`)
			writeProblem(w, http.StatusUnauthorized, "give any user name, and SHOP_ADMIN_PASSWORD")
			return
		}
		next.ServeHTTP(w, r)
	})
}
