package compatibility_test

import (
	"bytes"
	"go/doc"
	"go/format"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

const module = "github.com/weir/weir"

// The release is reduced to its example programs and Example functions, as a module
// that depends on this checkout.
func TestReleasedExamplesCompileAndPrintTheSame(t *testing.T) {
	release := extractRelease(t)
	var standaloneExamples []*doc.Example
	fileSet := token.NewFileSet()
	err := filepath.WalkDir(release, func(path string, entry fs.DirEntry, err error) error {
		isTest, inExamples := strings.HasSuffix(path, "_test.go"), strings.HasPrefix(path, filepath.Join(release, "examples"))
		isExample := entry.Name() == "example_test.go" || entry.Name() == "deliveries_test.go" // the latter builds their webhook requests
		if err != nil || !strings.HasSuffix(path, ".go") || isExample || inExamples && !isTest {
			return err
		}
		file, err := parser.ParseFile(fileSet, path, nil, parser.ParseComments)
		if err != nil {
			return err
		}
		standaloneExamples = append(standaloneExamples, doc.Examples(file)...)
		return os.Remove(path)
	})
	if err != nil {
		t.Fatal(err)
	}
	// Two examples use a secret that was declared in a file with tests.
	writeFile(t, filepath.Join(release, "admin", "secret_test.go"), []byte(`package admin_test; const password = "a password for the example"`))
	writeFile(t, filepath.Join(release, "keyfunc", "secret_test.go"), []byte(`package keyfunc_test; var jwtSecret = make([]byte, 32)`))
	runCommand(t, release, "go", "mod", "edit", "-module=release", "-require="+module+"@v0.0.0", "-replace="+module+"="+testenv.FindRoot(t))
	t.Setenv("GOFLAGS", "-mod=mod")

	runCommand(t, release, "go", "build", "./examples/...")
	const expectedExampleCount = 40
	if count := strings.Count(runCommand(t, release, "go", "test", "-v", "./..."), "--- PASS: Example"); count != expectedExampleCount {
		t.Errorf("%d Example functions passed, expected %d", count, expectedExampleCount)
	}
	// These were in files with tests, which use internal packages.
	for _, example := range standaloneExamples {
		var program bytes.Buffer
		if err := format.Node(&program, fileSet, example.Play); err != nil {
			t.Fatal(err)
		}
		writeFile(t, filepath.Join(release, "main.go"), program.Bytes())
		if got := runCommand(t, release, "go", "run", "main.go"); got != example.Output {
			t.Errorf("Example%s printed %q, expected %q", example.Name, got, example.Output)
		}
	}
}
