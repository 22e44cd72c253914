package ratelimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/ban"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/redistest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/store/redisstore"
)

var slowQueue = ratelimit.Queue{Name: "g", Key: keyfunc.IP, Limit: 1, Per: 10 * time.Second, MaxWait: 20 * time.Second}

// recordSchedule sends requestCount requests concurrently, and returns a sorted list of
// STATUS@INDEX, where INDEX is the interval in which the response arrived.
func recordSchedule(requestCount int, interval time.Duration, send func(i int) int) string {
	start, entries := time.Now(), make([]string, requestCount)
	var wg sync.WaitGroup
	for i := range entries {
		wg.Go(func() {
			status := send(i)
			entries[i] = fmt.Sprintf("%d@%d", status, (time.Since(start)+interval/20)/interval)
		})
	}
	wg.Wait()
	slices.Sort(entries)
	return fmt.Sprint(entries)
}

func TestQueueScheduleMatchesNginx(t *testing.T) {
	t.Parallel()
	addr := testenv.ReserveAddr(t)
	testenv.StartNginx(t, addr, `limit_req_zone $arg_user zone=z:1m rate=4r/s;
		server { listen `+addr+`; location / { limit_req zone=z burst=4; limit_req_status 429; empty_gif; } }`)

	queue := ratelimit.Queue{Name: "g", Key: userKey, Limit: 4, Per: time.Second, MaxWait: time.Second}
	redis := redistest.Start(t)
	startServer := func(config middleware.Config) string {
		server := httptest.NewServer(weirtest.NewChain(t, weirtest.NewEngine(t, config), "test", queue).Handler(queryHandler))
		t.Cleanup(server.Close)
		return server.URL
	}
	startServerOnRedis := func() string {
		redisStore := must(redisstore.New(redis.Client(), redisstore.Config{Prefix: "test", Timeout: 10 * time.Second}))
		return startServer(middleware.Config{Store: redisStore})
	}
	for name, urls := range map[string][]string{
		"nginx":                  {"http://" + addr},
		"memory":                 {startServer(middleware.Config{})},
		"two instances on Redis": {startServerOnRedis(), startServerOnRedis()},
	} {
		// Retry, because machine load can distort one schedule. It cannot make a wrong rate match.
		attempt := 0
		testenv.WaitUntil(t, name, func() error {
			attempt++
			got := recordSchedule(8, time.Second/4, func(i int) int {
				resp := must(http.Get(urls[i%len(urls)] + "/?user=" + strconv.Itoa(attempt)))
				defer resp.Body.Close()
				return resp.StatusCode
			})
			if expected := "[200@0 200@1 200@2 200@3 200@4 429@0 429@0 429@0]"; got != expected {
				return fmt.Errorf("got %s, expected %s", got, expected)
			}
			return nil
		})
	}
}

func TestDisconnectEndsQueueDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handlerCalls := 0
		chain := newChain(t, slowQueue, ratelimit.Lock{Name: "lock", Key: keyfunc.IP})
		h := chain.Handler(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handlerCalls++ }))
		sendQuery(h, "")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(6*time.Second, cancel)
		start := time.Now()
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
		assertEqual(t, "waited", time.Since(start), 6*time.Second)
		assertEqual(t, "handler calls", handlerCalls, 1)
		assertResponses(t, h, "", "200")
		assertEqual(t, "start of the next time slot", time.Since(start), 20*time.Second)
	})
}

func TestQueueScheduleInCombinations(t *testing.T) {
	fasterQueue := slowQueue
	fasterQueue.Name, fasterQueue.Limit = "faster", 2
	for name, testCase := range map[string]struct {
		chainGuards guardList
		expected    string
	}{
		"alone":              {guardList{slowQueue}, "[200@0 200@1 200@2 429@0]"},
		"in shadow mode":     {guardList{middleware.Shadow(slowQueue)}, "[200@0 200@0 200@0 200@0]"},
		"with another queue": {guardList{fasterQueue, slowQueue}, "[200@0 200@1 200@2 429@0]"},
		"with another limit": {guardList{slowQueue, ratelimit.Window{Name: "w", Key: keyfunc.IP, Limit: 1, Per: time.Hour}},
			"[200@0 429@0 429@0 429@0]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newChain(t, testCase.chainGuards...).Handler(queryHandler)
			assertEqual(t, name, recordSchedule(4, 10*time.Second, func(int) int { return sendQuery(h, "").Code }), testCase.expected)
		})
	}
}

func TestFullQueueAddsNoStrikes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newChain(t, slowQueue, ban.Escalating{Name: "ban", Key: keyfunc.IP, Strikes: 1}).Handler(queryHandler)
		for range 3 {
			go sendQuery(h, "")
		}
		for retryAfter := 9; retryAfter > 0; retryAfter-- {
			time.Sleep(time.Second)
			assertResponses(t, h, "", "429/"+strconv.Itoa(retryAfter))
		}
		time.Sleep(time.Minute)
	})
}

func TestWaitDelaysJobsToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		chain, start := newChain(t, newMinuteWindow(2)), time.Now()
		for range 5 {
			must(chain.Wait(t.Context(), middleware.Job{Keys: clientKeys})).Done(nil)
		}
		assertEqual(t, "elapsed", time.Since(start), 2*time.Minute)
	})
}
