package ratelimit_test

import (
	"bufio"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

// startLoopbackServer starts a protected server, with HTTP/2 over TLS or with plain HTTP/1.
func startLoopbackServer(t *testing.T, s ratelimit.Server, http2 bool, h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Listener = must(s.Protect(server.Config, server.Listener))
	if server.EnableHTTP2 = http2; http2 {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func forEachProtocol(t *testing.T, test func(t *testing.T, http2 bool)) {
	t.Run("http1", func(t *testing.T) { test(t, false) })
	t.Run("http2", func(t *testing.T) { test(t, true) })
}

// wrapWithOutcomeGuards returns h behind guards that record the response status.
func wrapWithOutcomeGuards(t *testing.T, h http.HandlerFunc) http.Handler {
	window := newMinuteWindow(100)
	window.Count = ratelimit.Failures
	return newChain(t, window, ratelimit.Lock{Name: "lock", Key: keyfunc.IP}, ratelimit.Breaker{Name: "breaker"},
		ratelimit.SlowBody{Name: "slow"}).Handler(h)
}

func describeCapabilities(w http.ResponseWriter) string {
	_, isFlusher := w.(http.Flusher)
	_, isHijacker := w.(http.Hijacker)
	controller, deadline := http.NewResponseController(w), time.Now().Add(time.Hour)
	return fmt.Sprint(isFlusher, isHijacker, controller.SetWriteDeadline(deadline), controller.SetReadDeadline(deadline),
		controller.EnableFullDuplex())
}

func TestWrappedWriterKeepsCapabilities(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, http2 bool) {
		server := startLoopbackServer(t, ratelimit.Server{}, http2,
			http.HandlerFunc(func(unwrapped http.ResponseWriter, r *http.Request) {
				wrapWithOutcomeGuards(t, func(w http.ResponseWriter, _ *http.Request) {
					assertEqual(t, "capabilities", describeCapabilities(w), describeCapabilities(unwrapped))
				}).ServeHTTP(unwrapped, r)
			}))
		resp := must(server.Client().Get(server.URL))
		defer resp.Body.Close()
		assertEqual(t, "status", resp.StatusCode, 200)
	})
}

func TestWrappedWriterFlushesEvents(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, http2 bool) {
		received := make(chan bool)
		server := startLoopbackServer(t, ratelimit.Server{}, http2,
			wrapWithOutcomeGuards(t, func(w http.ResponseWriter, _ *http.Request) {
				io.WriteString(w, "data: Flusher\n")
				w.(http.Flusher).Flush()
				<-received
				io.WriteString(w, "data: ResponseController\n")
				assertEqual(t, "flush", http.NewResponseController(w).Flush(), nil)
				<-received
			}))
		resp := must(server.Client().Get(server.URL))
		defer resp.Body.Close()
		events := bufio.NewReader(resp.Body)
		for _, expected := range []string{"data: Flusher\n", "data: ResponseController\n"} {
			assertEqual(t, "event", must(events.ReadString('\n')), expected)
			received <- true
		}
	})
}

func TestWrappedWriterSupportsUpgrade(t *testing.T) {
	server := startLoopbackServer(t, ratelimit.Server{}, false, wrapWithOutcomeGuards(t, echoAfterUpgrade))
	conn := must(net.Dial("tcp", server.Listener.Addr().String()))
	defer conn.Close()
	c := rawClient{conn, bufio.NewReader(conn)}
	assertEqual(t, "upgrade", c.sendGet(), "101 ")
	io.WriteString(c, "ping\n")
	assertEqual(t, "echo", must(c.reader.ReadString('\n')), "ping\n")
}

func TestOutcomeMatchesStatusSentToClient(t *testing.T) {
	type writer = http.ResponseWriter
	const hints, unauthorized = http.StatusEarlyHints, http.StatusUnauthorized
	forEachProtocol(t, func(t *testing.T, http2 bool) {
		for name, testCase := range map[string]struct {
			handle func(writer)
			status int // 0 if the client gets no response
		}{
			"nothing":          {func(writer) {}, 200},
			"a panic":          {func(writer) { panic("handler failure") }, 0},
			"103 alone":        {func(w writer) { w.WriteHeader(hints) }, 200},
			"103, 401":         {func(w writer) { w.WriteHeader(hints); w.WriteHeader(unauthorized) }, 401},
			"401, 200":         {func(w writer) { w.WriteHeader(unauthorized); w.WriteHeader(http.StatusOK) }, 401},
			"Write, 401":       {func(w writer) { w.Write([]byte("x")); w.WriteHeader(unauthorized) }, 200},
			"WriteString, 401": {func(w writer) { io.WriteString(w, "x"); w.WriteHeader(unauthorized) }, 200},
			"Flush, 401":       {func(w writer) { _ = http.NewResponseController(w).Flush(); w.WriteHeader(unauthorized) }, 200},
			"Copy, 401":        {func(w writer) { must(io.CopyN(w, strings.NewReader("x"), 1)); w.WriteHeader(unauthorized) }, 200},
			"empty Copy, 401":  {func(w writer) { must(io.CopyN(w, strings.NewReader("x"), 0)); w.WriteHeader(unauthorized) }, 401},
		} {
			window := newMinuteWindow(5)
			window.Key, window.Count = keyfunc.Global, ratelimit.Failures
			chain, settled := newChain(t, window), make(chan bool, 1)
			server := startLoopbackServer(t, ratelimit.Server{}, http2, http.HandlerFunc(func(w writer, r *http.Request) {
				defer func() { settled <- true }()
				chain.Handler(http.HandlerFunc(func(w writer, _ *http.Request) { testCase.handle(w) })).ServeHTTP(w, r)
			}))
			status := 0
			if resp, err := server.Client().Get(server.URL); err == nil {
				defer resp.Body.Close()
				status = resp.StatusCode
			}
			<-settled
			assertEqual(t, name, status, testCase.status)
			counts := must(chain.Inspect(t.Context(), middleware.Keys{}))
			assertEqual(t, name+" counts as a failure", counts[0].Result().Used == 1, status != 200)
		}
	})
}

func TestStalledUploadOnARealServer(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, http2 bool) {
		h := newChain(t, ratelimit.SlowBody{Name: "g", Grace: 50 * time.Millisecond}).Handler(bodySizeHandler)
		server := startLoopbackServer(t, ratelimit.Server{}, http2, h)
		body, bodyWriter := io.Pipe()
		defer bodyWriter.Close()
		go io.WriteString(bodyWriter, "partial body")
		resp := must(server.Client().Post(server.URL, "text/plain", body))
		defer resp.Body.Close()
		assertEqual(t, "status", resp.StatusCode, http.StatusRequestTimeout)
	})
}
