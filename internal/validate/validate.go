// Package validate checks configuration values. Its errors name the field.
package validate

import (
	"fmt"
	"reflect"
	"time"

	"github.com/weir/weir/internal/duration"
)

// A FieldError reports an invalid value of a configuration field.
type FieldError struct {
	// Field is the name of the Go field, such as "Limit" or "Tiers.Key".
	Field string
	// Message completes a sentence that begins with the field's name.
	Message string
}

func (e *FieldError) Error() string { return e.Field + " " + e.Message }

// Errorf returns a [*FieldError] with a formatted Message.
func Errorf(field, format string, args ...any) error {
	return &FieldError{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Duration returns a [*FieldError] unless minimum <= value <= maximum.
func Duration(field string, value, minimum, maximum time.Duration) error {
	if value < minimum || value > maximum {
		return Errorf(field, "must be from %s to %s, got %s", duration.Format(minimum), duration.Format(maximum), duration.Format(value))
	}
	return nil
}

// Range returns a [*FieldError] unless minimum <= value <= maximum.
func Range[T int | int64](field string, value T, minimum, maximum int64) error {
	switch {
	case int64(value) < minimum:
		return Errorf(field, "must be at least %d, got %d", minimum, value)
	case int64(value) > maximum:
		return Errorf(field, "must be at most %d, got %d", maximum, value)
	}
	return nil
}

// IsNil reports whether v is nil or holds a nil pointer or function. A typed nil
// would otherwise pass validation and panic on first use.
func IsNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || (value.Kind() == reflect.Pointer || value.Kind() == reflect.Func) && value.IsNil()
}
