// Package statuswriter records the status of an HTTP response.
package statuswriter

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
)

// Wrap returns a writer with the capabilities of w, and a pointer to the first
// final status that is written to it, which is 0 until then.
//
// Handlers use type assertions to detect Flush and Hijack, so the writer has those
// methods only if w does. The other optional methods have a harmless fallback.
func Wrap(w http.ResponseWriter) (http.ResponseWriter, *int) {
	s := &statusWriter{ResponseWriter: w}
	_, canFlush := w.(http.Flusher)
	_, canHijack := w.(http.Hijacker)
	switch {
	case canFlush && canHijack:
		return flushHijackWriter{hijackWriter{s}}, &s.status
	case canFlush:
		return flushWriter{s}, &s.status
	case canHijack:
		return hijackWriter{s}, &s.status
	}
	return s, &s.status
}

type statusWriter struct {
	http.ResponseWriter
	status int
}

func (s *statusWriter) recordStatus(code int) {
	if s.status == 0 && (code >= http.StatusOK || code == http.StatusSwitchingProtocols) {
		s.status = code
	}
}

// Unwrap is for [http.ResponseController].
func (s *statusWriter) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func (s *statusWriter) WriteHeader(code int) {
	s.recordStatus(code)
	s.ResponseWriter.WriteHeader(code)
}

func (s *statusWriter) Write(b []byte) (int, error) {
	s.recordStatus(http.StatusOK)
	return s.ResponseWriter.Write(b)
}

func (s *statusWriter) WriteString(text string) (int, error) {
	s.recordStatus(http.StatusOK)
	return io.WriteString(s.ResponseWriter, text)
}

func (s *statusWriter) ReadFrom(src io.Reader) (int64, error) {
	n, err := io.Copy(s.ResponseWriter, src)
	if n > 0 {
		s.recordStatus(http.StatusOK)
	}
	return n, err
}

func (s *statusWriter) FlushError() error {
	err := http.NewResponseController(s.ResponseWriter).Flush()
	if !errors.Is(err, http.ErrNotSupported) {
		s.recordStatus(http.StatusOK)
	}
	return err
}

func (s *statusWriter) Push(target string, options *http.PushOptions) error {
	if w, ok := s.ResponseWriter.(http.Pusher); ok {
		return w.Push(target, options)
	}
	return http.ErrNotSupported
}

// CloseNotify is deprecated, but some frameworks assert it without a check.
func (s *statusWriter) CloseNotify() <-chan bool {
	if w, ok := s.ResponseWriter.(interface{ CloseNotify() <-chan bool }); ok {
		return w.CloseNotify()
	}
	return nil
}

// Each type holds a single pointer, so converting it to an interface does not allocate.
type (
	flushWriter       struct{ *statusWriter }
	hijackWriter      struct{ *statusWriter }
	flushHijackWriter struct{ hijackWriter }
)

func (w flushWriter) Flush()       { _ = w.FlushError() }
func (w flushHijackWriter) Flush() { _ = w.FlushError() }

func (w hijackWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.recordStatus(http.StatusSwitchingProtocols)
	}
	return conn, buffer, err
}
