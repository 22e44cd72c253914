// Package plugin shows a guard written outside weir, using only its exported API.
package plugin

import (
	"net/http"
	"strings"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Scanner stops vulnerability scanners. It refuses a request for a PHP file and
// records a strike. It also limits each address to NotFound 404s per hour.
type Scanner struct {
	Name     string
	NotFound int
}

// Compile implements [middleware.Guard].
func (g Scanner) Compile(middleware.Setup) (middleware.Rule, error) {
	rule := middleware.Rule{
		Name:  g.Name,
		Key:   keyfunc.IP,
		Meter: store.Meter{Kind: store.Window, Per: time.Hour, Strike: store.IfIgnored},
		Watch: true,
		Check: func(r *middleware.Request) {
			if strings.HasSuffix(r.HTTP().URL.Path, ".php") {
				r.Refuse(middleware.Refusal{Status: http.StatusForbidden, Code: "scanner", Detail: "no PHP here", Strike: true})
				return
			}
			r.Take(int64(g.NotFound), 1) // before the handler, so concurrent requests cannot exceed the limit
		},
		Settle: func(r *middleware.Request, op *store.Op, outcome middleware.Outcome) {
			if outcome.Status != http.StatusNotFound && !outcome.HungUp {
				r.Add(op.Adjusted(-op.Charged))
			}
		},
	}
	if g.NotFound < 1 {
		return rule, middleware.Invalid("NotFound", "must be positive, got %d", g.NotFound)
	}
	return rule, nil
}
