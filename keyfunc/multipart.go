package keyfunc

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
)

// maxParts is the limit that net/http applies to a multipart form.
const maxParts = 1000

var errMultipart = Invalid("the multipart body is malformed, or has more than 1000 parts")

// phpNameStripper removes the characters that PHP, unlike Go, strips from a part's name.
var phpNameStripper = strings.NewReplacer(`'`, "", `\`, "")

func (f *field) findInMultipart(data []byte, boundary string) (match fieldMatch, err error) {
	// Parsers differ on what is a delimiter and where the form ends, so every occurrence
	// of the text must be a real delimiter. A preamble is refused because it could be JSON.
	delimiter := []byte("--" + boundary)
	partCount := bytes.Count(data, delimiter) - 1
	if partCount > maxParts || !bytes.HasPrefix(bytes.TrimLeft(data, "\r\n"), delimiter) {
		return fieldMatch{}, errMultipart
	}
	reader := multipart.NewReader(bytes.NewReader(data), boundary)
	for range partCount {
		part, err := reader.NextRawPart()
		if err != nil {
			return fieldMatch{}, errMultipart
		}
		name, isFile, ok := parseDisposition(part)
		switch {
		case !ok:
			return fieldMatch{}, errMultipart
		case name != f.name && isEquivalentName(unescapeLenient(phpNameStripper.Replace(name)), f.name):
			return fieldMatch{}, f.errAliasedName
		case name != f.name:
			continue
		case match.found:
			return fieldMatch{}, f.errRepeated
		case isFile:
			return fieldMatch{}, f.errMalformed
		}
		if match.value, err = f.readPartValue(part); err != nil {
			return fieldMatch{}, err
		}
		match.found = true
	}
	if _, err := reader.NextRawPart(); err != io.EOF { // a wrapped EOF means a truncated body
		return fieldMatch{}, errMultipart
	}
	return match, nil
}

// parseDisposition returns the name of part. ok is false if parsers could disagree on it.
func parseDisposition(part *multipart.Part) (name string, isFile, ok bool) {
	values := part.Header["Content-Disposition"]
	if len(values) != 1 {
		return "", false, false
	}
	disposition, params, err := mime.ParseMediaType(values[0])
	// Parsers differ on quoting, so a name attribute is counted even inside quotes.
	nameCount := 0
	for segment := range strings.SplitSeq(strings.ToLower(values[0]), ";") {
		switch attribute, _, _ := strings.Cut(strings.TrimSpace(segment), "="); {
		case strings.HasPrefix(attribute, "name*"):
			return "", false, false
		case strings.TrimSpace(attribute) == "name":
			nameCount++
		}
	}
	name, hasName := params["name"]
	_, isFile = params["filename"]
	return name, isFile, err == nil && disposition == "form-data" && hasName && nameCount == 1
}

func (f *field) readPartValue(part *multipart.Part) (string, error) {
	for _, encoding := range part.Header["Content-Transfer-Encoding"] {
		if encoding = strings.ToLower(encoding); encoding != "7bit" && encoding != "8bit" && encoding != "binary" {
			return "", f.errMalformed
		}
	}
	declaredType, err := parseContentType(http.Header(part.Header))
	if err != nil {
		return "", err
	}
	value, err := io.ReadAll(io.LimitReader(part, MaxValueBytes+1))
	if err != nil {
		return "", errMultipart
	}
	if declaredType.asciiOnly && !isASCII(string(value)) {
		return "", errCharset
	}
	return string(value), nil
}
