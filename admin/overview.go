package admin

import (
	"cmp"
	"strconv"
	"time"

	"github.com/weir/weir/internal/operator"
)

// An overview describes this instance only, and is built without a store call.
type overview struct {
	Instance    string            `json:"instance"`
	Now         time.Time         `json:"now"`
	Store       storeHealth       `json:"store"`
	Traffic     traffic           `json:"traffic"`
	MostRefused ranking           `json:"most_refused"`
	Chains      []chainSummary    `json:"chains"`
	BanGuards   []banGuardSummary `json:"ban_guards"`
}

type storeHealth struct {
	// Shared is true if bans and counters cover all instances.
	Shared             bool    `json:"shared"`
	Outage             bool    `json:"outage"`
	Errors             uint64  `json:"errors"`
	MeanLatencySeconds float64 `json:"wait_seconds"`
	Keys               int     `json:"keys"`
	Evictions          uint64  `json:"evictions"`
	Bans               uint64  `json:"bans"`
}

type banGuardSummary struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	Enforced bool   `json:"enforced"`
}

func (r *apiRequest) getOverview() (overview, error) {
	minutesText := cmp.Or(r.URL.Query().Get("minutes"), "10")
	minutes, err := strconv.Atoi(minutesText)
	if err != nil || minutes < 1 || minutes > 60 {
		return overview{}, newBadRequest("minutes must be an integer from 1 to 60, got %.100q", minutesText)
	}
	now, status := r.engine.Now(), r.engine.Status()
	traffic, meanLatency := r.history.readTraffic(now, minutes)
	response := overview{
		Instance: r.instance, Now: now.UTC(), Traffic: traffic, MostRefused: r.history.topClients.readRanking(),
		Chains: []chainSummary{}, BanGuards: []banGuardSummary{},
		Store: storeHealth{Shared: status.Remote, Outage: status.Outage || status.Down, Errors: status.StoreErrors,
			MeanLatencySeconds: meanLatency.Seconds(), Keys: status.Keys, Evictions: status.Evictions, Bans: status.Bans},
	}
	for _, chain := range r.engine.Chains() {
		response.Chains = append(response.Chains, summarizeChain(chain))
	}
	for _, g := range operator.ListBanGuards(r.engine) {
		response.BanGuards = append(response.BanGuards, banGuardSummary{g.Name, g.Key.String(), g.Enforced})
	}
	return response, nil
}
