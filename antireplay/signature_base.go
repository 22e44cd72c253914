package antireplay

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"
)

// maxCoveredBytes limits the URL and header bytes that are processed for one
// request, because its signatures may list a long header many times.
const maxCoveredBytes = 256 << 10

var errUnsupported = errors.New("the component is not supported")

// A baseBuilder builds signature bases (RFC 9421, section 2.5) for one message.
type baseBuilder struct {
	Message
	coveredBytes int
}

func (b *baseBuilder) buildBase(components []string, params string) ([]byte, error) {
	base := make([]byte, 0, 2*len(params)+len(b.Target)+128)
	for i, component := range components {
		value, err := b.getComponentValue(component)
		switch {
		case err != nil:
		case slices.Contains(components[:i], component):
			err = errors.New("the component is listed twice")
		case !isPrintableASCII(value) && !isPrintableASCII(strings.ReplaceAll(value, "\t", "")):
			err = errors.New("the value is not ASCII")
		}
		if err != nil {
			return nil, fmt.Errorf("the signature cannot cover %.100s: %w", component, err)
		}
		base = append(append(append(append(base, component...), ": "...), value...), '\n')
	}
	return append(append(base, `"@signature-params": `...), params...), nil
}

// getComponentValue requires component to be in canonical form.
func (b *baseBuilder) getComponentValue(component string) (string, error) {
	quotedName, param, _ := strings.Cut(component, ";")
	if !isSimpleString(quotedName) {
		return "", errUnsupported
	}
	name := quotedName[1 : len(quotedName)-1]
	if name[0] != '@' {
		return b.getHeaderValue(name, param)
	}
	if err := b.addCoveredBytes(len(b.Target)); err != nil {
		return "", err
	}
	path, query, _ := strings.Cut(b.Target, "?")
	if param != "" {
		if quotedKey, ok := strings.CutPrefix(param, "name="); ok && name == "@query-param" && isSimpleString(quotedKey) {
			return getQueryParam(query, quotedKey[1:len(quotedKey)-1])
		}
		return "", errUnsupported
	}
	switch name {
	case "@method":
		return b.Method, nil
	case "@authority":
		return b.Host, nil
	case "@scheme":
		return b.Scheme, nil
	case "@target-uri":
		return b.Scheme + "://" + b.Host + b.Target, nil
	case "@request-target":
		return b.Target, nil
	case "@path":
		return path, nil
	case "@query":
		return cmp.Or(b.Target[len(path):], "?"), nil
	}
	return "", errUnsupported
}

func (b *baseBuilder) addCoveredBytes(n int) error {
	if b.coveredBytes += n; b.coveredBytes > maxCoveredBytes {
		return fmt.Errorf("the covered components exceed %d bytes", maxCoveredBytes)
	}
	return nil
}

func getQueryParam(query, name string) (string, error) {
	var values []string
	for pair := range strings.SplitSeq(query, "&") {
		key, value, _ := strings.Cut(pair, "=")
		if pair != "" && normalizeEscapes(key) == name {
			values = append(values, value)
		}
	}
	if len(values) != 1 {
		return "", fmt.Errorf("the query must have the parameter exactly once, got %d", len(values))
	}
	return normalizeEscapes(values[0]), nil
}

// formEscaper converts the output of url.QueryEscape to the form encoding of the URL standard.
var formEscaper = strings.NewReplacer("+", "%20", "%2A", "*", "~", "%7E")

func normalizeEscapes(s string) string {
	if decoded, err := url.QueryUnescape(s); err == nil {
		s = decoded
	}
	return formEscaper.Replace(url.QueryEscape(s))
}

func (b *baseBuilder) getHeaderValue(name, param string) (string, error) {
	var lines []string
	switch {
	case name == "content-digest": // Header.Values would allocate the canonical name of these two common headers
		lines = b.Header["Content-Digest"]
	case name == "content-type":
		lines = b.Header["Content-Type"]
	case name == "host":
		lines = []string{b.Host}
	case isFieldName(name):
		lines = b.Header.Values(name)
	default:
		return "", errors.New("the component is not a header name in lower case")
	}
	if len(lines) == 0 {
		return "", errors.New("the request has no such header")
	}
	values := make([]string, 0, 4)
	for _, line := range lines {
		if err := b.addCoveredBytes(len(line) + 1); err != nil {
			return "", err
		}
		if line = strings.Trim(line, " \t"); param == "bs" {
			line = formatByteSequence([]byte(line))
		}
		values = append(values, line)
	}
	value := strings.Join(values, ", ")
	if param == "" || param == "bs" {
		return value, nil
	}
	return serializeStructuredField(value, param)
}

// serializeStructuredField returns the canonical form of a header (param sf) or of one
// member (param key). The header's type is unknown. If value parses as both a list and a
// dictionary, their canonical forms are equal, except that the list keeps duplicate keys.
func serializeStructuredField(value, param string) (string, error) {
	quotedKey, hasKey := strings.CutPrefix(param, "key=")
	if param == "sf" {
		if list, err := httpsfv.UnmarshalList([]string{value}); err == nil {
			return httpsfv.Marshal(list)
		}
	} else if !hasKey || !isSimpleString(quotedKey) {
		return "", errUnsupported
	}
	members, err := parseDictionary([]string{value})
	if err != nil {
		return "", errors.New("the header is not a structured field")
	}
	if !hasKey {
		return httpsfv.Marshal(members)
	}
	member, ok := members.Get(quotedKey[1 : len(quotedKey)-1])
	if !ok {
		return "", errors.New("the header has no such member")
	}
	return httpsfv.Marshal(httpsfv.List{member})
}

func isFieldName(name string) bool {
	return name != "" && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~") == ""
}
