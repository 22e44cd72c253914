package retry

import (
	"errors"
	"io"
	"net"
	"net/http"
)

// isRetryable reports whether another attempt is safe and could succeed.
func isRetryable(req *http.Request, resp *http.Response, err error) bool {
	if hasBody(req) && req.GetBody == nil {
		return false
	}
	if err != nil {
		return isRetryableError(req, err)
	}
	switch resp.StatusCode {
	case http.StatusTooManyRequests:
		return true
	case http.StatusConflict:
		return isIdempotent(req) && resp.Header.Get("Retry-After") != ""
	case http.StatusRequestTimeout, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return isIdempotent(req)
	}
	return false
}

// isRetryableError returns false for permanent errors, such as an invalid certificate or an unknown host.
func isRetryableError(req *http.Request, err error) bool {
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return false
	}
	if opErr, ok := errors.AsType[*net.OpError](err); ok {
		return opErr.Op == "dial" || isIdempotent(req) && (opErr.Op == "read" || opErr.Op == "write")
	}
	netErr, ok := errors.AsType[net.Error](err)
	return isIdempotent(req) && (ok && netErr.Timeout() || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF))
}

func isIdempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	return req.Header.Get("Idempotency-Key") != ""
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }
