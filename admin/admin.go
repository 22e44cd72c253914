// Package admin serves a JSON API and a web page on which operators see which
// clients are refused, and ban, unban or reset them. The page needs no build
// step and loads nothing from other hosts.
//
// Bans and counters are in the store, so with Redis they cover all instances.
// Traffic, the most-refused clients, store health and chain overrides cover
// only the instance that serves the request. The page labels each scope.
package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"os"
	"path"
	"strings"
	"time"

	"github.com/weir/weir/middleware"
)

// requestTimeout bounds the store calls of one request.
const requestTimeout = 10 * time.Second

// Config configures a [Handler].
type Config struct {
	// Authorize is called for every request, to the page and to the API. It is
	// required. [Password] returns a simple one.
	Authorize Authorizer
	// Instance is this instance's name on the page. The default is the host name.
	Instance string
}

// A Handler serves the page and the API under any path prefix, with or without
// [http.StripPrefix]. It logs each change to the engine's logger.
type Handler struct {
	engine        *middleware.Engine
	authorize     Authorizer
	instance      string
	crossOrigin   http.CrossOriginProtection
	history       *history
	stopObserving func()
}

// New returns a handler that records statistics from now on, including those of
// chains that are built later. It starts no goroutine.
func New(engine *middleware.Engine, config Config) (*Handler, error) {
	switch {
	case engine == nil:
		return nil, errors.New("weir: admin: engine must not be nil")
	case config.Authorize == nil:
		return nil, errors.New("weir: admin: Config.Authorize is required; see admin.Password")
	}
	hostname, _ := os.Hostname() // on error the page shows no name
	h := &Handler{engine: engine, authorize: config.Authorize, instance: cmp.Or(config.Instance, hostname)}
	h.history = newHistory(engine.Now())
	h.stopObserving = engine.Observe(h.history.recordDecision)
	return h, nil
}

// Close stops recording statistics. Closing the engine has the same effect.
func (h *Handler) Close() { h.stopObserving() }

// ServeHTTP serves the endpoint NAME if the path ends in api/NAME, and otherwise the page.
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")

	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	if err := h.serveRequest(w, r.WithContext(ctx)); err != nil {
		writeError(w, err)
	}
}

func (h *Handler) serveRequest(w http.ResponseWriter, r *http.Request) error {
	if err := h.crossOrigin.Check(r); err != nil {
		return newRefusal(http.StatusForbidden, "cross_site", "%v", err)
	}
	operatorName, err := h.authorize(r)
	if err != nil {
		if refusal, ok := errors.AsType[*middleware.Refusal](err); ok && refusal.Status >= http.StatusBadRequest {
			return refusal
		}
		return newRefusal(http.StatusForbidden, "forbidden", "the request is not authorized")
	}

	directory, name := path.Split(r.URL.Path)
	isAPIPath := path.Base(directory) == "api"
	if serveEndpoint, ok := endpoints[name]; ok && isAPIPath {
		return serveEndpoint(w, &apiRequest{Handler: h, Request: r, operatorName: operatorName})
	}
	// A browser gets the page, which may itself be mounted at a path such as /api/admin.
	if isAPIPath && !strings.Contains(r.Header.Get("Accept"), "text/html") {
		return newNotFound("no endpoint is named %.100q", name)
	}
	return servePage(w, r)
}
