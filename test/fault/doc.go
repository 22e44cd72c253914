// Package fault tests weir as it is deployed: as several instances with real
// Redis servers that fail, with skewed clocks, and behind real nginx.
//
// TestFaults runs three instances under a steady load, injects faults into Redis,
// and then checks the history of all requests. By default it injects each fault
// once. With -long it repeats them in random order for that duration:
//
//	go test -C test ./fault -v -run TestFaults -long 5m -seed 7
package fault
