// Package compatibility tests this checkout against the released commit, which it
// reads from the git history.
package compatibility
