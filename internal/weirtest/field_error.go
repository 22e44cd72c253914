package weirtest

import (
	"errors"
	"reflect"
	"testing"

	"github.com/weir/weir/middleware"
)

// AssertFieldError fails the test unless building a chain of guards returns a
// [*middleware.FieldError] for field.
func AssertFieldError(t testing.TB, field string, guards []middleware.Guard) {
	t.Helper()
	_, err := NewEngine(t, middleware.Config{}).Chain("test", guards...)
	if fieldErr, ok := errors.AsType[*middleware.FieldError](err); !ok || fieldErr.Field != field {
		t.Errorf("got %v, expected an error for field %s", err, field)
	}
}

// AssertRejectsNegatives sets each integer field of validConfig to -1 in turn,
// and asserts that the error names that field.
func AssertRejectsNegatives[Config any](t testing.TB, validConfig Config, newGuards func(Config) []middleware.Guard) {
	t.Helper()
	for field := range reflect.TypeFor[Config]().Fields() {
		config := validConfig
		if value := reflect.ValueOf(&config).Elem().FieldByIndex(field.Index); value.CanInt() {
			value.SetInt(-1)
			AssertFieldError(t, field.Name, newGuards(config))
		}
	}
}
