package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net/http"
	"slices"
)

const maxBodyBytes = 64 << 10

// endpoints maps the last path segment to its endpoint. Lookups use POST, so that
// the values do not appear in access logs.
var endpoints = map[string]endpoint{
	"overview": newGetEndpoint((*apiRequest).getOverview),
	"bans":     newGetEndpoint((*apiRequest).listBans),
	"ban":      newPostEndpoint((*apiRequest).banClient),
	"unban":    newPostEndpoint((*apiRequest).unbanClient),
	"lookup":   newPostEndpoint((*apiRequest).lookUpCounters),
	"reset":    newPostEndpoint((*apiRequest).resetCounter),
	"switch":   newPostEndpoint((*apiRequest).setOverrides),
}

// An endpoint writes a successful response, or returns an error for [writeError].
type endpoint func(http.ResponseWriter, *apiRequest) error

// An apiRequest is an authorized request.
type apiRequest struct {
	*Handler
	*http.Request
	operatorName string
}

type emptyResponse struct{}

func newGetEndpoint[Response any](handle func(*apiRequest) (Response, error)) endpoint {
	return func(w http.ResponseWriter, r *apiRequest) error {
		if err := requireMethod(r.Request, http.MethodGet); err != nil {
			return err
		}
		response, err := handle(r)
		return writeResponse(w, response, err)
	}
}

func newPostEndpoint[Body, Response any](handle func(*apiRequest, Body) (Response, error)) endpoint {
	return func(w http.ResponseWriter, r *apiRequest) error {
		if err := requireMethod(r.Request, http.MethodPost); err != nil {
			return err
		}
		// An HTML form cannot send this type. That prevents CSRF from browsers that send no Origin header.
		if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "application/json" {
			return newRefusal(http.StatusUnsupportedMediaType, "bad_request", "Content-Type must be application/json, got %.100q", mediaType)
		}
		var body Body
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&body); err != nil {
			if typeErr, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
				return newBadRequest("%s cannot be a JSON %s", cmp.Or(typeErr.Field, "the body"), typeErr.Value)
			}
			return newBadRequest("reading the body: %v", err)
		}
		response, err := handle(r, body)
		return writeResponse(w, response, err)
	}
}

func requireMethod(r *http.Request, method string) error {
	if r.Method == method || r.Method == http.MethodHead && method == http.MethodGet {
		return nil
	}
	refusal := newRefusal(http.StatusMethodNotAllowed, "bad_request", "the method must be %s, got %.100q", method, r.Method)
	refusal.Header = http.Header{"Allow": {method}}
	return refusal
}

// writeResponse writes response as JSON if err is nil, and returns err.
func writeResponse[Response any](w http.ResponseWriter, response Response, err error) error {
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(response) // fails only if the client has disconnected
	}
	return err
}

// logChange writes an audit record and returns err. A failed change is logged too, because
// the store may have applied it. The level is Warn because few loggers discard that.
func (r *apiRequest) logChange(action string, err error, attrs ...slog.Attr) error {
	client, _ := r.engine.Client(r.Request) // empty if the peer has no address
	attrs = slices.Insert(attrs, 0, slog.String("operator", fmt.Sprintf("%.100s", r.operatorName)), slog.String("client", client))
	if err != nil {
		attrs = append(attrs, slog.String("error", err.Error()))
	}
	r.engine.Logger().LogAttrs(r.Context(), slog.LevelWarn, "weir: admin: "+action, attrs...)
	return err
}
