package ratelimit_test

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/ratelimit"
)

func BenchmarkAdmit(b *testing.B) {
	guardsByName := newCountingGuards(newMinuteWindow(1e9))
	guardsByName["queue"] = ratelimit.Queue{Name: "g", Key: keyfunc.IP, Limit: 1e9, Per: time.Second, MaxWait: time.Second}
	guardsByName["distinct"] = ratelimit.Distinct{Name: "g", Key: keyfunc.IP, Of: keyfunc.Global, Limit: 5, Per: time.Hour}
	guardsByName["concurrency"], guardsByName["lock"] = singleSlot, ipLock
	guardsByName["adaptive"], guardsByName["breaker"] = ratelimit.Adaptive{Name: "g"}, sensitiveBreaker
	for name, guard := range guardsByName {
		b.Run(name, func(b *testing.B) {
			handlerCalls := 0
			h := newChain(b, guard).Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handlerCalls++ }))
			req := httptest.NewRequest(http.MethodGet, "/", nil)
			var w http.ResponseWriter = weirtest.DiscardWriter{}
			b.ReportAllocs()
			for b.Loop() {
				h.ServeHTTP(w, req)
			}
			if handlerCalls != b.N {
				b.Fatalf("%d of %d were admitted", handlerCalls, b.N)
			}
		})
	}
}
