package antireplay_test

import (
	"bytes"
	"crypto/sha256"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/internal/weirtest"
)

// BenchmarkVerify measures a valid request through a chain on the memory store and, for
// comparison, the SHA-256 of its body. Signing is not timed.
func BenchmarkVerify(b *testing.B) {
	for _, size := range []struct {
		name             string
		bytes, batchSize int
	}{{"1KB", 1 << 10, 200}, {"1MB", 1 << 20, 50}} {
		body := make([]byte, size.bytes)
		b.Run(size.name+"/sha256", func(b *testing.B) {
			for b.Loop() {
				sha256.Sum256(body)
			}
		})
		for _, name := range []string{"rfc9421", "plain"} {
			b.Run(size.name+"/"+name, func(b *testing.B) { benchmarkVerify(b, schemes[name], body, size.batchSize) })
		}
	}
}

func benchmarkVerify(b *testing.B, scheme antireplay.Scheme, body []byte, batchSize int) {
	s := newMemoryServer(b, antireplay.Signature{Name: "signed", Secrets: secrets, Scheme: scheme})
	admittedCount := 0
	handler := s.Chain.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { admittedCount++ }))
	w := weirtest.DiscardWriter{}
	requests := make([]*http.Request, batchSize)
	b.ReportAllocs()
	for i := range b.N {
		if i%batchSize == 0 {
			b.StopTimer()
			s.Clock.Advance(10 * time.Second) // so that old nonces expire, as in production
			for j := range requests {
				req, _ := http.NewRequest(http.MethodPost, "http://api.example.com/orders?dry=1", bytes.NewReader(body))
				req.Header.Set("Content-Type", "application/json")
				signRequest(b, newCredentials(s, scheme), req)
				req.RequestURI, req.Body, req.GetBody = "/orders?dry=1", io.NopCloser(bytes.NewReader(body)), nil
				requests[j] = req
			}
			b.StartTimer()
		}
		handler.ServeHTTP(w, requests[i%batchSize])
	}
	if admittedCount != b.N {
		b.Fatalf("%d of %d requests were admitted", admittedCount, b.N)
	}
}
