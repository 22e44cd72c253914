package browser_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// buildProgram builds a main package of the root module, and returns the binary's path.
func buildProgram(t *testing.T, packagePath string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(packagePath))
	if output, err := exec.Command("go", "build", "-C", testenv.FindRoot(t), "-o", binary, packagePath).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", packagePath, err, output)
	}
	return binary
}

// writePolicy writes text to a temporary file, and returns its path.
func writePolicy(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
