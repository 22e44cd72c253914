package middleware

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/weir/weir/store"
)

// A logLimiter allows logLinesPerPeriod lines in each logPeriod.
const (
	logLinesPerPeriod = 20
	logPeriod         = 10 * time.Second
)

type logLimiter struct {
	periodIndex  atomic.Int64
	writtenCount atomic.Int64 // in the current period
	omittedCount atomic.Int64 // since the last written line
}

// allowLog reports whether limiter allows another line, and counts it as omitted if not.
func (e *Engine) allowLog(limiter *logLimiter) bool {
	previous, current := limiter.periodIndex.Load(), int64(e.client.Clock.Uptime()/logPeriod)
	if current > previous && limiter.periodIndex.CompareAndSwap(previous, current) {
		limiter.writtenCount.Store(0)
	}
	if limiter.writtenCount.Load() >= logLinesPerPeriod || limiter.writtenCount.Add(1) > logLinesPerPeriod {
		limiter.omittedCount.Add(1)
		return false
	}
	return true
}

func (e *Engine) writeLog(ctx context.Context, limiter *logLimiter, level slog.Level, message string, attrs ...slog.Attr) {
	if omitted := limiter.omittedCount.Swap(0); omitted > 0 {
		attrs = append(attrs, slog.Int64("omitted", omitted))
	}
	e.Logger().LogAttrs(ctx, level, message, attrs...)
}

// logRefusal logs refusal or, if that is nil, the first refusal in shadow mode. It
// logs the route pattern and not the path, which may contain personal data.
func (e *evaluation) logRefusal(refusal *ruleRefusal) {
	engine, message := e.chain.engine, "weir: refused"
	if !engine.allowLog(&engine.refusalLogLimiter) {
		return
	}
	if refusal == nil {
		refusal, message = &ruleRefusal{Refusal: e.shadowRefusals[0]}, "weir: would refuse"
	}
	attrs := []slog.Attr{
		slog.String("client", e.getClient()), slog.String("route", e.keys.Pattern()),
		slog.String("chain", e.chain.Name()), slog.String("rule", refusal.Rule),
		slog.String("code", refusal.Code), slog.Int("status", refusal.Status),
	}
	if owner := refusal.owner; owner.keyValue != "" && !owner.rule.Key.Traits().Address {
		attrs = append(attrs, slog.String("key", owner.rule.Key.Mask(owner.keyValue)))
	}
	if refusal.Cause != nil {
		attrs = append(attrs, slog.String("error", refusal.Cause.Error()))
	}
	level := slog.LevelInfo
	if refusal.Status >= http.StatusInternalServerError {
		level = slog.LevelWarn
	}
	engine.writeLog(e.getContext(), &engine.refusalLogLimiter, level, message, attrs...)
}

// logBan logs that op has started a ban.
func (e *Engine) logBan(ctx context.Context, op *store.Op) {
	if e.allowLog(&e.banLogLimiter) {
		e.writeLog(ctx, &e.banLogLimiter, slog.LevelWarn, "weir: banned", slog.String("sender", op.Label),
			slog.String("rule", op.Meter.Name), slog.Int64("ban_level", op.Used), slog.Duration("for", op.Wait))
	}
}

func (d *decisionContext) logUnknownGuard(guard string) {
	if e := d.chain.engine; e.allowLog(&e.misuseLogLimiter) {
		e.writeLog(d, &e.misuseLogLimiter, slog.LevelWarn,
			"weir: decision.SetCost or decision.Refund names a guard that is in none of the request's chains",
			slog.String("guard", guard), slog.String("chain", d.chain.Name()))
	}
}
