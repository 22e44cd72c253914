package keyfunc_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
)

// A routeRecorder replaces a chain, and records the route and its path parameter id.
type routeRecorder struct{ recorded string }

func (recorder *routeRecorder) wrapHandler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r := &keyfunc.Request{HTTP: req, Next: next, Source: newSource(keyfunc.SourceConfig{})}
		route, id := formatResult(r.Key(keyfunc.Route)), formatResult(r.Key(keyfunc.Path("id").Optional()))
		recorder.recorded = strings.TrimSpace(route + " " + id)
		next.ServeHTTP(w, req)
	})
}

func (recorder *routeRecorder) assertRoutes(t *testing.T, h http.Handler, cases map[string]string) {
	t.Helper()
	for line, expected := range cases {
		method, target, _ := strings.Cut(line, " ")
		recorder.recorded = "not called"
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, "http://example.com"+target, nil))
		if recorder.recorded != expected {
			t.Errorf("%s: got %q, expected %q", line, recorder.recorded, expected)
		}
	}
}

func TestRouteIsIndependentOfPositionInChi(t *testing.T) {
	for _, position := range []string{"around", "root", "before mount", "around mounted", "mounted", "deep", "endpoint"} {
		t.Run(position, func(t *testing.T) {
			recorder := new(routeRecorder)
			recordAt := func(candidate string) func(http.Handler) http.Handler {
				if candidate == position {
					return recorder.wrapHandler
				}
				return func(next http.Handler) http.Handler { return next }
			}
			root, api := chi.NewRouter(), chi.NewRouter()
			root.Use(recordAt("root"), chimw.GetHead)
			api.Use(recordAt("mounted"))
			api.Route("/{org:[a-z]{2}}", func(r chi.Router) {
				r.Use(recordAt("deep"))
				for _, pattern := range []string{"/", "/users/{id}", "/orders/{id}/", "/files/*"} {
					r.With(recordAt("endpoint")).Get(pattern, weirtest.OK)
				}
			})
			root.With(recordAt("before mount")).Mount("/api", recordAt("around mounted")(api))
			if position == "around mounted" {
				root = chi.NewRouter()
				root.Use(chimw.GetHead)
				root.Mount("/api", recorder.wrapHandler(api))
			}
			const org = "/api/{org:[a-z]{2}}"
			cases := map[string]string{
				"GET /api/ab/users/1": org + "/users/{id} 1", "GET /api/cd/users/2?x=1": org + "/users/{id} 2",
				"HEAD /api/ab/users/1": org + "/users/{id} 1", "GET /api/ab/orders/1/": org + "/orders/{id} 1",
				"GET /api/ab/users/%61": org + "/users/{id} a", "GET /api/ab/users/a%2Fb": org + "/users/{id} a/b",
				"GET /api/ab/users/a%2541": org + "/users/{id} a%41", "GET /api/ab/users/%61%2541": org + "/users/{id} a%41",
				"GET /api/ab/files/": org + "/files/*", "GET /api/ab/files/a/b": org + "/files/*",
				"GET /api/ab": org, "GET /api/ab/": org,
			}
			if position != "endpoint" {
				cases["GET /api/ab/x1"], cases["PUT /api/ab/users/1"] = "unmatched", "unmatched"
			}
			recorder.assertRoutes(t, recordAt("around")(root), cases)
		})
	}
}

func TestRouteFollowsRewrittenPaths(t *testing.T) {
	recorder := new(routeRecorder)
	registerLogin := func(r chi.Router) {
		r.Use(chimw.CleanPath, chimw.StripSlashes, chimw.URLFormat, recorder.wrapHandler)
		r.Post("/login", weirtest.OK)
	}
	root := chi.NewRouter()
	registerLogin(root)
	recorder.assertRoutes(t, root, map[string]string{
		"POST /login": "/login", "POST /login/": "/login", "POST //login": "/login", "POST /login.json": "/login",
	})

	root = chi.NewRouter()
	root.Use(chimw.CleanPath)
	root.Route("/v1", registerLogin)
	recorder.assertRoutes(t, root, map[string]string{
		"POST /v1/login/": "/v1/login", "POST //v1//login": "/v1/login", "POST /v1/login.json": "/v1/login",
	})
}

type wrappingHandler struct{ http.Handler }

func (w wrappingHandler) Unwrap() http.Handler { return w.Handler }

func TestRouteWithServeMux(t *testing.T) {
	recorder := new(routeRecorder)
	newMux := func(guard func(http.Handler) http.Handler) *http.ServeMux {
		mux, admin, shop := http.NewServeMux(), http.NewServeMux(), chi.NewRouter()
		mux.Handle("GET /users/{id}", guard(weirtest.OK))
		mux.Handle("/files/{id...}", guard(weirtest.OK))
		mux.HandleFunc("/dirs/{dir}/", weirtest.OK)
		admin.HandleFunc("/admin/bans/{id}", weirtest.OK)
		mux.Handle("/admin/", guard(admin))
		shop.Get("/shop/{id}", weirtest.OK)
		mux.Handle("/shop/", guard(shop))
		return mux
	}
	cases := map[string]string{
		"GET /users/1": "GET /users/{id} 1", "HEAD /users/%32?x=1": "GET /users/{id} 2", "GET /users/a%2541": "GET /users/{id} a%41",
		"GET /files/a/%62": "/files/{id...} a/b", "GET /admin/bans/3": "/admin/bans/{id} 3", "GET /shop/4": "/shop/{id} 4",
		"GET /admin/x": "unmatched", "GET /shop/4/x": "unmatched",
	}
	recorder.assertRoutes(t, newMux(recorder.wrapHandler), cases)
	cases["GET /x"], cases["PUT /users/1"] = "unmatched", "unmatched"
	unguardedMux := newMux(func(next http.Handler) http.Handler { return next })
	recorder.assertRoutes(t, recorder.wrapHandler(unguardedMux), cases)
	recorder.assertRoutes(t, recorder.wrapHandler(wrappingHandler{unguardedMux}), cases)

	weirtest.Send(recorder.wrapHandler(unguardedMux), httptest.NewRequest(http.MethodConnect, "/dirs/chosen", nil))
	if recorder.recorded != "unmatched" {
		t.Errorf("a redirected CONNECT has the route %q", recorder.recorded)
	}
}

func TestPathRefusesConnectWithEmptySegment(t *testing.T) {
	const pattern = "/orgs/{org}/{id}/{action}"
	recorder, inner, outer := new(routeRecorder), http.NewServeMux(), http.NewServeMux()
	inner.Handle(pattern, recorder.wrapHandler(weirtest.OK))
	outer.Handle(pattern, weirtest.OK)
	for _, handler := range []http.Handler{inner, recorder.wrapHandler(outer)} {
		for path, expected := range map[string]string{"/orgs/a/b/c": "b", "/orgs//b/c": invalidKey, "/orgs///c": invalidKey} {
			weirtest.Send(handler, httptest.NewRequest(http.MethodConnect, path, nil))
			if recorder.recorded != pattern+" "+expected {
				t.Errorf("%s: got %q, expected the id %q", path, recorder.recorded, expected)
			}
		}
	}
}

func TestMissingRouterIsLoggedOnce(t *testing.T) {
	var log weirtest.Log
	source := newSource(keyfunc.SourceConfig{Logger: log.Logger()})
	routed := newRequestFrom(source, proxyAddr)
	routed.HTTP.Pattern = "POST /"
	if newRequestFrom(source, proxyAddr).Pattern() != "" || newJob().Pattern() != "" ||
		routed.Pattern() != "POST /" || log.String() != "" {
		t.Errorf("Pattern returned %q, and logged %q", routed.Pattern(), &log)
	}
	for range 2 {
		assertKey(t, newRequestFrom(source, proxyAddr), keyfunc.Route, "unmatched")
	}
	if strings.Count(log.String(), "no router found") != 1 {
		t.Errorf("the log is %q", &log)
	}
}
