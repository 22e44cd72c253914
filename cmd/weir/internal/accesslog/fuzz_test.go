package accesslog

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
)

// FuzzParseLine checks the invariants of any accepted line, and compares the result
// for a JSON line with a reference that uses the generic decoding of encoding/json.
func FuzzParseLine(f *testing.F) {
	for _, line := range []string{
		`203.0.113.9 - - [01/Mar/2026:12:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 5`,
		`shop.example:443 2001:db8::1 - a [b] c [2026-03-01T12:00:00+08:00] "PUT /a b\x22" 400 - "-" "a \"b\" \\" "192.0.2.7"`,
		`203.0.113.9 - - [1772366400.25] "GET http://shop.example/%zz HTTP/1.1" 200 5 "-" "truncat`,
		`{"time_local":"01/Mar/2026:12:00:00 +0000","remote_addr":"203.0.113.9","request":"GET /a b HTTP/1.1","status":"200"}`,
		`{"time_iso8601":"2026-03-01T13:00:00+01:00","remote_addr":"::1","request_method":"GET","request_uri":"/\u00e9","status":200}`,
		`{"msec":"1772366400.250","remote_addr":"203.0.113.9","method":"GET","uri":"/a","args":"b=1","status":200,"http_user_agent":"-"}`,
		`{"@timestamp":1772366400000,"time":null,"client_ip":"203.0.113.9","method":"GET","path":"/a","args":"-","status":404,` +
			`"user_agent":"x","http_x_forwarded_for":"192.0.2.7","request":null,"other":[{"a":1}]}`,
		`{"ts":1772366400.5,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.9",` +
			`"method":"GET","uri":"/a?b=1","headers":{"User-Agent":["x","y"],"X-Forwarded-For":["192.0.2.7"]}},"status":200}`,
		`{"ts":1772366400,"logger":"http.log.error","request":{"remote_addr":"203.0.113.9:5000","method":"GET","uri":"/"},"status":502}`,
		`{"timestamp":"2026-03-01 12:00:00Z","Remote_Addr":"203.0.113.9","request":"GET /","status":200,"uri":7}`,
		`{"status":`,
	} {
		f.Add([]byte(line))
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		if len(line) == 0 {
			return
		}
		parser := newLineParser()
		entry, err := parser.parseLine(line)
		if cached, _ := parser.parseLine(line); cached != entry {
			t.Errorf("got %+v from the cache, expected %+v", cached, entry)
		}
		if err == nil {
			assertValidEntry(t, entry)
		}
		if line[0] != '{' || bytes.ContainsAny(line, "\x00\r") || json.Valid(line) && hasDuplicateNames(line) {
			return
		}
		if expected, ok := parseReferenceJSON(line); ok != (err == nil) || ok && entry != expected {
			t.Errorf("got %+v, error %v; expected %+v, valid %t", entry, err, expected, ok)
		}
	})
}

var methodPattern = regexp.MustCompile(`^[A-Za-z-]+$`)

func assertValidEntry(t *testing.T, e Entry) {
	t.Helper()
	addr, err := netip.ParseAddr(e.PeerAddr)
	year := time.UnixMicro(e.UnixMicros).UTC().Year()
	if err != nil || addr.Unmap().String() != e.PeerAddr || year < 1990 || year > 2100 ||
		e.Status < 0 || e.Status > 999 || !methodPattern.MatchString(e.Method) || e.Target == "" {
		t.Errorf("invalid entry %+v", e)
	}
	r := NewRequest()
	if e.FillRequest(r); r.Method != e.Method || r.RequestURI != e.Target || r.UserAgent() != e.UserAgent {
		t.Errorf("entry %+v became request %+v", e, r)
	}
}

// hasDuplicateNames reports whether an object in the valid JSON value repeats a name,
// ignoring case. A struct merges such members and a map does not, so they cannot be compared.
func hasDuplicateNames(value []byte) bool {
	decoder := json.NewDecoder(bytes.NewReader(value))
	if token, _ := decoder.Token(); token != json.Delim('{') {
		return false
	}
	for names := []string{}; decoder.More(); {
		token, _ := decoder.Token()
		for _, name := range names {
			if strings.EqualFold(name, token.(string)) {
				return true
			}
		}
		names = append(names, token.(string))
		var member json.RawMessage
		if decoder.Decode(&member) != nil || hasDuplicateNames(member) {
			return true
		}
	}
	return false
}

// A referenceDecoder reads members of generic JSON objects, and records type mismatches.
type referenceDecoder struct{ hasTypeError bool }

func findMember(object map[string]any, name string) any {
	for key, value := range object {
		if strings.EqualFold(key, name) {
			return value
		}
	}
	return nil
}

func convertValue[T any](d *referenceDecoder, value any) T {
	converted, ok := value.(T)
	d.hasTypeError = d.hasTypeError || !ok && value != nil
	return converted
}

// getString returns the first of the named members that is not empty.
func (d *referenceDecoder) getString(object map[string]any, names ...string) (text string) {
	for _, name := range names {
		text = cmp.Or(text, convertValue[string](d, findMember(object, name)))
	}
	return text
}

func (d *referenceDecoder) joinHeader(headers map[string]any, name string) string {
	var values []string
	for _, value := range convertValue[[]any](d, findMember(headers, name)) {
		values = append(values, convertValue[string](d, value))
	}
	return strings.Join(values, ", ")
}

// getScalar is getString for members that may have any type.
func getScalar(object map[string]any, names ...string) (text string) {
	for _, name := range names {
		if value := findMember(object, name); value != nil {
			text = cmp.Or(text, fmt.Sprint(value))
		}
	}
	return text
}

func parseReferenceJSON(line []byte) (e Entry, ok bool) {
	var record map[string]any
	decoder := json.NewDecoder(bytes.NewReader(line))
	if decoder.UseNumber(); !json.Valid(line) || decoder.Decode(&record) != nil {
		return e, false
	}
	d := &referenceDecoder{}
	for _, name := range []string{"user_agent", "http_user_agent"} {
		if findMember(record, name) != nil {
			e.UserAgent, e.formatHasUserAgent = dashToEmpty(d.getString(record, name)), true
		}
	}
	e.ForwardedFor = dashToEmpty(d.getString(record, "http_x_forwarded_for"))
	d.getString(record, "client_ip", "remote_ip", "remote_addr", "method", "uri") // checks their types
	request, isCaddy := findMember(record, "request").(map[string]any)
	if isCaddy {
		headers := convertValue[map[string]any](d, findMember(request, "headers"))
		e.UserAgent, e.ForwardedFor = d.joinHeader(headers, "User-Agent"), d.joinHeader(headers, "X-Forwarded-For")
		e.formatHasUserAgent = true
	} else {
		request = record
		e.Method, e.Target = splitRequestLine(d.getString(record, "request"))
	}
	path := cmp.Or(d.getString(request, "uri"), d.getString(record, "path"))
	if query := dashToEmpty(d.getString(record, "args")); path != "" && query != "" {
		path += "?" + query
	}
	e.Method = cmp.Or(e.Method, d.getString(record, "request_method"), d.getString(request, "method"))
	e.Target = cmp.Or(e.Target, d.getString(record, "request_uri"), path)

	var addrErr, timeErr error
	e.PeerAddr, addrErr = parsePeerAddr(d.getString(request, "client_ip", "remote_ip", "remote_addr"))
	e.UnixMicros, timeErr = parseTimestamp(getScalar(record, "ts", "msec", "time_iso8601", "time_local", "time", "timestamp", "@timestamp"))
	status, statusErr := strconv.ParseUint(getScalar(record, "status"), 10, 64)
	e.Status = int16(status)
	logger := d.getString(record, "logger")
	isAccessLog := getScalar(record, "ts") == "" || logger == "" || strings.HasPrefix(logger, "http.log.access")
	return e, isAccessLog && !d.hasTypeError && cmp.Or(addrErr, timeErr, statusErr) == nil &&
		status <= 999 && methodPattern.MatchString(e.Method) && e.Target != ""
}

// The options of FuzzTextRoundTrip.
const (
	withApacheEscapes = 1 << iota
	withVirtualHost
	withISOTime
	withUserAgent
	withForwardedFor // only together with withUserAgent
)

// FuzzTextRoundTrip formats a request as nginx or Apache does, in the common format or
// an extension of it, and expects to read the same values from a file with that line.
func FuzzTextRoundTrip(f *testing.F) {
	for options := range uint8(32) {
		f.Add(options, []byte{203, 0, 113, 9}, uint32(1141214400), int8(8), uint16(200), "-", "GET", "/a?b=1", "-", "curl/8", "192.0.2.7")
		f.Add(options, []byte("0123456789abcdef"), uint32(0), int8(-20), uint16(999), `a.b [c] "d`, "M-SEARCH", "/a b HTTP/\"\\\xff\n",
			`" "x`, "\\\" \"\u00e9\t\\", "")
	}
	f.Fuzz(func(t *testing.T, options uint8, addrBytes []byte, seconds uint32, zoneQuarters int8, status uint16,
		user, method, target, referrer, userAgent, forwardedFor string) {
		addr, ok := netip.AddrFromSlice(addrBytes)
		if !ok || !methodPattern.MatchString(method) || target == "" {
			return
		}
		escape := func(text string) string { return escapeField(text, options&withApacheEscapes != 0) }
		zone := time.FixedZone("", int(zoneQuarters)%57*15*60)
		requestTime := time.UnixMicro(minUnixMicros + int64(seconds)*1e6%(maxUnixMicros-minUnixMicros)).In(zone)
		expected := Entry{UnixMicros: requestTime.UnixMicro(), PeerAddr: addr.Unmap().String(), Method: method, Target: target,
			Status: int16(status % 1000)}

		layout := "02/Jan/2006:15:04:05 -0700"
		if options&withISOTime != 0 {
			layout = "2006-01-02T15:04:05-07:00"
		}
		line := fmt.Sprintf(`%s - %s [%s] "%s HTTP/1.1" %03d 5`,
			addr, escape(user), requestTime.Format(layout), escape(method+" "+target), expected.Status)
		if options&withVirtualHost != 0 {
			line = "shop.example:443 " + line
		}
		if options&withUserAgent != 0 {
			line += fmt.Sprintf(` "%s" "%s"`, escape(referrer), escape(userAgent))
			expected.UserAgent, expected.formatHasUserAgent = dashToEmpty(userAgent), true
			if options&withForwardedFor != 0 {
				line += fmt.Sprintf(` "%s"`, escape(forwardedFor))
				expected.ForwardedFor = dashToEmpty(forwardedFor)
			}
		}
		if len(line) >= maxLineBytes {
			return
		}
		log, err := Open([]string{"-"}, strings.NewReader(line+"\n"))
		if err != nil {
			t.Fatal(err)
		}
		if batch := log.pendingFiles[0].batch; len(batch) != 1 || batch[0] != expected {
			t.Errorf("%s\ngot      %+v\nexpected %+v", line, batch, expected)
		}
	})
}

// escapeField escapes text as Apache or nginx does.
func escapeField(text string, isApache bool) string {
	var b strings.Builder
	for _, c := range []byte(cmp.Or(text, "-")) {
		switch i := strings.IndexByte("\"\\\b\n\r\t\v", c); {
		case isApache && i >= 0:
			b.WriteString(`\` + `"\bnrtv`[i:i+1])
		case i >= 0 || c < ' ' || c > '~':
			fmt.Fprintf(&b, `\x%02X`, c)
		default:
			b.WriteByte(c)
		}
	}
	return b.String()
}
