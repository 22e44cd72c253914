package antireplay

import (
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"github.com/dunglas/httpsfv"
)

// Most clients send structured fields (RFC 9651) with one member in canonical form,
// which a fast path splits into substrings. Any other input is first canonicalized by
// httpsfv, which is ten times slower: 2.2 µs and 59 allocations for a typical Signature-Input.

const (
	maxFieldBytes = 8 << 10
	maxComponents = 64
)

// A signatureInput is one member of the Signature-Input header.
type signatureInput struct {
	label         string
	value         string // in canonical form
	componentList string // the part of value between the parentheses

	created, expires       string
	keyID, nonce, alg, tag string
}

var errMalformedInput = errors.New("the Signature-Input header is missing or malformed")

func appendSignatureInputs(inputs []signatureInput, lines []string) ([]signatureInput, error) {
	if len(lines) == 1 && len(lines[0]) <= maxFieldBytes {
		label, value, _ := strings.Cut(lines[0], "=")
		if in, isCanonical := scanSignatureInput(label, value); isCanonical {
			return append(inputs, in), nil
		}
	}
	members, err := parseDictionary(lines)
	if err != nil {
		return nil, errMalformedInput
	}
	if len(members.Names()) > maxClaims {
		return nil, errTooManyClaims
	}
	for _, label := range members.Names() {
		member, _ := members.Get(label)
		if list, ok := member.(httpsfv.InnerList); ok {
			value, err := httpsfv.Marshal(list)
			if err != nil {
				return nil, errMalformedInput
			}
			in, _ := scanSignatureInput(label, value)
			inputs = append(inputs, in)
		}
	}
	if len(inputs) == 0 {
		return nil, errMalformedInput
	}
	return inputs, nil
}

// scanSignatureInput splits value into its parts. The result is correct if value is in
// canonical form. isCanonical is true only if the scan has proved that.
func scanSignatureInput(label, value string) (in signatureInput, isCanonical bool) {
	in.label, in.value = label, value
	list, params, _ := cutUnquoted(value, ')')
	in.componentList, isCanonical = strings.CutPrefix(list, "(")
	for component := range strings.SplitSeq(in.componentList, " ") {
		isCanonical = isCanonical && isSimpleString(component)
	}
	params, hasMore := strings.CutPrefix(params, ";")
	isCanonical = isCanonical && hasMore
	for hasMore {
		var param string
		param, params, hasMore = cutUnquoted(params, ';')
		key, item, _ := strings.Cut(param, "=")
		switch field := in.findParamField(key); {
		case field == nil || *field != "": // unknown or repeated
			isCanonical = false
		case key == "created" || key == "expires":
			*field, isCanonical = item, isCanonical && isPositiveInteger(item)
		case isSimpleString(item):
			*field = item[1 : len(item)-1]
		default:
			*field, isCanonical = unquoteString(item), false
		}
	}
	return in, isCanonical
}

func (in *signatureInput) findParamField(key string) *string {
	switch key {
	case "created":
		return &in.created
	case "expires":
		return &in.expires
	case "keyid":
		return &in.keyID
	case "nonce":
		return &in.nonce
	case "alg":
		return &in.alg
	case "tag":
		return &in.tag
	}
	return nil
}

// appendComponents appends the covered components, each with its quotes and parameters.
func (in *signatureInput) appendComponents(components []string) ([]string, error) {
	for rest := in.componentList; rest != ""; {
		if len(components) == maxComponents {
			return nil, fmt.Errorf("the signature covers more than %d components", maxComponents)
		}
		var component string
		component, rest, _ = cutUnquoted(rest, ' ')
		components = append(components, component)
	}
	return components, nil
}

// isSimpleString reports whether s is a non-empty quoted string without escapes.
func isSimpleString(s string) bool {
	if len(s) < 3 || s[0] != '"' || s[len(s)-1] != '"' {
		return false
	}
	for i := 1; i < len(s)-1; i++ {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			return false
		}
	}
	return true
}

// isPositiveInteger reports whether s consists of digits and has no leading zero.
func isPositiveInteger(s string) bool {
	return s != "" && s[0] != '0' && !strings.ContainsFunc(s, func(c rune) bool { return c < '0' || c > '9' })
}

// unquoteString decodes a string item. For any other item it returns a line feed,
// which is invalid in every parameter.
func unquoteString(s string) string {
	if item, err := httpsfv.UnmarshalItem([]string{s}); err == nil {
		if value, ok := item.Value.(string); ok {
			return value
		}
	}
	return "\n"
}

// cutUnquoted is strings.Cut for a separator outside quotes.
func cutUnquoted(s string, separator byte) (before, after string, found bool) {
	inQuotes, hasEscapes := false, false
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"':
			inQuotes = !inQuotes
			hasEscapes = inQuotes && (i == 0 || s[i-1] != '%') // in a display string, %"...", a backslash is literal
		case hasEscapes && c == '\\':
			i++
		case !inQuotes && c == separator:
			return s[:i], s[i+1:], true
		}
	}
	return s, "", false
}

// parseDictionary returns an error for a duplicate key, which httpsfv would overwrite.
func parseDictionary(lines []string) (*httpsfv.Dictionary, error) {
	field := strings.Join(lines, ",")
	if len(field) > maxFieldBytes {
		return nil, fmt.Errorf("the dictionary must have at most %d bytes, got %d", maxFieldBytes, len(field))
	}
	members, err := httpsfv.UnmarshalDictionary([]string{field})
	if err != nil {
		return nil, err
	}
	for range members.Names() {
		_, field, _ = cutUnquoted(field, ',')
	}
	if field != "" {
		return nil, errors.New("the dictionary has a duplicate key")
	}
	return members, nil
}

// parseByteSequence returns the byte sequence that a dictionary has for key, or nil.
func parseByteSequence(lines []string, key string) ([]byte, error) {
	if len(lines) == 1 && len(lines[0]) <= maxFieldBytes && !strings.Contains(lines[0], ",") {
		name, text, _ := strings.Cut(lines[0], "=")
		if name != key {
			return nil, nil
		}
		if n := len(text); n > 1 && text[0] == ':' && text[n-1] == ':' {
			if value, ok := decodeBase64(text[1 : n-1]); ok {
				return value, nil
			}
		}
	}
	members, err := parseDictionary(lines)
	if err != nil {
		return nil, err
	}
	member, _ := members.Get(key)
	item, _ := member.(httpsfv.Item)
	value, _ := item.Value.([]byte)
	return value, nil
}

func formatByteSequence(value []byte) string {
	return ":" + base64.StdEncoding.EncodeToString(value) + ":"
}
