package admin

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/weir/weir/internal/operator"
	"github.com/weir/weir/internal/problem"
	"github.com/weir/weir/middleware"
)

func newRefusal(status int, code, format string, args ...any) *middleware.Refusal {
	return &middleware.Refusal{Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func newBadRequest(format string, args ...any) *middleware.Refusal {
	return newRefusal(http.StatusBadRequest, "bad_request", format, args...)
}

func newNotFound(format string, args ...any) *middleware.Refusal {
	return newRefusal(http.StatusNotFound, "not_found", format, args...)
}

// writeError writes err as problem+json. An error of unknown type is a store failure.
func writeError(w http.ResponseWriter, err error) {
	var refusal *middleware.Refusal
	switch {
	case errors.As(err, &refusal):
	case errors.As(err, new(operator.InputError)):
		refusal = newBadRequest("%v", err)
	case errors.As(err, new(operator.NotFoundError)):
		refusal = newNotFound("%v", err)
	default:
		refusal = newRefusal(http.StatusServiceUnavailable, "store_unavailable", "%v", err)
	}
	maps.Copy(w.Header(), refusal.Header)
	if refusal.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.FormatInt(refusal.RetrySeconds(), 10))
	}
	problem.Write(w, problem.Document{Status: refusal.Status, Code: refusal.Code, Detail: refusal.Detail})
}
