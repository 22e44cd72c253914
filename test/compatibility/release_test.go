package compatibility_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

const releasedCommit = "4514b26"

// extractRelease returns a temporary directory with the files of the released commit.
func extractRelease(t *testing.T) string {
	t.Helper()
	root, directory := testenv.FindRoot(t), t.TempDir()
	if exec.Command(testenv.FindProgram(t, "git"), "-C", root, "cat-file", "-e", releasedCommit).Run() != nil {
		t.Skipf("commit %s is not in the git history of this checkout", releasedCommit)
	}
	archive := filepath.Join(t.TempDir(), "release.tar")
	runCommand(t, root, "git", "archive", "--output", archive, releasedCommit)
	runCommand(t, directory, "tar", "-xf", archive)
	return directory
}

// runCommand runs a program in directory, and returns its standard output.
func runCommand(t *testing.T, directory, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = directory, t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, output)
	}
	return string(output)
}

func writeFile(t *testing.T, path string, content []byte) {
	t.Helper()
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
}
