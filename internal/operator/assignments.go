package operator

import (
	"maps"
	"slices"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
)

// listGuardKeys returns the keys by which g counts or denies requests.
func listGuardKeys(g middleware.GuardInfo) []keyfunc.Key {
	keys := []keyfunc.Key{g.Key}
	if deny, ok := asGuard[ban.Deny](g.Guard); ok {
		keys = []keyfunc.Key{keyfunc.IP, deny.Key}
	} else if g.Kind == 0 {
		return nil
	}
	return slices.DeleteFunc(keys, keyfunc.Key.IsZero)
}

// listKeyAssignments returns every way to build key from values: one value for the
// whole key, or one for each part of a composite key.
func listKeyAssignments(e *middleware.Engine, key keyfunc.Key, values []string) []middleware.Keys {
	assignments := assignValues(e, []keyfunc.Key{key}, values)
	if len(key.Parts()) > 0 {
		assignments = append(assignments, assignValues(e, flattenKey(key), values)...)
	}
	// An empty assignment would find only the counters that all clients share.
	return slices.DeleteFunc(assignments, func(keys middleware.Keys) bool { return len(keys) == 0 })
}

// flattenKey returns the non-composite keys that key consists of.
func flattenKey(key keyfunc.Key) (leaves []keyfunc.Key) {
	for _, part := range key.Parts() {
		leaves = append(leaves, flattenKey(part)...)
	}
	if leaves == nil {
		return []keyfunc.Key{key}
	}
	return leaves
}

// assignValues returns every assignment of values to keys that can parse them.
// A key may stay unassigned, and each value is used at most once.
func assignValues(e *middleware.Engine, keys []keyfunc.Key, values []string) []middleware.Keys {
	if len(keys) == 0 {
		return []middleware.Keys{{}}
	}
	assignments := assignValues(e, keys[1:], values)
	for i, value := range values {
		if _, err := e.Parse(keys[0], value); err != nil {
			continue
		}
		for _, rest := range assignValues(e, keys[1:], slices.Concat(values[:i], values[i+1:])) {
			assignment := middleware.Keys{keys[0]: value}
			maps.Copy(assignment, rest)
			assignments = append(assignments, assignment)
		}
	}
	return assignments
}
