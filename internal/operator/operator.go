// Package operator implements the operator's actions: looking up and resetting a
// client's counters, and adding, listing and removing bans. The admin API and the
// weir command are adapters on it.
//
// An error is an [InputError], a [NotFoundError], or else a failure of the store.
package operator

// An InputError reports an invalid argument.
type InputError struct{ error }

// A NotFoundError reports that no ban guard or counter matches the arguments.
type NotFoundError struct{ error }
