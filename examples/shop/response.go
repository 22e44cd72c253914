package main

import (
	"encoding/json"
	"log/slog"
	"net/http"
)

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has disconnected
}

// writeProblem uses the format of weir's refusals, so that clients parse only one error format.
func writeProblem(w http.ResponseWriter, status int, detail string) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]any{"title": http.StatusText(status), "status": status, "detail": detail})
}

func writeDatabaseError(w http.ResponseWriter, err error) {
	slog.Error("shop: database", "error", err)
	writeProblem(w, http.StatusServiceUnavailable, "the shop's database is not available")
}
