package accesslog

import (
	"cmp"
	"slices"
	"time"
)

// The reorder buffer emits its earlier half when it reaches either bound, so an entry
// may be up to 100,000 lines out of order.
const (
	maxBufferLines = 200_000
	maxBufferBytes = 48 << 20
	emitBatchSize  = 1024
)

type reorderBuffer struct {
	entries           []Entry
	textBytes         int
	nextSequence      int64
	lastEmittedMicros int64
}

// mergeFiles calls emit with batches of the entries of all files, in time order.
func (l *Log) mergeFiles(emit func([]Entry)) error {
	buffer := reorderBuffer{entries: make([]Entry, 0, maxBufferLines+maxBatchLines)}
	for len(l.pendingFiles) > 0 {
		f := slices.MinFunc(l.pendingFiles, func(a, b *logFile) int { return cmp.Compare(a.batchMinMicros, b.batchMinMicros) })
		for _, e := range f.batch {
			if e.UnixMicros < buffer.lastEmittedMicros {
				l.summary.LateLines++
			} else {
				buffer.addEntry(e)
			}
		}
		if err := f.readBatch(l.recordSkippedLine); err != nil {
			return err
		}
		if len(f.batch) == 0 {
			l.pendingFiles = slices.DeleteFunc(l.pendingFiles, func(other *logFile) bool { return other == f })
		}
		if len(buffer.entries) >= maxBufferLines || buffer.textBytes >= maxBufferBytes {
			buffer.emitEarliest(len(buffer.entries)/2, &l.summary, emit)
		}
	}
	buffer.emitEarliest(len(buffer.entries), &l.summary, emit)
	return nil
}

func (b *reorderBuffer) addEntry(e Entry) {
	e.sequence = b.nextSequence
	b.entries, b.textBytes, b.nextSequence = append(b.entries, e), b.textBytes+e.textBytes(), b.nextSequence+1
}

// emitEarliest removes the count earliest entries, emits them and adds them to summary.
func (b *reorderBuffer) emitEarliest(count int, summary *Summary, emit func([]Entry)) {
	slices.SortFunc(b.entries, func(x, y Entry) int {
		if x.UnixMicros != y.UnixMicros {
			return cmp.Compare(x.UnixMicros, y.UnixMicros)
		}
		return cmp.Compare(x.sequence, y.sequence)
	})
	if summary.Requests == 0 {
		summary.From = time.UnixMicro(b.entries[0].UnixMicros).UTC()
	}
	b.lastEmittedMicros = b.entries[count-1].UnixMicros
	summary.Requests, summary.To = summary.Requests+int64(count), time.UnixMicro(b.lastEmittedMicros).UTC()
	for i := range count {
		b.textBytes -= b.entries[i].textBytes()
	}
	for batch := range slices.Chunk(b.entries[:count], emitBatchSize) {
		emit(batch)
	}
	b.entries = slices.Delete(b.entries, 0, count)
}
