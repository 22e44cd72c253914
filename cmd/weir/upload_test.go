package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// A rawConn is a connection on which a test sends a request in parts.
type rawConn struct {
	net.Conn
	t      *testing.T
	reader *bufio.Reader
}

func (s *testServer) dialRaw() rawConn {
	conn, err := net.Dial("tcp", s.addr)
	requireNoError(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	requireNoError(s.t, conn.SetDeadline(time.Now().Add(15*time.Second))) // shorter than the slow_body timeout
	return rawConn{conn, s.t, bufio.NewReader(conn)}
}

// sendPost sends the request headers and bodyStart, and reads the response headers.
func (c rawConn) sendPost(contentLength int, bodyStart string) *http.Response {
	c.t.Helper()
	fmt.Fprintf(c, "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n", contentLength)
	_, err := io.WriteString(c, bodyStart)
	requireNoError(c.t, err)
	return c.readResponse()
}

func (c rawConn) readResponse() *http.Response {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	requireNoError(c.t, err)
	return response
}

func (c rawConn) assertResponse(response *http.Response, status int, body string, expectedClose bool) {
	c.t.Helper()
	defer response.Body.Close()
	got, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != status || !strings.Contains(string(got), body) || response.Close != expectedClose {
		c.t.Errorf("got %d %.80q, closing %t, %v; expected %d %.80q, closing %t", response.StatusCode, got, response.Close, err, status, body, expectedClose)
	}
}

// startEarlyUpstream starts a server that sends status before it reads the body, and then calls next.
func startEarlyUpstream(t *testing.T, status int, next http.HandlerFunc) string {
	return startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		controller := http.NewResponseController(w)
		_ = controller.EnableFullDuplex()
		w.Header().Set("Connection", "close")
		w.WriteHeader(status)
		_ = controller.Flush()
		next(w, r)
	})
}

func TestUploadContinuesAfterResponseStarts(t *testing.T) {
	t.Parallel()
	c := startServe(t, outcomePolicy, startEarlyUpstream(t, 200, func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) })).dialRaw()
	rest := strings.Repeat("0123456789", 10_000)
	response := c.sendPost(len("start")+len(rest), "start")
	go io.WriteString(c, rest)
	c.assertResponse(response, 200, "start"+rest, true)
}

func TestEarlyRefusalReachesClientThatStopsSending(t *testing.T) {
	t.Parallel()
	const policy = "chains: {site: [{window: {name: ip, key: ip, limit: 1, per: 1h, count: successes}}]}\nroutes: [{match: /, chain: site}]"
	s := startServe(t, policy, startEarlyUpstream(t, 413, func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "too large") }))
	for range 3 { // each is refunded, because the client has not disconnected
		c := s.dialRaw()
		c.assertResponse(c.sendPost(100_000, "start"), 413, "too large", true)
	}
}

func TestConnectionClosesOnlyAfterIncompleteBody(t *testing.T) {
	t.Parallel()
	c := startServe(t, outcomePolicy, startUpstream(t, echoRequest)).dialRaw()
	for range 3 {
		c.assertResponse(c.sendPost(5, "whole"), 200, "whole", false)
	}
	c = startServe(t, outcomePolicy, "http://"+testenv.ReserveAddr(t)).dialRaw()
	c.assertResponse(c.sendPost(100, "start"), 502, "upstream_unavailable", true)
}

// Many clients send the whole body before they read, and many servers close the connection after a refusal.
func TestEarlyRefusalReachesClientThatKeepsSending(t *testing.T) {
	t.Parallel()
	s := startServe(t, "chains: {site: [{window: {name: ip, key: ip, limit: 20, per: 1h}}]}\nroutes: [{match: /, chain: site}]",
		startUpstream(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			defer conn.Close()
			io.WriteString(conn, "HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 9\r\n\r\ntoo large")
		}))
	body := strings.Repeat(" ", 16<<20)
	var clients sync.WaitGroup
	for range 20 {
		c := s.dialRaw()
		clients.Go(func() { c.assertResponse(c.sendPost(len(body), body), 413, "too large", true) })
	}
	clients.Wait()
	c := s.dialRaw()
	c.assertResponse(c.sendPost(len(body), body), 429, "rate_limited", true)
}

func TestInterimResponsesPreserveFinalHeaders(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"ip", "{field: name}"} {
		s := startServe(t, "chains: {site: [{window: {name: w, key: "+key+", limit: 9, per: 1h}}]}\nroutes: [{match: /, chain: site}]",
			startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				w.WriteHeader(http.StatusEarlyHints)
				w.Write(body)
			}))
		c := s.dialRaw()
		io.WriteString(c, "POST / HTTP/1.1\r\nHost: test\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 6\r\nExpect: 100-continue\r\n\r\n")
		c.assertResponse(c.readResponse(), 100, "", false)
		io.WriteString(c, "name=a")
		response := c.readResponse()
		if c.assertResponse(response, 200, "name=a", false); response.Header.Get("X-RateLimit-Remaining") != "8" {
			t.Errorf("by %s: the headers are %v", key, response.Header)
		}
	}
}
