package routematch

import (
	"net/http"
	"slices"
	"strings"
)

// The limits on the work for one request. An ordinary path has one to four variants.
const (
	maxVariants     = 256
	maxVariantBytes = 256 << 10 // in all variants together
	maxMatches      = 8
)

// A Matcher collects the routes that one request can reach.
type Matcher struct {
	Ambiguous bool // the request exceeded a limit, so the matches are incomplete

	table         *Table
	matches       [maxMatches]Match
	matchCount    int
	triedMethods  uint64 // a bit for each overriding method that was looked up
	methodMatters bool   // another method could lead to another route
	lookup
}

// A lookup is the state of one trie walk, for one method and one variant of the path.
type lookup struct {
	method, path        string
	foldCase            bool
	matchedLiteral      bool // the last match has no wildcard
	literalMissed       bool // a segment was not among a node's children
	hasAlternative      bool // a less specific route may match too
	lastSegmentCompared bool // with a node's children
}

// A Match is a route that the request can reach. Its Index is that of the route.
type Match struct {
	*entry
	variant string // the first variant of the path that led to it
}

// Match finds the routes of r under its own method, and under those that its header and query specify.
func (t *Table) Match(r *http.Request) (m Matcher) {
	m.table = t
	if m.matchMethod(r, r.Method); m.methodMatters {
		m.matchOverrides(r)
	}
	m.removeRedundant(0)
	return m
}

// Matches returns the routes found so far, starting with that of the least normalized variant.
func (m *Matcher) Matches() []Match { return m.matches[:m.matchCount] }

// FindPathValue returns the value in r of the wildcard name of the route at index. It repeats
// the lookup, so that requests that need no such value do not have to carry their matches.
func (t *Table) FindPathValue(r *http.Request, index int, name string) (value string) {
	m := Matcher{table: t}
	m.matchMethod(r, t.routes[index].method)
	if i := slices.IndexFunc(m.Matches(), func(match Match) bool { return match.Index == index }); i >= 0 {
		value = m.matches[i].entryPath.extractValue(m.matches[i].variant, name)
	}
	if r.URL.RawPath != "" {
		return strings.ReplaceAll(value, escapedSlash, "/")
	}
	return value
}

// matchMethod looks up all variants of r's path under method.
func (m *Matcher) matchMethod(r *http.Request, method string) {
	variants := make([]string, 0, 8)
	if raw := r.URL.RawPath; raw != "" {
		// A ServeMux decodes each segment, and chi decodes none.
		variants = append(variants, ensureLeadingSlash(Unescape(raw, escapedSlash)), ensureLeadingSlash(raw))
	}
	if r.URL.Opaque != "" {
		variants = append(variants, ensureLeadingSlash(r.URL.Opaque))
	}
	variants = append(variants, ensureLeadingSlash(r.URL.Path))
	for i, totalBytes := 0, 0; i < len(variants); i++ {
		path := variants[i]
		m.lookup = lookup{method: method, path: path}
		// A path that was sent exactly as a pattern without wildcards has no other variants.
		if m.walkHostTries(r.Host); m.matchedLiteral && len(variants) == 1 {
			return
		}
		features := scanFeatures(path)
		if features&hasUppercase != 0 && m.literalMissed || m.table.hasUppercase {
			m.foldCase = true
			m.walkHostTries(r.Host)
		}
		if features &^= hasUppercase; features == 0 || features == hasExtension && !m.lastSegmentCompared {
			continue
		}
		for _, normalization := range normalizations {
			if features&normalization.trigger == 0 {
				continue
			}
			if variant := ensureLeadingSlash(normalization.apply(path)); !slices.Contains(variants, variant) {
				variants, totalBytes = append(variants, variant), totalBytes+len(variant)
			}
		}
		if len(variants) > maxVariants || totalBytes > maxVariantBytes {
			m.Ambiguous = true
			return
		}
	}
}

func ensureLeadingSlash(path string) string {
	if strings.HasPrefix(path, "/") {
		return path
	}
	return "/" + path
}

func (m *Matcher) walkHostTries(host string) {
	if m.table.hostTries != nil {
		name := canonicalizeHost(host)
		// A ServeMux treats a non-canonical host as a different host, so both tries apply to it.
		if tries := m.table.hostTries[name]; tries != nil && m.walkTrie(tries) && name == stripPort(host) {
			return
		}
	}
	m.walkTrie(&m.table.anyHost)
}

func (m *Matcher) walkTrie(tries *triePair) (found bool) {
	if m.foldCase {
		return m.walkNode(&tries.folded, m.path)
	}
	return m.walkNode(&tries.exact, m.path)
}

// walkNode adds the most specific route below n that matches path, and any more specific aliases.
// Patterns that do not conflict have the same precedence whether paths or methods are compared first.
func (m *Matcher) walkNode(n *node, path string) (found bool) {
	if path == "" {
		return m.addBestMatches(n.terminal)
	}
	text, rest := cutSegment(path)
	var child *node
	m.hasAlternative = m.hasAlternative || n.subtree != nil || n.wildcard != nil && n.children != nil
	if n.children != nil {
		if m.foldCase {
			child = n.children[string(appendFolded(make([]byte, 0, 128), text))] // the buffer is on the stack
		} else {
			child = n.children[text]
		}
		m.literalMissed, m.lastSegmentCompared = m.literalMissed || child == nil, m.lastSegmentCompared || rest == ""
	}
	return child != nil && m.walkNode(child, rest) ||
		n.wildcard != nil && text != "" && m.walkNode(n.wildcard, rest) ||
		m.addBestMatches(n.subtree)
}

// addBestMatches adds the entries with the highest method score, and reports whether they are
// routes rather than aliases. There are several if patterns differ only in case.
func (m *Matcher) addBestMatches(entries []entry) (found bool) {
	bestScore := 0
	for i := range entries {
		e := &entries[i]
		bestScore = max(bestScore, e.scoreMethod(m.method))
		// If e is the only candidate, another method matches nothing. A literal entry is an
		// exception, because under another method it no longer excludes the other variants.
		isOnlyCandidate := bestScore > 0 && len(entries) == 1 && !m.hasAlternative && !e.isLiteral && m.table.hostTries == nil
		m.methodMatters = m.methodMatters || e.method != "" && !isOnlyCandidate
	}
	for i := range entries {
		if e := &entries[i]; bestScore > 0 && e.scoreMethod(m.method) == bestScore {
			m.addMatch(e)
			found = !e.isAlias
		}
	}
	return found
}

// scoreMethod returns 0 if e does not match method. Any route scores higher than any alias.
func (e *entry) scoreMethod(method string) (score int) {
	switch {
	case e.method == method:
		score = 3
	case e.method == http.MethodGet && method == http.MethodHead:
		score = 2
	case e.method == "":
		score = 1
	}
	if score > 0 && !e.isAlias {
		score += 3
	}
	return score
}

func (m *Matcher) addMatch(e *entry) {
	switch m.matchedLiteral = e.isLiteral; {
	case slices.ContainsFunc(m.Matches(), func(match Match) bool { return match.route == e.route }):
	case m.matchCount == maxMatches:
		m.Ambiguous = true
	default:
		m.matches[m.matchCount] = Match{e, m.path}
		m.matchCount++
	}
}

// removeRedundant removes, from startIndex on, exempt routes and those whose guards a narrower match includes.
func (m *Matcher) removeRedundant(startIndex int) {
	for i := m.matchCount - 1; i >= startIndex; i-- {
		wide := m.matches[i].route
		if wide.exempt || slices.ContainsFunc(m.Matches(), func(narrow Match) bool {
			return narrow.route != wide && m.table.Includes(narrow.Index, wide.Index) && wide.path.covers(narrow.path)
		}) {
			m.matchCount = len(slices.Delete(m.Matches(), i, i+1))
		}
	}
}
