package accesslog

import (
	"bytes"
	"strconv"
	"strings"
)

// parseTextLine parses the common log format and its extensions:
//
//	[vhost] client ident user [time] "request" status size ["referrer" "agent" ["forwarded for"]]
//
// The line may be truncated anywhere after the status.
func (p lineParser) parseTextLine(line []byte) (e Entry, err error) {
	// The client chooses the user name, which may contain brackets but no unescaped quote.
	head, rest, ok := bytes.Cut(line, []byte(`] "`))
	bracketIndex := bytes.LastIndexByte(head, '[')
	if !ok || bracketIndex < 0 {
		return e, errUnknownFormat
	}
	if e.UnixMicros, err = p.timestamps.getOrParse(head[bracketIndex+1:], parseTimestamp); err != nil {
		return e, err
	}
	client, otherFields, _ := bytes.Cut(head[:bracketIndex], []byte(" "))
	secondField, _, _ := bytes.Cut(otherFields, []byte(" "))
	if bytes.ContainsAny(secondField, ".:") && bytes.Count(otherFields, []byte(" ")) > 2 {
		client = secondField // the first field is the virtual host
	}
	if e.PeerAddr, err = p.peerAddrs.getOrParse(client, parsePeerAddr); err != nil {
		return e, err
	}

	requestLine, rest := cutAtClosingQuote(rest)
	e.Method, e.Target = splitRequestLine(unescapeField(string(requestLine)))
	status, rest, _ := bytes.Cut(bytes.TrimLeft(rest, " "), []byte(" "))
	if e.Status, err = parseStatus(string(status)); err != nil {
		return e, err
	}
	_, rest, _ = cutQuotedField(rest) // the referrer
	userAgent, rest, ok := cutQuotedField(rest)
	e.formatHasUserAgent = ok
	e.UserAgent, _ = p.userAgents.getOrParse(userAgent, func(text string) (string, error) { return unescapeField(text), nil })
	if rest, ok := bytes.CutPrefix(rest, []byte(` "`)); ok {
		forwardedFor, _ := cutAtClosingQuote(rest)
		e.ForwardedFor = unescapeField(string(forwardedFor))
	}
	return e, validateRequest(e.Method, e.Target)
}

func cutQuotedField(text []byte) (field, rest []byte, found bool) {
	_, text, found = bytes.Cut(text, []byte(`"`))
	field, rest = cutAtClosingQuote(text)
	return field, rest, found
}

// cutAtClosingQuote splits text at the first quote that is not escaped.
func cutAtClosingQuote(text []byte) (field, rest []byte) {
	for offset := 0; ; {
		i := bytes.IndexByte(text[offset:], '"')
		if i < 0 {
			return text, nil
		}
		field, offset = text[:offset+i], offset+i+1
		if backslashCount := len(field) - len(bytes.TrimRight(field, `\`)); backslashCount%2 == 0 {
			return field, text[offset:]
		}
	}
}

// unescapeField decodes escape sequences such as Apache's \" and nginx's \x22.
func unescapeField(text string) string {
	if strings.Contains(text, `\`) {
		if decoded, err := strconv.Unquote(`"` + text + `"`); err == nil {
			return decoded
		}
	}
	return dashToEmpty(text)
}
