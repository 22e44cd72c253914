package keyfunc

import (
	"bytes"
	"encoding/json"
	"strings"
)

const jsonWhitespace = " \t\r\n"

var errInvalidJSON = Invalid("the body is not one valid JSON object")

// findInJSON searches data, which must start with '{'. It validates data first, so
// the other functions in this file need no syntax or bounds checks.
func (f *field) findInJSON(data []byte) (match fieldMatch, err error) {
	if !json.Valid(data) {
		return fieldMatch{}, errInvalidJSON
	}
	for depth := range f.path {
		if data[0] != '{' {
			return fieldMatch{}, f.errMalformed
		}
		if data, err = f.findJSONMember(data, depth); data == nil {
			return fieldMatch{}, err
		}
		if data[0] == 'n' { // null
			return fieldMatch{found: true}, nil
		}
	}
	if data[0] == '"' {
		return fieldMatch{string(unquoteJSON(data)), true}, nil
	}
	// 1.0, 1e0 and -0 are refused, because each representation would get its own counter.
	if number := string(data); isDigits(strings.TrimPrefix(number, "-")) && number != "-0" {
		return fieldMatch{number, true}, nil
	}
	return fieldMatch{}, f.errMalformed
}

// findJSONMember returns the value of the member f.path[depth] of object, or nil.
func (f *field) findJSONMember(object []byte, depth int) (found []byte, err error) {
	for rest := skipWhitespace(object[1:]); rest[0] != '}'; {
		var quotedName, value []byte
		quotedName, rest = cutJSONValue(rest)
		value, rest = cutJSONValue(skipWhitespace(rest[1:]))
		if rest[0] == ',' {
			rest = skipWhitespace(rest[1:])
		}
		switch name := unquoteJSON(quotedName); {
		case bytes.EqualFold(name, []byte(f.path[depth])):
			if found != nil {
				return nil, f.errRepeated
			}
			found = value
		case string(name) == "__proto__", depth == 0 && len(f.path) > 1 && bytes.EqualFold(name, []byte(f.name)):
			return nil, f.errAliasedName
		}
	}
	return found, nil
}

// cutJSONValue returns the value at the start of data, and the rest without leading whitespace.
func cutJSONValue(data []byte) (value, rest []byte) {
	if c := data[0]; c != '"' && c != '{' && c != '[' {
		end := bytes.IndexAny(data, ",}"+jsonWhitespace)
		return data[:end], skipWhitespace(data[end:])
	}
	for i, depth := 0, 0; ; i++ {
		switch data[i] {
		case '"':
			for i++; data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
		if depth == 0 {
			return data[:i+1], skipWhitespace(data[i+1:])
		}
	}
}

// skipWhitespace requires a non-whitespace byte in data, which holds inside an object.
func skipWhitespace(data []byte) []byte {
	for data[0] <= ' ' {
		data = data[1:]
	}
	return data
}

func unquoteJSON(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	var text string
	_ = json.Unmarshal(quoted, &text) // a valid string always decodes
	return []byte(text)
}
