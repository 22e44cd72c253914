package accesslog_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
)

const validLine = `203.0.113.9 - - [01/Mar/2026:12:00:00 +0000] "GET /a?b=1 HTTP/1.1" 200 5`

// readLogs writes each text to a file, reads the files as one log, and formats each entry.
func readLogs(t *testing.T, texts ...string) (entries []string, s accesslog.Summary, err error) {
	t.Helper()
	var paths []string
	for i, text := range texts {
		paths = append(paths, filepath.Join(t.TempDir(), fmt.Sprint("log", i)))
		if err := os.WriteFile(paths[i], []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	log, err := accesslog.Open(paths, nil)
	if err != nil {
		return nil, s, err
	}
	defer log.Close()
	s, err = log.ForEach(func(e *accesslog.Entry) error {
		timestamp := time.UnixMicro(e.UnixMicros).UTC().Format("15:04:05.999")
		entries = append(entries, strings.TrimSpace(fmt.Sprintln(timestamp, e.PeerAddr, e.Method, e.Target, e.Status, e.UserAgent, e.ForwardedFor)))
		return nil
	})
	return entries, s, err
}

func TestParsesEachFormat(t *testing.T) {
	const baseEntry = "12:00:00 203.0.113.9 GET /a?b=1 200"
	for line, expected := range map[string]string{
		validLine:              baseEntry,
		validLine + ` "-" "-"`: baseEntry,
		validLine + ` "http://r/" "curl/8" rt=0.1`:                                       baseEntry + " curl/8",
		validLine + ` "-" "truncat`:                                                      baseEntry + " truncat",
		validLine + ` "-" "a \"b\" \\" "192.0.2.7"`:                                      baseEntry + ` a "b" \ 192.0.2.7`,
		"shop.example:443 " + validLine:                                                  baseEntry,
		"10.0.0.1:80 " + validLine:                                                       baseEntry,
		`203.0.113.9 - a [b] c [01/Mar/2026:20:00:00 +0800] "GET /a?b=1" 200 -`:          baseEntry,
		`::ffff:203.0.113.9 - - [2026-03-01T12:00:00+00:00] "GET /a?b=1 HTTP/2.0" 200 5`: baseEntry,
		`2001:db8::1 - - [01/Mar/2026:12:00:00 +0000] "PUT /a b\x22 HTTP/1.1" 400 5`:     `12:00:00 2001:db8::1 PUT /a b" 400`,

		`{"time_local":"01/Mar/2026:12:00:00 +0000","remote_addr":"203.0.113.9","request":"GET /a?b=1 HTTP/1.1","status":"200"}`:              baseEntry,
		`{"time_iso8601":"2026-03-01T13:00:00+01:00","remote_addr":"203.0.113.9","request_method":"GET","request_uri":"/a?b=1","status":200}`: baseEntry,
		`{"msec":"1772366400.250","remote_addr":"203.0.113.9","method":"GET","uri":"/a","args":"b=1","status":200,"http_user_agent":"x"}`:     "12:00:00.25 203.0.113.9 GET /a?b=1 200 x",
		`{"ts":1772366400.5,"logger":"http.log.access.log0","request":{"remote_ip":"10.0.0.1","client_ip":"203.0.113.9",` +
			`"method":"GET","uri":"/a?b=1","headers":{"User-Agent":["x"]}},"status":200}`: "12:00:00.5 203.0.113.9 GET /a?b=1 200 x",
		`{"ts":1772366400000,"request":{"remote_addr":"203.0.113.9:5000","method":"GET","uri":"/a?b=1"},"status":200}`: baseEntry,
	} {
		if got, _, err := readLogs(t, line); err != nil || !slices.Equal(got, []string{expected}) {
			t.Errorf("%s\ngot      %q, %v\nexpected %q", line, got, err, expected)
		}
	}
}

func compressGzip(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	fmt.Fprint(w, text)
	w.Close()
	return b.String()
}

func TestEncodingsAndLineEndings(t *testing.T) {
	utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(validLine + "\r\n" + validLine)
	for name, text := range map[string]string{
		"CRLF and blank lines": "\r\n" + validLine + "\r\n \r\n" + validLine + "\r\n",
		"two byte order marks": "\ufeff" + validLine + "\n\ufeff" + validLine,
		"UTF-16":               utf16Text,
		"concatenated gzip":    compressGzip(validLine+"\n") + compressGzip(validLine),
		"truncated in place":   "\x00\x00\x00" + validLine + "\n" + validLine,
	} {
		if _, s, err := readLogs(t, text, ""); err != nil || s.Requests != 2 || s.SkippedLines != 0 {
			t.Errorf("%s: %+v, %v", name, s, err)
		}
	}
}

func TestSkippedLinesAreCountedWithExamples(t *testing.T) {
	_, s, err := readLogs(t, validLine+"\n"+strings.Repeat("x", 1<<20)+"\n"+strings.Repeat("junk\n", 9)+validLine)
	if err != nil || s.Requests != 2 || s.SkippedLines != 10 || len(s.SkippedExamples) != 5 {
		t.Fatalf("%+v, %v", s, err)
	}
	if first, second := s.SkippedExamples[0], s.SkippedExamples[1]; first.Line != 2 || first.Reason != "longer than 128 KB" || second.Line != 3 || second.Text != "junk" {
		t.Errorf("%+v", s.SkippedExamples)
	}
}

func TestOpenErrorNamesFileAndCause(t *testing.T) {
	for text, expected := range map[string]string{
		"\n":                         "the log is empty",
		validLine + "\r" + validLine: "carriage return",
		"hello\n":                    "not in the common, combined or JSON format",
		"\x28\xb5\x2f\xfd\x00\x01":   "binary data",
		compressGzip(validLine)[:30]: "unexpected EOF",
		`{"status":200}`:             "no IP address in remote_addr",
		`{"status":`:                 "invalid JSON",
		`{"ts":1772366400,"logger":"http.log.error"}`:                "is not an access log",
		strings.Replace(validLine, "203.0.113.9", "host.example", 1): "not an IP address",
		strings.Replace(validLine, " +0000", "", 1):                  "without a time zone",
		strings.Replace(validLine, "GET /a?b=1 HTTP/1.1", "-", 1):    "no request method",
	} {
		if _, _, err := readLogs(t, text); err == nil || !strings.Contains(err.Error(), expected) || !strings.Contains(err.Error(), "log0") {
			t.Errorf("%q: got %v, expected %q", text, err, expected)
		}
	}
	if _, _, err := readLogs(t, validLine, "hello"); err == nil {
		t.Error("expected an error if one of two files has no valid line")
	}
}

// formatLines returns one line for each offset from 12:00:00, in seconds.
func formatLines(seconds ...int) string {
	var b strings.Builder
	for _, s := range seconds {
		timestamp := time.Date(2026, 3, 1, 12, 0, s, 0, time.UTC)
		b.WriteString(`192.0.2.1 - - [` + timestamp.Format("02/Jan/2006:15:04:05 -0700") + `] "GET /" 200` + "\n")
	}
	return b.String()
}

func TestMergeSortsLogsLargerThanBuffer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	formatWithJitter := func(firstSecond, lineCount int) string {
		seconds := make([]int, lineCount)
		for i := range seconds {
			seconds[i] = firstSecond + i/100 + random.IntN(60)
		}
		return formatLines(seconds...)
	}
	newer, older := formatWithJitter(5000, 210_000), formatWithJitter(0, 1000)
	// One line with a future timestamp must not delay the rest of its file.
	got, s, err := readLogs(t, newer, formatLines(30_000)+older, formatWithJitter(5000, 1000))
	if err != nil || len(got) != 212_001 || s.LateLines != 0 || !slices.IsSorted(got) {
		t.Errorf("as three files: %d entries, sorted %v, %+v, %v", len(got), slices.IsSorted(got), s, err)
	}
	if _, s, err = readLogs(t, newer+older); err != nil || s.Requests != 210_000 || s.LateLines != 1000 {
		t.Errorf("concatenated in reverse order: %+v, %v", s, err)
	}
}
