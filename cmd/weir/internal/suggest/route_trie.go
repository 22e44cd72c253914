package suggest

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
)

const (
	maxDepth    = 6
	maxNodes    = 100_000
	maxChildren = maxNodes / 50
	maxRoutes   = 30
	// wildcardThreshold is the number of rare sibling segments that become one wildcard.
	wildcardThreshold = 12
	wildcardSegment   = "{}"
	// writeWeight prefers routes with a method other than GET, which are rarer and are abused more.
	writeWeight = 50
)

// A routeTrie counts requests by path segment.
type routeTrie struct {
	root      trieNode
	nodeCount int
}

// A trieNode represents the paths that start with the segments from the root to the node.
type trieNode struct {
	children map[string]*trieNode
	// methodCounts counts the requests whose path ends at this node, by index in routeMethods.
	methodCounts [len(routeMethods)]int64
	// deeperCount counts the requests with a longer path that has no node of its own.
	deeperCount int64
	// totalCount counts the requests in the subtree, and writeCount those that are not GET or HEAD.
	totalCount, writeCount int64
	// trailingSlashMargin is positive if most paths that end at this node have a trailing slash.
	trailingSlashMargin int64
}

var routeMethods = [...]string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete}

// addRequest ignores the statuses 404 and 405, which show that a route does not exist.
func (t *routeTrie) addRequest(method, urlPath string, status int16) {
	if method == http.MethodHead {
		method = http.MethodGet
	}
	methodIndex := slices.Index(routeMethods[:], method)
	if methodIndex < 0 || status == http.StatusNotFound || status == http.StatusMethodNotAllowed {
		return
	}
	n, depth := &t.root, 0
	n.countRequest(method)
	for segment := range strings.FieldsFuncSeq(urlPath, func(c rune) bool { return c == '/' }) {
		var child *trieNode
		if depth++; depth <= maxDepth && !isStaticAsset(segment) && segment != "." && segment != ".." {
			child = t.getChildWithinLimits(n, segment)
		}
		if child == nil {
			n.deeperCount++
			return
		}
		n = child
		n.countRequest(method)
	}
	n.methodCounts[methodIndex]++
	if strings.HasSuffix(urlPath, "/") {
		n.trailingSlashMargin++
	} else {
		n.trailingSlashMargin--
	}
}

func (n *trieNode) countRequest(method string) {
	if n.totalCount++; method != http.MethodGet {
		n.writeCount++
	}
}

// getChildWithinLimits finds or adds a child of n. It returns nil instead of exceeding maxNodes.
func (t *routeTrie) getChildWithinLimits(n *trieNode, segment string) *trieNode {
	if isID(segment) || n.children[segment] == nil && len(n.children) >= maxChildren {
		segment = wildcardSegment
	}
	child := n.children[segment]
	if child == nil && t.nodeCount < maxNodes {
		child = n.getOrAddChild(strings.Clone(segment))
		t.nodeCount++
	}
	return child
}

func (n *trieNode) getOrAddChild(segment string) *trieNode {
	if n.children == nil {
		n.children = map[string]*trieNode{}
	}
	if n.children[segment] == nil {
		n.children[segment] = &trieNode{}
	}
	return n.children[segment]
}

// isID is true for a number, date, UUID, token or email address, and false for a name such as oauth2.
func isID(segment string) bool {
	digitCount := 0
	for _, c := range []byte(segment) {
		if '0' <= c && c <= '9' {
			digitCount++
		}
	}
	isToken := digitCount > 0 && len(segment) >= 20 && !strings.ContainsAny(segment, "-_") || len(segment) > 80
	return digitCount == len(segment) || digitCount >= 4 || isToken || strings.Contains(segment, "@")
}

var assetExtensions = strings.Fields(".css .js .mjs .map .png .jpg .jpeg .gif .svg .ico .webp .avif .woff .woff2 .ttf .eot .otf .mp4 .webm")

// isStaticAsset detects the files that a page loads in large numbers, which get one limit per directory.
func isStaticAsset(segment string) bool {
	extension := path.Ext(segment)
	return extension != "" && slices.Contains(assetExtensions, strings.ToLower(extension))
}

// mergeRareSegments replaces many rare siblings, such as user names or article slugs,
// with a wildcard. It keeps a segment that receives mostly writes, such as login.
func (n *trieNode) mergeRareSegments(depth int) {
	var rareSegments []string
	for segment, child := range n.children {
		if segment != wildcardSegment && child.totalCount*20 < n.totalCount && child.writeCount*2 <= child.totalCount {
			rareSegments = append(rareSegments, segment)
		}
	}
	if depth > 0 && len(rareSegments) >= wildcardThreshold {
		for _, segment := range rareSegments {
			n.getOrAddChild(wildcardSegment).mergeSubtree(n.children[segment])
			delete(n.children, segment)
		}
	}
	for _, child := range n.children {
		child.mergeRareSegments(depth + 1)
	}
}

func (n *trieNode) mergeSubtree(other *trieNode) {
	n.deeperCount += other.deeperCount
	n.totalCount += other.totalCount
	n.writeCount += other.writeCount
	n.trailingSlashMargin += other.trailingSlashMargin
	for i, count := range other.methodCounts {
		n.methodCounts[i] += count
	}
	for segment, child := range other.children {
		n.getOrAddChild(segment).mergeSubtree(child)
	}
}

type routeCandidate struct {
	pattern string
	weight  int64
}

// selectPatterns returns "/" and the routes that have enough requests for their own limit.
func (t *routeTrie) selectPatterns() []string {
	t.root.mergeRareSegments(0)
	var candidates []routeCandidate
	t.root.collectCandidates("", max(10, t.root.totalCount/100), &candidates)
	slices.SortStableFunc(candidates, func(a, b routeCandidate) int { return cmp.Compare(b.weight, a.weight) })

	// If two patterns conflict in a ServeMux, the one with the higher weight is kept.
	mux, patterns := http.NewServeMux(), []string{"/"}
	for _, c := range candidates {
		if len(patterns) < maxRoutes && tryRegisterPattern(mux, c.pattern) {
			patterns = append(patterns, c.pattern)
		}
	}
	return patterns
}

func tryRegisterPattern(mux *http.ServeMux, pattern string) (ok bool) {
	defer func() { ok = recover() == nil }()
	mux.Handle(pattern, http.NotFoundHandler())
	return true
}

// collectCandidates appends the routes in n's subtree whose weight is at least minWeight.
// It returns the number of requests that they do not match, which count for the parent.
func (n *trieNode) collectCandidates(prefix string, minWeight int64, candidates *[]routeCandidate) (unmatchedCount int64) {
	unmatchedCount = n.deeperCount
	for _, segment := range slices.Sorted(maps.Keys(n.children)) {
		unmatchedCount += n.children[segment].collectCandidates(prefix+"/"+formatSegment(prefix, segment), minWeight, candidates)
	}
	if unmatchedCount >= minWeight && prefix != "" {
		*candidates, unmatchedCount = append(*candidates, routeCandidate{prefix + "/", unmatchedCount}), 0
	}
	if prefix == "" || n.trailingSlashMargin > 0 {
		prefix += "/{$}"
	}
	for i, count := range n.methodCounts {
		weight := count
		if routeMethods[i] != http.MethodGet {
			weight *= writeWeight
		}
		if weight >= minWeight && count >= 5 {
			*candidates = append(*candidates, routeCandidate{routeMethods[i] + " " + prefix, weight})
		} else {
			unmatchedCount += count
		}
	}
	return unmatchedCount
}

// formatSegment gives a wildcard a name that prefix does not use. It percent-encodes
// any other segment, so that no character is special in a pattern, YAML or a terminal.
func formatSegment(prefix, segment string) string {
	if segment != wildcardSegment {
		return strings.ReplaceAll(url.QueryEscape(segment), "+", "%20")
	}
	if wildcardCount := strings.Count(prefix, "{"); wildcardCount > 0 {
		return fmt.Sprintf("{id%d}", wildcardCount+1)
	}
	return "{id}"
}
