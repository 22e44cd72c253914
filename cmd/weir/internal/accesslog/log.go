package accesslog

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"
	"time"
)

const maxSkippedExamples = 5

// A SkippedLine is a line that could not be parsed.
type SkippedLine struct {
	File   string `json:"file"`
	Line   int64  `json:"line"`
	Reason string `json:"reason"`
	Text   string `json:"text"`
}

// A Summary describes the lines that were read.
type Summary struct {
	Requests int64     `json:"requests"`
	From     time.Time `json:"from"`
	To       time.Time `json:"to"`
	// SkippedLines counts the lines that could not be parsed. SkippedExamples has the first five.
	SkippedLines    int64         `json:"skipped_lines"`
	SkippedExamples []SkippedLine `json:"skipped_examples"`
	// LateLines counts the lines that were dropped because they were too far out of order.
	LateLines int64 `json:"late_lines"`
}

// A Log is one or more files. [Log.ForEach] can read it only once.
type Log struct {
	pendingFiles []*logFile // the files that have entries left
	openFiles    []*os.File
	hasUserAgent bool
	summary      Summary

	bytesRead     atomic.Int64
	totalBytes    int64
	isSizeUnknown bool
}

// Open opens paths, which may be in any order, and reads the first batch of each. The
// path "-" is stdin. A file that has lines but no request is an error. Log rotation
// creates empty files, so these are an error only if all files are empty.
func Open(paths []string, stdin io.Reader) (*Log, error) {
	l := &Log{hasUserAgent: true, summary: Summary{SkippedExamples: []SkippedLine{}}}
	// Sorting makes the order of entries with equal times independent of the order of paths.
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		if err := l.addFile(path, stdin); err != nil {
			l.Close()
			return nil, err
		}
	}
	if len(l.pendingFiles) == 0 {
		l.Close()
		return nil, fmt.Errorf("%s: the log is empty", formatPath(paths[0]))
	}
	return l, nil
}

func formatPath(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

func (l *Log) addFile(path string, stdin io.Reader) error {
	reader, hasSize := stdin, false
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		reader, l.openFiles = file, append(l.openFiles, file)
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			l.totalBytes, hasSize = l.totalBytes+info.Size(), true
		}
	}
	l.isSizeUnknown = l.isSizeUnknown || !hasSize

	f, err := newLogFile(formatPath(path), countingReader{reader, &l.bytesRead})
	if err != nil {
		return err
	}
	var skipped SkippedLine // the first one
	err = f.readBatch(func(line SkippedLine) {
		skipped = cmp.Or(skipped, line)
		l.recordSkippedLine(line)
	})
	switch {
	case err != nil:
		return err
	case len(f.batch) > 0:
		l.pendingFiles = append(l.pendingFiles, f)
		l.hasUserAgent = l.hasUserAgent && slices.ContainsFunc(f.batch, func(e Entry) bool { return e.formatHasUserAgent })
	case skipped.Line > 0:
		return fmt.Errorf("%s: no line is a request; line %d: %s: %.60q", f.name, skipped.Line, skipped.Reason, skipped.Text)
	}
	return nil
}

func (l *Log) recordSkippedLine(line SkippedLine) {
	if l.summary.SkippedLines++; len(l.summary.SkippedExamples) < maxSkippedExamples {
		l.summary.SkippedExamples = append(l.summary.SkippedExamples, line)
	}
}

// Close closes the files.
func (l *Log) Close() {
	for _, f := range l.openFiles {
		f.Close()
	}
}

// HasUserAgent reports whether the format of every file includes the User-Agent header.
func (l *Log) HasUserAgent() bool { return l.hasUserAgent }

// Progress returns the bytes read so far and the total size, which is 0 if it is
// unknown. It may be called concurrently with ForEach.
func (l *Log) Progress() (bytesRead, totalBytes int64) {
	if l.isSizeUnknown {
		return l.bytesRead.Load(), 0
	}
	return l.bytesRead.Load(), l.totalBytes
}

// ForEach calls visit for each entry in time order, until visit returns an error. The
// entry is valid only during the call. Another goroutine parses ahead; after an error
// from visit, it discards entries until EOF or Close.
func (l *Log) ForEach(visit func(*Entry) error) (Summary, error) {
	batches, done := make(chan []Entry, 128), make(chan struct{})
	defer close(done)
	var readErr error
	go func() {
		defer close(batches)
		readErr = l.mergeFiles(func(batch []Entry) {
			select {
			case batches <- slices.Clone(batch):
			case <-done:
			}
		})
	}()
	for batch := range batches {
		for i := range batch {
			if err := visit(&batch[i]); err != nil {
				return Summary{}, err
			}
		}
	}
	return l.summary, readErr
}
