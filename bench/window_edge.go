package main

import "time"

// measureWindowEdge returns the maximum number of requests that l admits in any
// one window. The client sends one request, sleeps until the window is almost
// over, and then sends continuously for two windows.
func measureWindowEdge(f *fixture, l limiter) sample {
	r := rule{byAddress, 100, f.duration}
	c := newCaller(f, l.build(f, r)(endpoint), newClientList(1))
	type interval struct{ start, end time.Time }
	var admitted []interval
	sendAndRecord := func() {
		if start := time.Now(); c.sendRequest(0) == statusAdmitted {
			admitted = append(admitted, interval{start, time.Now()})
		}
	}
	sendAndRecord()
	time.Sleep(r.per * 97 / 100)
	for start := time.Now(); time.Since(start) < 2*r.per; {
		sendAndRecord()
	}

	// A request counts only if it both starts and ends in the window, so delays cannot inflate the result.
	maxCount, first := 0, 0
	for last, request := range admitted {
		for first <= last && request.end.Sub(admitted[first].start) >= r.per {
			first++
		}
		maxCount = max(maxCount, last-first+1)
	}
	return sample{admittedPerWindow.name: float64(maxCount)}
}
