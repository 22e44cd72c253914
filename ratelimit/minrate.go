package ratelimit

import (
	"cmp"
	"errors"
	"io"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/weir/weir/internal/validate"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/store"
)

// hasBody returns false for a tunnel, such as a WebSocket over HTTP/2.
func hasBody(r *http.Request) bool {
	return r.ContentLength != 0 && r.Body != nil && r.Body != http.NoBody && r.Method != http.MethodConnect
}

// A minRate is the minimum upload rate of a request body.
type minRate struct {
	bytesPerSecond float64
	grace          time.Duration
}

func newMinRate(bytesPerSecond int, grace time.Duration) (minRate, error) {
	bytesPerSecond, grace = cmp.Or(bytesPerSecond, 1024), cmp.Or(grace, 20*time.Second)
	return minRate{float64(bytesPerSecond), grace}, cmp.Or(validate.Range("MinRate", bytesPerSecond, 1, math.MaxInt32),
		validate.Duration("Grace", grace, time.Millisecond, store.MaxDuration))
}

func (m minRate) wrapBody(w http.ResponseWriter, r *http.Request) *minRateReader {
	b := &minRateReader{ReadCloser: r.Body, minRate: m, timeBudget: m.grace,
		controller: http.NewResponseController(w), isHTTP1: r.ProtoMajor == 1}
	b.readDone.L = &b.mu
	return b
}

// A minRateReader aborts a Read that exceeds timeBudget. It uses a timer instead of a
// read deadline, so that the deadlines of the server and the handler still apply.
type minRateReader struct {
	io.ReadCloser
	minRate
	controller    *http.ResponseController
	isHTTP1       bool
	onUnsupported func() // called if the writer cannot set a read deadline
	ownsDeadline  bool   // the read deadline may be set between Reads; safe only for the body's first reader

	timeBudget time.Duration // only Read uses timeBudget and timer
	timer      *time.Timer

	mu                      sync.Mutex
	readDone                sync.Cond // signaled when reading becomes false
	reading, ended, aborted bool
	finished                bool // controller must no longer be used
}

func (b *minRateReader) Read(p []byte) (int, error) {
	if !b.beginRead() {
		return 0, ErrSlowBody
	}
	// A chunked body blocks until p is full, so shorten p to what the minimum rate fills in time.
	p = p[:int(min(float64(len(p)), max(1, b.bytesPerSecond*b.timeBudget.Seconds()/2)))]
	start := time.Now()
	if b.timer == nil {
		b.timer = time.AfterFunc(b.timeBudget, b.abortIfReading)
	} else {
		b.timer.Reset(b.timeBudget)
	}
	n, err := b.ReadCloser.Read(p)
	b.timer.Stop()
	credit := time.Duration(float64(n) / b.bytesPerSecond * float64(time.Second))
	b.timeBudget = min(b.timeBudget-time.Since(start)+credit, b.grace)
	return n, b.endRead(err)
}

func (b *minRateReader) beginRead() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reading = !b.aborted; b.reading && b.ownsDeadline {
		b.setReadDeadline(time.Time{})
	}
	return b.reading
}

func (b *minRateReader) endRead(err error) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reading, b.ended = false, err != nil
	b.readDone.Broadcast()
	if err == nil && b.timeBudget <= 0 { // with frequent small writes, each Read can return before the timer fires
		b.abortRead()
	}
	if b.aborted {
		return ErrSlowBody
	}
	if b.ownsDeadline {
		b.setDrainDeadline()
	}
	return err
}

func (b *minRateReader) abortIfReading() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reading {
		b.abortRead()
	}
}

func (b *minRateReader) abortRead() {
	b.aborted = true
	b.setReadDeadline(time.Unix(1, 0))
}

func (b *minRateReader) setReadDeadline(t time.Time) {
	if !b.finished && errors.Is(b.controller.SetReadDeadline(t), http.ErrNotSupported) && b.onUnsupported != nil {
		b.onUnsupported()
	}
}

// Close times out after grace, because closing an HTTP/1 body drains the rest of it.
func (b *minRateReader) Close() error {
	if b.beginRead() {
		defer time.AfterFunc(b.grace, b.abortIfReading).Stop()
	}
	err := b.ReadCloser.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.reading, b.ended = false, true
	b.readDone.Broadcast()
	return err
}

// setDrainDeadline limits how long the server may drain an HTTP/1 body, which it does
// before responding in order to reuse the connection.
func (b *minRateReader) setDrainDeadline() {
	if b.isHTTP1 && !b.ended && !b.aborted {
		b.setReadDeadline(time.Now().Add(b.grace))
	}
}

// detachBody fails later Reads and limits a pending one. A reading goroutine can outlive
// the server's handler, as in a reverse proxy whose upstream responds early.
func (b *minRateReader) detachBody(w http.ResponseWriter) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.isHTTP1 && b.reading && !b.ended {
		// On a connection that it will close, the server would abort this Read itself and then
		// drain the body with no deadline. Aborting it first keeps the deadline below in effect.
		if w.Header().Get("Connection") == "close" {
			for b.abortRead(); b.reading; {
				b.readDone.Wait()
			}
		}
		b.setReadDeadline(time.Now().Add(b.grace))
	}
	b.aborted, b.finished = true, true
}

// finishRequest is called when the handler behind a [SlowBody] has returned.
func (b *minRateReader) finishRequest(outcome middleware.Outcome) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if outcome.Status != http.StatusSwitchingProtocols {
		b.setDrainDeadline()
	}
	b.finished = true
}
