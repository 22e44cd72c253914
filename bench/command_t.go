package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// commandT implements [testenv.T] outside a test. A failure or a skip runs the
// cleanup functions and exits the process.
type commandT struct{ cleanups []func() }

func (*commandT) Helper() {}

func (t *commandT) Cleanup(cleanup func()) { t.cleanups = append(t.cleanups, cleanup) }

func (t *commandT) TempDir() string {
	dir, err := os.MkdirTemp("", "weir-bench")
	requireNoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (t *commandT) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "bench: "+format+"\n", args...)
	t.runCleanups()
	os.Exit(1)
}

func (t *commandT) Skipf(format string, args ...any) { t.Fatalf(format, args...) }

func (t *commandT) runCleanups() {
	for _, cleanup := range slices.Backward(t.cleanups) {
		cleanup()
	}
}

func requireNoError(t testenv.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
