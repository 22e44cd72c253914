package fault_test

import (
	"net/http"
	"testing"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
)

const orderBody = `{"item":7}`

// credentials match [weirtest.Partners]. Unlike [weirtest.NewSignedRequest], they use the system clock.
var credentials = antireplay.Credentials{KeyID: "acme", Secret: weirtest.Secret}

// signOrder returns the headers of an order with a new signature. It may be
// called from any goroutine.
func signOrder(t *testing.T) http.Header {
	r := weirtest.NewRequest(clientIP, "POST http://example.com/orders", orderBody)
	if err := credentials.Sign(r); err != nil {
		t.Error(err)
	}
	return r.Header
}

// newOrderRequest returns the order with those headers, as a server receives it.
func newOrderRequest(header http.Header) *http.Request {
	r := weirtest.NewRequest(clientIP, "POST /orders", orderBody)
	r.Header = header.Clone()
	return r
}
