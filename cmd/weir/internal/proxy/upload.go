package proxy

import (
	"io"
	"net/http"
	"sync/atomic"
)

// An uploadBody is a request body in transit to the upstream, which may respond before
// the body is complete.
//
// By default net/http drains and closes the body when the response starts. That would
// drop bytes from the upload, or fail the transport's last Read and truncate the response.
// The proxy therefore enables full duplex. In that mode net/http cannot safely reuse a
// connection with an incomplete body, so closeIfUploading marks it to be closed.
type uploadBody struct {
	io.ReadCloser
	remainingBytes int64 // negative if the length is unknown
	complete       atomic.Bool
}

func (u *uploadBody) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if u.remainingBytes -= int64(n); u.remainingBytes == 0 || err == io.EOF {
		u.complete.Store(true)
	}
	return n, err
}

func trackUpload(out *http.Request) {
	if out.Body != nil {
		out.Body = &uploadBody{ReadCloser: out.Body, remainingBytes: out.ContentLength}
	}
}

func closeIfUploading(response *http.Response) {
	u, ok := response.Request.Body.(*uploadBody)
	if ok && !u.complete.Load() && response.StatusCode != http.StatusSwitchingProtocols {
		response.Header.Set("Connection", "close")
	}
}
