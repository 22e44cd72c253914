package admin

import (
	"log/slog"

	"github.com/weir/weir/internal/operator"
	"github.com/weir/weir/middleware"
)

type chainSummary struct {
	Name        string                 `json:"name"`
	Shadow      bool                   `json:"shadow"`
	FailureMode middleware.FailureMode `json:"failure_mode"`
	// FailureModeOverridden is false if FailureMode is that of the strictest guard.
	FailureModeOverridden bool                    `json:"failure_mode_switched"`
	Guards                []operator.GuardSummary `json:"guards"`
}

func summarizeChain(chain *middleware.Chain) chainSummary {
	summary := chainSummary{Name: chain.Name(), Shadow: chain.Shadow()}
	summary.FailureMode, summary.FailureModeOverridden = chain.FailureMode()
	for _, g := range chain.Guards() {
		summary.Guards = append(summary.Guards, operator.SummarizeGuard(g))
	}
	return summary
}

// An overrideRequest changes only the settings that are not nil.
type overrideRequest struct {
	Chain       string                  `json:"chain"`
	Shadow      *bool                   `json:"shadow"`
	FailureMode *middleware.FailureMode `json:"failure_mode"`
}

func (r *apiRequest) setOverrides(body overrideRequest) (chainSummary, error) {
	if body.Shadow == nil && body.FailureMode == nil {
		return chainSummary{}, newBadRequest("shadow or failure_mode is required")
	}
	for _, chain := range r.engine.Chains() {
		if chain.Name() != body.Chain {
			continue
		}
		attrs := []slog.Attr{slog.String("chain", chain.Name())}
		if body.Shadow != nil {
			chain.SetShadow(*body.Shadow)
			attrs = append(attrs, slog.Bool("shadow", *body.Shadow))
		}
		if body.FailureMode != nil {
			chain.SetFailureMode(*body.FailureMode)
			attrs = append(attrs, slog.String("failure_mode", body.FailureMode.String()))
		}
		return summarizeChain(chain), r.logChange("switch", nil, attrs...)
	}
	return chainSummary{}, newNotFound("no chain is named %.100q", body.Chain)
}
