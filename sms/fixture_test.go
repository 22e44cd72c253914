package sms_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/sms"
)

const (
	victimPhone = "13800138000"
	attackerIP  = "203.0.113.9"
	ownerIP     = "198.51.100.7"
)

// A fixture sends codes on one instance, and verifies them on another.
type fixture struct {
	*weirtest.Server
	verifyServer *weirtest.Server
	addressCount atomic.Int32
}

// forEachStore runs test on each store, after setting the required fields of c.
func forEachStore(t *testing.T, c sms.Config, test func(*testing.T, *fixture)) {
	t.Helper()
	c.Region, c.SuccessStatuses, c.DailyBudget = "CN", []int{http.StatusNoContent}, cmp.Or(c.DailyBudget, 1000)
	weirtest.ForEachStore(t, func(t *testing.T, b weirtest.Backend) {
		test(t, &fixture{
			Server:       weirtest.NewServer(t, b, sms.Guards(c)...),
			verifyServer: weirtest.NewServer(t, b, sms.VerifyGuards(c)...),
		})
	})
}

func postPhone(h http.Handler, addr, phone string, header ...string) weirtest.Response {
	return weirtest.Send(h, weirtest.NewRequest(addr, "POST /", `{"phone":"`+phone+`"}`, header...))
}

func (f *fixture) requestCode(addr, phone string, header ...string) weirtest.Response {
	return postPhone(f.Server, addr, phone, header...)
}

func (f *fixture) postCorrectCode(addr, phone string) weirtest.Response {
	return postPhone(f.verifyServer, addr, phone, "Do", "204")
}

func (f *fixture) postWrongCode(addr, phone string) weirtest.Response {
	return postPhone(f.verifyServer, addr, phone, "Do", "401")
}

// newIP returns an address that has not been used.
func (f *fixture) newIP() string {
	n := f.addressCount.Add(1)
	return fmt.Sprintf("10.0.%d.%d", n/256, n%256)
}

// getRangePhone returns the ith number of one range.
func getRangePhone(i int) string { return strconv.Itoa(13900130000 + i) }

// getSpreadPhone returns a number in a different range for each i.
func getSpreadPhone(i int) string { return strconv.Itoa(13700000000 + i*10_000) }
