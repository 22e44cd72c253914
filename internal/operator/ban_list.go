package operator

import (
	"context"
	"encoding/hex"
	"slices"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// ListBanPage is like [ban.List], but skips empty pages, which a store may return before the last one.
func ListBanPage(ctx context.Context, e *middleware.Engine, cursor string) (page []ban.Record, next string, err error) {
	for {
		if page, cursor, err = ban.List(ctx, e, cursor); err != nil || len(page) > 0 || cursor == "" {
			return page, cursor, err
		}
	}
}

// ListBans returns all active bans for which keep returns true, the latest expiry first.
func ListBans(ctx context.Context, e *middleware.Engine, keep func(ban.Record) bool) (records []ban.Record, err error) {
	for cursor := ""; ; {
		var page []ban.Record
		if page, cursor, err = ban.List(ctx, e, cursor); err != nil {
			return nil, err
		}
		records = append(records, slices.DeleteFunc(page, func(r ban.Record) bool { return !keep(r) })...)
		if cursor == "" {
			slices.SortFunc(records, func(a, b ban.Record) int { return b.Until.Compare(a.Until) })
			return records, nil
		}
	}
}

// FindBans returns a client's active bans under the guard with the given name, or under
// all guards if name is empty. clientOrID is an address, a value of a ban guard's key, or
// a result of [FormatBanID]. [ban.Record.Unban] ends a ban, even if its guard no longer exists.
func FindBans(ctx context.Context, e *middleware.Engine, name, clientOrID string) ([]ban.Record, error) {
	ids := []store.ID{e.ID(clientOrID)}
	if id, ok := ParseBanID(clientOrID); ok {
		ids = append(ids, id)
	}
	for _, g := range append(ListBanGuards(e), NewAddressBanGuard("")) {
		if value, err := e.Parse(g.Key, clientOrID); err == nil {
			ids = append(ids, e.ID(value))
		}
	}
	return ListBans(ctx, e, func(r ban.Record) bool { return slices.Contains(ids, r.ID) && (name == "" || name == r.Name) })
}

// IsAddressBan reports whether record belongs to a guard that is keyed by address.
func IsAddressBan(e *middleware.Engine, record ban.Record) bool {
	value, err := e.Parse(keyfunc.IP, record.Sender)
	return err == nil && e.ID(value) == record.ID
}

// FormatBanID returns the text by which an operator refers to a ban whose client is masked.
func FormatBanID(id store.ID) string { return hex.EncodeToString(id[:]) }

// ParseBanID is the inverse of [FormatBanID].
func ParseBanID(text string) (id store.ID, ok bool) {
	decoded, err := hex.DecodeString(text)
	copy(id[:], decoded)
	return id, err == nil && len(decoded) == len(id)
}
