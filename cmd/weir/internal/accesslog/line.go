package accesslog

import (
	"bytes"
	"errors"
	"strconv"
	"strings"

	"github.com/weir/weir/keyfunc"
)

// The reasons for skipping a line. The report prints the line next to its reason.
var (
	errUnknownFormat  = errors.New("not in the common, combined or JSON format")
	errBinaryData     = errors.New("binary data; gzip is the only supported compression")
	errCarriageReturn = errors.New("carriage return without a line feed; lines must end in LF or CRLF")
	errLineTooLong    = errors.New("longer than 128 KB")
	errInvalidAddr    = errors.New("the client is not an IP address")
	errInvalidTime    = errors.New("the timestamp is missing, in an unknown format, or without a time zone")
	errInvalidRequest = errors.New("no request method and path")
	errInvalidStatus  = errors.New("no status code from 0 to 999")
)

// A lineParser caches the fields that most lines repeat. That saves parsing, and lets
// buffered entries share strings, which reduces peak memory by a quarter.
type lineParser struct {
	timestamps            fieldCache[int64]
	peerAddrs, userAgents fieldCache[string]
}

func newLineParser() lineParser {
	return lineParser{fieldCache[int64]{}, fieldCache[string]{}, fieldCache[string]{}}
}

type fieldCache[T any] map[string]T

func (c fieldCache[T]) getOrParse(field []byte, parse func(string) (T, error)) (T, error) {
	const maxEntries, maxFieldBytes = 200, 512
	if value, ok := c[string(field)]; ok {
		return value, nil
	}
	if len(c) == maxEntries {
		clear(c)
	}
	text := string(field)
	value, err := parse(text)
	if err == nil && len(text) < maxFieldBytes {
		c[text] = value
	}
	return value, err
}

// parseLine parses a non-empty line in any supported format.
func (p lineParser) parseLine(line []byte) (Entry, error) {
	switch {
	case bytes.IndexByte(line, 0) >= 0:
		return Entry{}, errBinaryData
	case bytes.IndexByte(line, '\r') >= 0: // servers escape it inside a field
		return Entry{}, errCarriageReturn
	case line[0] == '{':
		return p.parseJSONLine(line)
	}
	return p.parseTextLine(line)
}

func parsePeerAddr(text string) (string, error) {
	network, err := keyfunc.ParseRange(text)
	if err != nil || !network.IsSingleIP() {
		return "", errInvalidAddr
	}
	return network.Addr().String(), nil
}

func parseStatus(text string) (int16, error) {
	status, err := strconv.ParseUint(text, 10, 10)
	if err != nil || status > 999 {
		return 0, errInvalidStatus
	}
	return int16(status), nil
}

// splitRequestLine accepts spaces in the target, as in "GET /a b HTTP/1.1".
func splitRequestLine(line string) (method, target string) {
	method, target, _ = strings.Cut(line, " ")
	if i := strings.LastIndex(target, " HTTP/"); i >= 0 {
		target = target[:i]
	}
	return method, target
}

func validateRequest(method, target string) error {
	isInvalid := func(c rune) bool { return (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') && c != '-' }
	if method == "" || target == "" || strings.ContainsFunc(method, isInvalid) {
		return errInvalidRequest
	}
	return nil
}

// dashToEmpty maps "-", which servers log for a missing value, to "".
func dashToEmpty(text string) string {
	if text == "-" {
		return ""
	}
	return text
}
