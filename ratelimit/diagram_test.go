package ratelimit_test

import (
	"bytes"
	"flag"
	"fmt"
	"net/http"
	"os"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
)

var update = flag.Bool("update", false, "regenerate the diagram in the docs")

const diagramPath = "../docs/images/burst.svg"

// A requestOutcome is the result of one request. Its times are in seconds from the start.
type requestOutcome struct {
	arrivedAt, respondedAt float64
	admitted               bool
}

// sendBurst sends four requests per second from 8 s to 14 s, and then one every two seconds.
func sendBurst(t *testing.T, guard middleware.Guard) []requestOutcome {
	var outcomes []requestOutcome
	for seconds := 8.0; seconds < 14; seconds += 0.25 {
		outcomes = append(outcomes, requestOutcome{arrivedAt: seconds})
	}
	for seconds := 15.0; seconds < 26; seconds += 2 {
		outcomes = append(outcomes, requestOutcome{arrivedAt: seconds})
	}
	synctest.Test(t, func(t *testing.T) {
		h, start := newChain(t, guard).Handler(queryHandler), time.Now()
		var wg sync.WaitGroup
		for i := range outcomes {
			wg.Go(func() {
				time.Sleep(time.Duration(outcomes[i].arrivedAt * float64(time.Second)))
				outcomes[i].admitted = sendQuery(h, "").Code == http.StatusOK
				outcomes[i].respondedAt = time.Since(start).Seconds()
			})
		}
		wg.Wait()
	})
	return outcomes
}

func TestBurstDiagramIsUpToDate(t *testing.T) {
	const per = 10 * time.Second
	window := ratelimit.Window{Name: "g", Key: keyfunc.IP, Limit: 5, Per: per}
	rows := []struct {
		title, caption string
		guard          middleware.Guard
	}{
		{"Window", "at most 5 in any 10 s", window},
		{"Fixed", "resets at 10 s and 20 s", ratelimit.Fixed(window)},
		{"Bucket", "burst, then refill rate", ratelimit.Bucket{Name: "g", Key: window.Key, Limit: 5, Per: per}},
		{"Bucket, WarmUp 10 s", "no burst for a cold key",
			ratelimit.Bucket{Name: "g", Key: window.Key, Limit: 5, Per: per, WarmUp: per}},
		{"Queue, MaxWait 6 s", "delayed to a constant rate",
			ratelimit.Queue{Name: "g", Key: window.Key, Limit: 5, Per: per, MaxWait: 6 * time.Second}},
	}

	var svg bytes.Buffer
	writeElement := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	getX := func(seconds float64) float64 { return 220 + (seconds-7)*28 }
	drawAdmitted := func(x, y float64) { writeElement(`<circle cx="%g" cy="%g" r="3.4" fill="#0969da"/>`, x, y) }
	drawRefused := func(x, y float64) { writeElement(`<path d="M%g %gl5 5m0-5l-5 5" stroke="#cf222e"/>`, x-2.5, y-2.5) }

	writeElement(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 940 370" ` +
		`font-family="sans-serif" font-size="13" fill="#1f2328">`)
	writeElement(`<rect width="940" height="370" fill="#fff"/>`)
	writeElement(`<text x="16" y="26" font-weight="bold">The same 30 requests, with a limit of 5 per 10 s</text>`)
	drawAdmitted(660, 22)
	drawRefused(790, 22)
	writeElement(`<text x="670" y="26">handler starts</text><text x="800" y="26">refused</text>`)
	for seconds := 8.0; seconds <= 32; seconds += 2 {
		writeElement(`<path d="M%g 44V338" stroke="#e4e8ec"/>`+
			`<text x="%[1]g" y="356" text-anchor="middle" fill="#59636e">%g s</text>`, getX(seconds), seconds)
	}
	for i, row := range rows {
		y := float64(68 + 58*i)
		writeElement(`<text x="16" y="%g" font-weight="bold">%s</text><text x="16" y="%g" fill="#59636e">%s</text>`,
			y, row.title, y+17, row.caption)
		for _, outcome := range sendBurst(t, row.guard) {
			if !outcome.admitted {
				drawRefused(getX(outcome.arrivedAt), y+20)
				continue
			}
			if outcome.respondedAt > outcome.arrivedAt {
				writeElement(`<path d="M%g %gL%g %g" stroke="#80b4ec"/>`,
					getX(outcome.arrivedAt), y+20, getX(outcome.respondedAt), y-4)
			}
			drawAdmitted(getX(outcome.respondedAt), y-4)
		}
	}
	writeElement(`</svg>`)

	if *update {
		assertEqual(t, "writing", os.WriteFile(diagramPath, svg.Bytes(), 0o644), nil)
	}
	if !bytes.Equal(must(os.ReadFile(diagramPath)), svg.Bytes()) {
		t.Errorf("%s is out of date; run go test ./ratelimit -run Diagram -update", diagramPath)
	}
}
