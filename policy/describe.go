package policy

import (
	_ "embed"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/duration"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy/internal/yamldecode"
)

//go:generate go test -run TestSchemaIsCurrent -update

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of a policy, for editors.
func Schema() []byte { return []byte(schema) }

// Describe returns g's kind as named in a file, and its non-zero settings on one line,
// except its name and secrets. The kind of a guard that is not built in is its Go type.
func Describe(g middleware.Guard) (kind, settings string) {
	if wrapper, ok := g.(interface{ Unwrap() middleware.Guard }); ok {
		return Describe(wrapper.Unwrap())
	}
	return findKind(builtinGuards, g), describeFields(reflect.ValueOf(g))
}

func findKind[T any](prototypes map[string]T, value any) string {
	for name, prototype := range prototypes {
		if reflect.TypeOf(prototype) == reflect.TypeOf(value) {
			return name
		}
	}
	return fmt.Sprintf("%T", value)
}

func describeFields(v reflect.Value) string {
	if v = reflect.Indirect(v); !v.IsValid() {
		return ""
	}
	var parts []string
	for _, f := range yamldecode.ListFields(v.Type()) {
		if value, err := v.FieldByIndexErr(f.Index); err == nil && f.Name != "Name" && !value.IsZero() && !isSecret(f) {
			parts = append(parts, yamldecode.ToSnakeCase(f.Name)+": "+describeValue(value, f.Name))
		}
	}
	return strings.Join(parts, ", ")
}

func describeValue(v reflect.Value, fieldName string) string {
	const maxListed = 4
	switch value := v.Interface().(type) {
	case time.Duration:
		return duration.Format(value)
	case fmt.Stringer:
		return value.String()
	}
	switch v.Kind() {
	case reflect.Func:
		return "(the program's)"
	case reflect.Struct:
		return "{" + describeFields(v) + "}"
	case reflect.Interface:
		kind := findKind(builtinSchemes, v.Interface())
		if v.Type() == reflect.TypeFor[captcha.Verifier]() {
			kind = findKind(builtinVerifiers, v.Interface())
		}
		return strings.TrimSuffix(kind+" {"+describeFields(v.Elem())+"}", " {}")
	case reflect.Map, reflect.Slice:
		// In any guard, fields with these names may hold key values such as tokens or phone numbers.
		if v.Len() > maxListed || fieldName == "Values" || fieldName == "Overrides" {
			return fmt.Sprintf("(%d listed)", v.Len())
		}
		return strings.TrimPrefix(fmt.Sprint(v.Interface()), "map")
	}
	return fmt.Sprint(v.Interface())
}
