package testenv

import "time"

// waitTimeout is long so that tests pass on an overloaded machine.
const waitTimeout = 30 * time.Second

// WaitUntil calls check until it returns nil. After 30 seconds it fails the test
// with description and the last error.
func WaitUntil(t T, description string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitTimeout)
	for delay := time.Millisecond; ; delay = min(2*delay, 25*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s: %v", description, err)
		}
		time.Sleep(delay)
	}
}
