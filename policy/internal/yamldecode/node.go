package yamldecode

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// An Entry is a key and its value in a mapping.
type Entry struct{ Key, Value *yaml.Node }

// ListEntries returns the entries of the mapping n, followed by those that it merges with <<.
// A nil n has none. In this and the following functions, name describes n in errors.
func (d *Decoder) ListEntries(n *yaml.Node, name string) []Entry {
	return d.listEntries(n, name, n != d.root)
}

func (d *Decoder) listEntries(n *yaml.Node, name string, validate bool) (entries []Entry) {
	if n == nil || !d.ExpectKind(yaml.MappingNode, n, name) {
		return nil
	}
	var merged []Entry
	seen := map[string]*yaml.Node{}
	for pair := range slices.Chunk(n.Content, 2) {
		e := Entry{pair[0], pair[1]}
		switch previous, err := seen[e.Key.Value], d.ValidateEntry(e); {
		case e.Key.Kind != yaml.ScalarNode:
			d.Errorf(e.Key, "%s has a list or a mapping instead of a name", name)
		case e.Key.ShortTag() == "!!merge":
			for _, source := range ToList(e.Value) {
				merged = append(merged, d.listEntries(source, "<<", false)...)
			}
		case len(entries) > 0 && IsNull(e.Value) && numberWithComma.MatchString(entries[len(entries)-1].Value.Value+","+e.Key.Value):
			// YAML parses the 000 of {limit: 1,000} as a key.
			key := entries[len(entries)-1].Key
			d.Errorf(key, "%s: a comma ends the value; write a number as 1000, 1_000 or 0.5", key.Value)
		case validate && err != nil:
			d.Errorf(e.Key, "%v", err)
		case previous != nil:
			d.Errorf(e.Key, "%q is defined twice, first on line %d", e.Key.Value, previous.Line)
		default:
			d.checkQuotes(e.Key, "a name in "+name)
			entries, seen[e.Key.Value] = append(entries, e), e.Key
		}
	}
	for _, e := range merged {
		if seen[e.Key.Value] == nil {
			entries, seen[e.Key.Value] = append(entries, e), e.Key
		}
	}
	return entries
}

var numberWithComma = regexp.MustCompile(`^\d+,\d`)

// checkQuotes reports whether n is free of typographic quotes, and otherwise records an error.
// YAML treats them as part of the string, so a guard would read a field that no request has.
func (d *Decoder) checkQuotes(n *yaml.Node, name string) bool {
	valid := n.Style != 0 || strings.Trim(n.Value, "“”„‘’‚«»") == n.Value
	if !valid {
		d.Errorf(n, "%s has curly quotes; use straight quotes or none", name)
	}
	return valid
}

// ListItems returns the items of the list n. A nil n has none.
func (d *Decoder) ListItems(n *yaml.Node, name string) []*yaml.Node {
	if n == nil || !d.ExpectKind(yaml.SequenceNode, n, name) {
		return nil
	}
	return n.Content
}

var kindNames = map[yaml.Kind]string{yaml.ScalarNode: "a single value", yaml.SequenceNode: "a list", yaml.MappingNode: "a mapping"}

// ExpectKind reports whether n is a valid node of that kind, and otherwise records an error.
func (d *Decoder) ExpectKind(kind yaml.Kind, n *yaml.Node, name string) bool {
	switch {
	case IsNull(n):
		d.Errorf(n, "%s has no value", name)
	case n.Kind != kind:
		d.Errorf(n, "%s must be %s, not %s", name, kindNames[kind], kindNames[n.Kind])
	default:
		return d.checkQuotes(n, name)
	}
	return false
}

// ToList returns the items of n if it is a list, and otherwise n alone.
func ToList(n *yaml.Node) []*yaml.Node {
	if n.Kind == yaml.SequenceNode {
		return n.Content
	}
	return []*yaml.Node{n}
}

// IsNull reports whether n is null or an omitted value.
func IsNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
