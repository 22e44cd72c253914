package ratelimit

import (
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/weir/weir/middleware"
)

// ErrSlowBody is the read error of a body that [SlowBody] has aborted. It wraps [os.ErrDeadlineExceeded].
var ErrSlowBody = fmt.Errorf("weir: the request body is too slow: %w", os.ErrDeadlineExceeded)

// SlowBody aborts a request body that arrives too slowly, whether a key or the handler
// reads it. Only time spent waiting for the client counts, so an upload may take hours,
// and a handler may pause between reads. Responses are not affected.
//
// Exclude streams with long pauses, as in gRPC, with [middleware.Skip]. In shadow mode
// the guard has no effect. See [Server] for slow headers, slow readers and unread bodies.
type SlowBody struct {
	Name string
	// MinRate is the minimum upload rate in bytes per second. The default is 1024.
	MinRate int
	// Grace is how far a body may fall behind MinRate. A faster upload does not increase
	// it, so it is also the longest pause. The default is 20 seconds.
	Grace time.Duration
}

// Compile implements [middleware.Guard].
func (g SlowBody) Compile(s middleware.Setup) (middleware.Rule, error) {
	rate, err := newMinRate(g.MinRate, g.Grace)
	logUnsupported := sync.OnceFunc(func() {
		s.Engine.Logger().Warn("weir: cannot abort a slow body: outer middleware wraps the ResponseWriter without an Unwrap method",
			"chain", s.Chain, "rule", g.Name)
	})
	return middleware.Rule{
		Name:  g.Name,
		Stage: middleware.StageList - 1, // the key of an allow or deny list may read the body
		Check: func(r *middleware.Request) {
			if r.IsJob() || r.Shadow() || !hasBody(r.HTTP()) {
				return
			}
			body := rate.wrapBody(r.ResponseWriter(), r.HTTP())
			body.onUnsupported = logUnsupported
			requestCopy := *r.HTTP()
			requestCopy.Body = body
			r.SetHTTPRequest(&requestCopy)
			r.Defer(body.finishRequest)
		},
	}, err
}
