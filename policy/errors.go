package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/weir/weir/policy/internal/yamldecode"
)

// A Mistake is one validation error in a policy, with its position. It never contains a secret.
type Mistake struct {
	File string `json:"file"`
	// Line and Column count from 1. They are 0 if the error has no position.
	Line    int    `json:"line,omitempty"`
	Column  int    `json:"column,omitempty"`
	Message string `json:"message"`
}

// String returns "file:line: message".
func (m Mistake) String() string {
	if m.Line == 0 {
		return m.File + ": " + m.Message
	}
	return fmt.Sprintf("%s:%d: %s", m.File, m.Line, m.Message)
}

// Mistakes is the error for an invalid policy: up to 100 validation errors, sorted by position.
type Mistakes []Mistake //nolint:errname // a list, so the name is plural

// Error returns one line for each element.
func (ms Mistakes) Error() string {
	lines := make([]string, len(ms))
	for i, m := range ms {
		lines[i] = m.String()
	}
	return strings.Join(lines, "\n")
}

// newMistakes sorts errs, and removes the duplicates that result from using an anchor twice.
func newMistakes(errs []yamldecode.Error) (validationErrors Mistakes) {
	for _, e := range errs {
		validationErrors = append(validationErrors, Mistake(e))
	}
	slices.SortFunc(validationErrors, func(a, b Mistake) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, a.Column-b.Column, cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(validationErrors)
}
