package admin

import (
	"errors"
	"log/slog"

	"github.com/weir/weir/internal/operator"
)

type lookupRequest struct {
	Values []string `json:"values"`
}

func (r *apiRequest) lookUpCounters(body lookupRequest) (operator.LookupResult, error) {
	return operator.LookUp(r.Context(), r.engine, body.Values)
}

// A resetRequest repeats a lookup and selects one counter of its result.
type resetRequest struct {
	lookupRequest
	ID string `json:"id"`
}

func (r *apiRequest) resetCounter(body resetRequest) (response emptyResponse, err error) {
	result, err := r.lookUpCounters(body.lookupRequest)
	if err != nil {
		return response, err
	}
	counter, err := result.FindCounter(body.ID)
	if err != nil {
		return response, err
	}
	if err = counter.Reset(r.Context()); errors.As(err, new(operator.InputError)) {
		return response, err // the store was not called, so there is no change to log
	}
	return response, r.logChange("reset", err, slog.String("chain", counter.Chain), slog.String("rule", counter.Name),
		slog.String("key", counter.Value), slog.Int64("used", counter.Used))
}
