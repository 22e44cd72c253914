// Package routematch finds every route that a request can reach, however a server normalizes its
// path or overrides its method. It uses ServeMux patterns, but not a ServeMux for lookups, because
// it looks up several variants of a path, also case-insensitively, without allocating.
package routematch

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/weir/weir/keyfunc"
)

// A Table is a set of routes, identified by index. It is safe for concurrent use after the last Add.
type Table struct {
	MethodOverride bool            // the server may let a request specify another method
	Source         *keyfunc.Source // the settings for reading that method
	// Includes reports whether the guards of one route include all those of another.
	Includes func(index, otherIndex int) bool

	routes       []*route
	methods      []string // those that patterns specify
	hostTries    map[string]*triePair
	anyHost      triePair      // for patterns without a host
	hasUppercase bool          // in some pattern
	mux          http.ServeMux // checks syntax and conflicts
}

type triePair struct{ exact, folded node } // the same entries, under exact and under case-folded segments

// A node of a trie holds the entries whose segments lead to it.
type node struct {
	children          map[string]*node
	wildcard          *node
	terminal, subtree []entry // matching paths that end here, and paths that continue
}

// An entry is a route under its own path, or under an alias of it.
type entry struct {
	*route
	entryPath          pathPattern
	isAlias, isLiteral bool // a literal entry matches only one path
}

// A ConflictError reports a pattern that overlaps the route at Index, when neither is more specific.
type ConflictError struct {
	Index       int
	Explanation string
}

func (e *ConflictError) Error() string { return e.Explanation }

// Add appends a route. An exempt route takes precedence like any other, but is omitted from matches.
func (t *Table) Add(pattern string, exempt bool) error {
	r := &route{Index: len(t.routes), pattern: pattern, exempt: exempt}
	if err := r.parse(); err != nil {
		return err
	}
	if err := registerPatterns(&t.mux, pattern); err != nil {
		return t.newPatternError(pattern, err)
	}
	t.routes = append(t.routes, r)
	if r.method != "" && !slices.Contains(t.methods, r.method) {
		t.methods = append(t.methods, r.method)
	}
	isLiteral := !r.path.subtree && !slices.ContainsFunc(r.path.segments, func(s segment) bool { return s.wildcard })
	t.insert(entry{route: r, entryPath: r.path, isLiteral: isLiteral})
	for _, alias := range r.path.listAliases() {
		t.insert(entry{route: r, entryPath: alias, isAlias: true})
	}
	return nil
}

// newPatternError returns the cause of the ServeMux's err for pattern: a conflict, or else its syntax.
func (t *Table) newPatternError(pattern string, err error) error {
	if registerPatterns(http.NewServeMux(), pattern) == nil {
		for _, other := range t.routes {
			if err := registerPatterns(http.NewServeMux(), other.pattern, pattern); err != nil {
				_, explanation, _ := strings.Cut(err.Error(), "\n") // the first line has positions in this source file
				return &ConflictError{other.Index, strings.Join(strings.Fields(explanation), " ")}
			}
		}
	}
	return cmp.Or(errors.Unwrap(err), err)
}

// registerPatterns adds patterns to mux, and returns its panic as an error.
func registerPatterns(mux *http.ServeMux, patterns ...string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = cause.(error)
		}
	}()
	for _, pattern := range patterns {
		mux.Handle(pattern, http.NotFoundHandler())
	}
	return nil
}

func (t *Table) insert(e entry) {
	tries := &t.anyHost
	if e.host != "" {
		tries = getOrCreate(&t.hostTries, e.host)
	}
	exact, folded := &tries.exact, &tries.folded
	for _, s := range e.entryPath.segments {
		if s.wildcard {
			exact.wildcard, folded.wildcard = cmp.Or(exact.wildcard, &node{}), cmp.Or(folded.wildcard, &node{})
			exact, folded = exact.wildcard, folded.wildcard
		} else {
			foldedText := string(appendFolded(nil, s.text))
			t.hasUppercase = t.hasUppercase || foldedText != s.text
			exact, folded = getOrCreate(&exact.children, s.text), getOrCreate(&folded.children, foldedText)
		}
	}
	if e.entryPath.subtree {
		exact.subtree, folded.subtree = append(exact.subtree, e), append(folded.subtree, e)
	} else {
		exact.terminal, folded.terminal = append(exact.terminal, e), append(folded.terminal, e)
	}
}

// getOrCreate returns the value for key, and creates it and the map if necessary.
func getOrCreate[T any](values *map[string]*T, key string) *T {
	if *values == nil {
		*values = map[string]*T{}
	}
	(*values)[key] = cmp.Or((*values)[key], new(T))
	return (*values)[key]
}

// appendFolded appends text in lowercase. It converts to uppercase first, so that ſ and ı become s and i.
func appendFolded(buffer []byte, text string) []byte {
	for _, c := range text {
		buffer = utf8.AppendRune(buffer, unicode.ToLower(unicode.ToUpper(c)))
	}
	return buffer
}
