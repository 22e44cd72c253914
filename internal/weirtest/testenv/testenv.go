// Package testenv provides external resources to tests: programs, data files,
// npm packages and loopback ports. If one is missing, the test is skipped and the
// reason is printed. If the variable CI is set, a missing program or npm package
// fails the test instead.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
)

// T is the subset of [testing.TB] that setup needs. The benchmark command implements it too.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
}

// FindProgram returns the path of an installed program.
func FindProgram(t T, name string) string {
	t.Helper()
	// Debian puts servers in /usr/sbin, which is only on root's PATH.
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	handleMissingDependency(t, name)
	return ""
}

// FindNodePackage returns the directory of an npm package that scripts/test installs.
// Its parent is a node_modules directory, which can be used as NODE_PATH.
func FindNodePackage(t T, name string) string {
	t.Helper()
	dir := filepath.Join(FindRoot(t), ".testdeps", "node_modules", name)
	if _, err := os.Stat(dir); err != nil {
		handleMissingDependency(t, "the npm package "+name)
	}
	return dir
}

// FindData returns the path of a file such as "vectors/altcha.json" in the
// directory WEIR_TESTDATA. That is third-party data outside the repository, so
// the test is skipped if the variable is unset, even if CI is set.
func FindData(t T, name string) string {
	t.Helper()
	dir := os.Getenv("WEIR_TESTDATA")
	if dir == "" {
		skipAndReport(t, "published test data (WEIR_TESTDATA is not set)")
	}
	path := filepath.Join(dir, filepath.FromSlash(name))
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("WEIR_TESTDATA: %v", err)
	}
	return path
}

// FindRoot returns the root of the checkout that contains the working directory.
func FindRoot(t T) string {
	t.Helper()
	dir, err := os.Getwd()
	if err != nil {
		t.Fatalf("getting the working directory: %v", err)
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "internal", "weirtest")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not in a checkout of weir")
	return ""
}
