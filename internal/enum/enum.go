// Package enum converts between the values of an enumeration and their names.
package enum

import (
	"fmt"
	"strconv"
	"strings"
)

// Names holds the names of an enumeration, indexed by value. An unused value has "".
type Names[T ~uint8] []string

// Format returns the name of value, or its number if it has none.
func (names Names[T]) Format(value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return strconv.Itoa(int(value))
}

// Parse sets *value to the value named text, ignoring case and surrounding space.
func (names Names[T]) Parse(value *T, text []byte) error {
	for i, name := range names {
		if name != "" && strings.EqualFold(name, strings.TrimSpace(string(text))) {
			*value = T(i)
			return nil
		}
	}
	return fmt.Errorf("%q is not one of %s", text, strings.TrimPrefix(strings.Join(names, ", "), ", "))
}
