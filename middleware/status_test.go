package middleware_test

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
)

// callRecorder has the optional methods of a response writer, and records their calls.
type callRecorder []string

func (c *callRecorder) Flush() { *c = append(*c, "Flush") }

func (c *callRecorder) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	*c = append(*c, "Hijack")
	return nil, nil, nil
}

func (c *callRecorder) ReadFrom(src io.Reader) (int64, error) {
	*c = append(*c, "ReadFrom")
	return io.Copy(io.Discard, src)
}

func (c *callRecorder) Push(string, *http.PushOptions) error {
	*c = append(*c, "Push")
	return nil
}

func (c *callRecorder) CloseNotify() <-chan bool {
	*c = append(*c, "CloseNotify")
	return nil
}

func TestStatusWriterForwardsOptionalInterfaces(t *testing.T) {
	var status int
	watch := ruleGuard{Name: "watch", Check: func(r *middleware.Request) { r.Defer(func(o middleware.Outcome) { status = o.Status }) }}
	h := weirtest.NewChain(t, weirtest.NewEngine(t, middleware.Config{}), "api", watch).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if f, ok := w.(http.Flusher); ok {
			f.Flush()
		} else if err := http.NewResponseController(w).Flush(); !errors.Is(err, http.ErrNotSupported) {
			t.Errorf("a flush that is not possible returned %v", err)
		}
		if h, ok := w.(http.Hijacker); ok {
			_, _, _ = h.Hijack()
		}
		w.WriteHeader(http.StatusTeapot)
		if n, err := w.(io.ReaderFrom).ReadFrom(io.LimitReader(strings.NewReader("body"), 4)); n != 4 || err != nil {
			t.Errorf("ReadFrom returned %d, %v", n, err)
		}
		_ = w.(http.Pusher).Push("/", nil)
		w.(interface{ CloseNotify() <-chan bool }).CloseNotify()
	}))

	used, plain := new(callRecorder), weirtest.DiscardWriter{}
	for expected, c := range map[string]struct {
		w      http.ResponseWriter
		status int
	}{
		"": {plain, 418},
		"Flush": {struct {
			weirtest.DiscardWriter
			http.Flusher
		}{plain, used}, 200},
		"Hijack": {struct {
			weirtest.DiscardWriter
			http.Hijacker
		}{plain, used}, 101},
		"Flush Hijack ReadFrom Push CloseNotify": {struct {
			weirtest.DiscardWriter
			*callRecorder
		}{plain, used}, 200},
	} {
		*used = nil
		h.ServeHTTP(c.w, weirtest.NewRequest(clientIP, "/", ""))
		if got := strings.Join(*used, " "); got != expected || status != c.status {
			t.Errorf("got the calls %q and status %d, expected %q and %d", got, status, expected, c.status)
		}
	}
}
