package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// reportedRequirements is the set of missing requirements that this test binary has reported.
var reportedRequirements sync.Map

// handleMissingDependency skips the test, or fails it if the variable CI is set.
func handleMissingDependency(t T, name string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s is not installed, and CI is set; ./scripts/test installs it", name)
	}
	skipAndReport(t, name+" (./scripts/test installs it)")
}

func skipAndReport(t T, requirement string) {
	t.Helper()
	if _, reported := reportedRequirements.LoadOrStore(requirement, true); !reported {
		pkg := strings.TrimSuffix(filepath.Base(os.Args[0]), ".test")
		printUncaptured(fmt.Sprintf("SKIP\t%s: tests that need %s\n", pkg, requirement))
	}
	t.Skipf("needs %s", requirement)
}

// printUncaptured writes line to the standard error of the go command, or else to
// the terminal, because "go test ./..." discards the output of a passing package.
func printUncaptured(line string) {
	path, parentDir := "/dev/tty", fmt.Sprintf("/proc/%d/", os.Getppid())
	if name, _ := os.ReadFile(parentDir + "comm"); string(name) == "go\n" {
		// In a regular file, the two processes would overwrite each other's output.
		if info, err := os.Stat(parentDir + "fd/2"); err == nil && !info.Mode().IsRegular() {
			path = parentDir + "fd/2"
		}
	}
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		fmt.Fprint(file, line)
		file.Close()
	}
}
