package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"
)

type middlewareFunc = func(http.Handler) http.Handler

// endpoint is the handler behind every limiter.
var endpoint = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(statusAdmitted) })

const (
	statusAdmitted = http.StatusNoContent
	requestPath    = "/orders/7"
	userHeader     = "X-User"
	addrWidth      = len("240.100.100.100:50000")
	recordWidth    = addrWidth + len("user-00000000")
)

// A clientList holds each client's address and user name as a fixed-width record.
// It is a single string, so the garbage collector has no pointers to scan.
type clientList string

func newClientList(count int) clientList {
	var b strings.Builder
	b.Grow(count * recordWidth)
	for i := range count {
		const k = 156 // the number of octets with three digits
		fmt.Fprintf(&b, "%d.%d.%d.%d:50000user-%08d", 240+i/k/k/k, 100+i/k/k%k, 100+i/k%k, 100+i%k, i)
	}
	return clientList(b.String())
}

func (l clientList) len() int { return len(l) / recordWidth }

// A prepareFunc modifies the caller's next request, which is from that client.
type prepareFunc func(c *caller, clientIndex int)

// A caller sends requests sequentially. It reuses one request and is its own
// [http.ResponseWriter], so it does not allocate.
type caller struct {
	handler        http.Handler
	clients        clientList
	prepareRequest prepareFunc // optional
	cloneStrings   bool        // allocate each request's address and user name, as a server does

	request    *http.Request
	userValues []string // the request's values for userHeader
	body       reusableBody

	responseHeader http.Header
	status         int

	_ [128]byte // prevents false sharing between callers
}

func newCaller(f *fixture, handler http.Handler, clients clientList) *caller {
	// The context is cancelable, like a server's, because watching such a context has a cost.
	ctx, cancel := context.WithCancel(context.Background())
	f.Cleanup(cancel)
	c := &caller{handler: handler, clients: clients, userValues: make([]string, 1, 8), responseHeader: http.Header{}}
	c.request = httptest.NewRequestWithContext(ctx, http.MethodGet, requestPath, nil)
	c.request.Pattern = "/orders/{id}"
	c.request.Header[userHeader] = c.userValues
	return c
}

func (c *caller) sendRequest(clientIndex int) (status int) {
	record := string(c.clients[clientIndex*recordWidth:][:recordWidth])
	addr, user := record[:addrWidth], record[addrWidth:]
	if c.cloneStrings {
		addr, user = strings.Clone(addr), strings.Clone(user)
	}
	c.request.RemoteAddr, c.userValues[0] = addr, user
	if c.prepareRequest != nil {
		c.prepareRequest(c, clientIndex)
	}
	clear(c.responseHeader)
	c.status = 0
	c.handler.ServeHTTP(c, c.request)
	return c.status
}

// setPostBody makes the next request a POST with data as its body.
func (c *caller) setPostBody(data []byte) {
	c.body.Reset(data)
	c.request.Method, c.request.Body, c.request.ContentLength = http.MethodPost, &c.body, int64(len(data))
}

func (c *caller) Header() http.Header           { return c.responseHeader }
func (c *caller) Write(p []byte) (int, error)   { return len(p), nil }
func (c *caller) WriteHeader(status int)        { c.status = status }
func (*caller) SetReadDeadline(time.Time) error { return nil } // for http.ResponseController

type reusableBody struct{ bytes.Reader }

func (*reusableBody) Close() error { return nil }
