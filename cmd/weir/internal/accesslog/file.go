package accesslog

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes    = 128 << 10
	maxExcerptBytes = 160 // of a skipped line
	// Each file is read one batch ahead, so that mergeFiles can select the earliest.
	maxBatchLines, maxBatchBytes = 256, 64 << 10
)

// A logFile reads one file in batches of entries.
type logFile struct {
	name       string
	reader     *bufio.Reader // nil after EOF
	lineNumber int64
	parser     lineParser

	batch          []Entry
	batchMinMicros int64 // the earliest time in batch
}

func newLogFile(name string, r io.Reader) (*logFile, error) {
	buffered := bufio.NewReader(r)
	r = buffered
	if magic, _ := buffered.Peek(2); string(magic) == "\x1f\x8b" {
		var err error
		if r, err = gzip.NewReader(buffered); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	decoded := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	return &logFile{name: name, reader: bufio.NewReaderSize(decoded, maxLineBytes), parser: newLineParser()}, nil
}

// readBatch replaces f.batch, which is then empty only at the end of the file.
func (f *logFile) readBatch(onSkip func(SkippedLine)) error {
	f.batch = f.batch[:0]
	for batchBytes := 0; f.reader != nil && len(f.batch) < maxBatchLines && batchBytes < maxBatchBytes; {
		line, err := f.readLine()
		var e Entry
		switch {
		case err != nil && !errors.Is(err, errLineTooLong):
			return fmt.Errorf("%s: after line %d: %w", f.name, f.lineNumber-1, err)
		case err == nil && len(line) == 0:
			continue
		case err == nil:
			e, err = f.parser.parseLine(line)
		}
		if err != nil {
			excerpt := line[:min(len(line), maxExcerptBytes)]
			onSkip(SkippedLine{File: f.name, Line: f.lineNumber, Reason: err.Error(), Text: string(excerpt)})
			continue
		}
		f.batch, batchBytes = append(f.batch, e), batchBytes+e.textBytes()
	}
	if len(f.batch) > 0 {
		f.batchMinMicros = slices.MinFunc(f.batch, func(a, b Entry) int { return cmp.Compare(a.UnixMicros, b.UnixMicros) }).UnixMicros
	}
	return nil
}

// readLine returns the next line without leading and trailing whitespace.
func (f *logFile) readLine() ([]byte, error) {
	f.lineNumber++
	line, err := f.reader.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		line = slices.Clone(line[:maxExcerptBytes])
		for errors.Is(err, bufio.ErrBufferFull) {
			_, err = f.reader.ReadSlice('\n')
		}
		if err == nil || errors.Is(err, io.EOF) {
			err = errLineTooLong
		}
	}
	if errors.Is(err, io.EOF) {
		f.reader, err = nil, nil
	}
	// Concatenated files contain byte order marks, and a file truncated in place starts with NULs.
	return bytes.TrimSpace(bytes.TrimPrefix(bytes.TrimLeft(line, "\x00"), []byte("\ufeff"))), err
}

type countingReader struct {
	io.Reader
	byteCount *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.byteCount.Add(int64(n))
	return n, err
}
