package weirtest

import (
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/decision"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/middleware"
)

// A Server is one instance of an application: a chain in front of a handler.
type Server struct {
	*Instance
	Chain *middleware.Chain
	// Clock is the backend's clock, or nil for the system clock.
	Clock *testenv.Clock
	// Handler serves the admitted requests. The default is [ScriptedHandler].
	Handler http.HandlerFunc
	// HandlerCalls counts the calls of Handler.
	HandlerCalls atomic.Int64
}

// NewServer builds a server on b. Its chain is named "test".
func NewServer(t testing.TB, b Backend, guards ...middleware.Guard) *Server {
	t.Helper()
	in := NewInstance(t, b.NewConfig())
	return &Server{Instance: in, Chain: in.NewChain("test", guards...), Clock: b.Clock, Handler: ScriptedHandler}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.Chain.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.HandlerCalls.Add(1)
		s.Handler(w, r)
	})).ServeHTTP(w, r)
}

// OK writes nothing, which results in status 200.
var OK = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

// ScriptedHandler executes the space-separated commands in the request header
// Do: "fail", "succeed", "refund", "panic", or a status to write.
var ScriptedHandler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	for command := range strings.FieldsSeq(r.Header.Get("Do")) {
		switch status, err := strconv.Atoi(command); {
		case err == nil:
			w.WriteHeader(status)
		case command == "fail":
			decision.Fail(r)
		case command == "succeed":
			decision.Succeed(r)
		case command == "refund":
			decision.Refund(r)
		default:
			panic(command)
		}
	}
})

// A DiscardWriter is a response writer that has headers and discards the rest.
type DiscardWriter http.Header

// Header implements [http.ResponseWriter].
func (w DiscardWriter) Header() http.Header { return http.Header(w) }

func (DiscardWriter) Write(b []byte) (int, error) { return len(b), nil }

// WriteHeader implements [http.ResponseWriter].
func (DiscardWriter) WriteHeader(int) {}
