package keyfunc

import (
	"fmt"
	"net/http"
	"reflect"
	"strconv"
)

// Func returns a custom key. name identifies it and appears in messages. extract
// returns "" if the request has no value, and an [*Error], such as [Invalid] returns,
// to refuse it. Any other error results in a 503. extract is not called for a job.
// It must not read the body: use [Define] for that.
func Func(name string, extract func(*http.Request) (string, error)) Key {
	d := Definition{Name: name, Extract: func(r *Request) (string, error) {
		if r.IsJob {
			return "", nil
		}
		return extract(r.HTTP)
	}}
	if name == "" || extract == nil {
		d.Err = fmt.Errorf("Func(%q): name and extract must be set", name)
	}
	return Define(d)
}

// Context is the value that earlier middleware stored under key in the request's
// context, such as the ID of the signed-in user. The value must be a string, an
// integer or a [fmt.Stringer]. name identifies the key and appears in messages.
func Context(name string, key any) Key {
	d := Definition{Name: "context value " + name, Extract: func(r *Request) (string, error) {
		value := r.HTTP.Context().Value(key)
		reflected := reflect.ValueOf(value)
		stringer, isStringer := value.(fmt.Stringer)
		switch {
		case value == nil, reflected.Kind() == reflect.Pointer && reflected.IsNil():
			return "", nil
		case reflected.Kind() == reflect.String: // before Stringer, whose output may be redacted
			return reflected.String(), nil
		case reflected.CanInt():
			return strconv.FormatInt(reflected.Int(), 10), nil
		case reflected.CanUint():
			return strconv.FormatUint(reflected.Uint(), 10), nil
		case isStringer:
			return stringer.String(), nil
		}
		return "", fmt.Errorf("context value %s must be a string, an integer or a fmt.Stringer, got %T", name, value)
	}}
	if name == "" || key == nil || !reflect.ValueOf(key).Comparable() {
		d.Err = fmt.Errorf("Context(%q): name must be set and key must be comparable, got a key of type %T", name, key)
	}
	return Define(d)
}
