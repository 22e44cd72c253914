// Package preset has the code that the presets in sms and login share: defaults and
// validation of their configurations, and the classification of outcomes.
package preset

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// Day is the window of the daily limits that slide and do not follow a calendar.
const Day = 24 * time.Hour

// MaxLimit is the highest value of a limit in a preset's configuration.
const MaxLimit = 1 << 30

// The default values of Config.Field.
const (
	PhoneField   = "phone"
	AccountField = "username"
)

// DefaultInt sets *n to defaultValue if it is zero, and requires 1 <= *n <= MaxLimit.
func DefaultInt(field string, n *int, defaultValue int) error {
	return DefaultIntUpTo(field, n, defaultValue, MaxLimit)
}

// DefaultIntUpTo is [DefaultInt] with another maximum.
func DefaultIntUpTo(field string, n *int, defaultValue int, maximum int64) error {
	*n = cmp.Or(*n, defaultValue)
	return validate.Range(field, *n, 1, maximum)
}

// DefaultDuration sets *d to defaultValue if it is zero, and validates it. The minimum
// is one second, which detects a number of seconds that was given without a unit.
func DefaultDuration(field string, d *time.Duration, defaultValue time.Duration) error {
	*d = cmp.Or(*d, defaultValue)
	return validate.Duration(field, *d, time.Second, store.MaxDuration)
}

// DefaultBan sets the default Name and Key of a preset's field Ban, and validates it.
func DefaultBan(presetName string, g *ban.Escalating) error {
	g.Name, g.Key = cmp.Or(g.Name, presetName+"-ban"), cmp.Or(g.Key, keyfunc.IP)
	_, err := g.Compile(middleware.Setup{})
	if fieldErr, ok := errors.AsType[*validate.FieldError](err); ok {
		return &validate.FieldError{Field: "Ban." + fieldErr.Field, Message: fieldErr.Message}
	}
	return cmp.Or(err, ValidateKey("Ban.Key", g.Key))
}

// ValidateStatuses requires final HTTP statuses. It replaces *statuses with a copy,
// so that later changes to the caller's slice have no effect.
func ValidateStatuses(field string, statuses *[]int) error {
	*statuses = slices.Clone(*statuses)
	for _, status := range *statuses {
		if status < 200 || status > 599 {
			return validate.Errorf(field, "must contain only HTTP statuses from 200 to 599, got %d", status)
		}
	}
	return nil
}

// ValidateKey reports an error in k as an error in the field that k was built from.
func ValidateKey(field string, k keyfunc.Key) error {
	if err := k.Err(); err != nil {
		return validate.Errorf(field, "is invalid: %v", err)
	}
	return nil
}
