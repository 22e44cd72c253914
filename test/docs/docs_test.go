package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

var (
	codeBlockPattern     = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	inlineCodePattern    = regexp.MustCompile("`[^`\n]*`")
	linkPattern          = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	headingPattern       = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	nonAnchorCharPattern = regexp.MustCompile(`[^\pL\pN _-]`)
)

// A Go block in the docs is either a whole program, which must compile, or an
// excerpt, which must appear verbatim in a Go file of the repository.
func TestDocsCodeCompiles(t *testing.T) {
	t.Chdir(testenv.FindRoot(t))
	var sources strings.Builder
	for _, text := range readFilesWithSuffix(t, ".go") {
		sources.WriteString(normalizeIndentation(text))
	}
	for page, text := range readFilesWithSuffix(t, ".md") {
		for _, offsets := range codeBlockPattern.FindAllStringSubmatchIndex(text, -1) {
			if text[offsets[2]:offsets[3]] != "go" {
				continue
			}
			code := text[offsets[4]:offsets[5]]
			t.Run(fmt.Sprintf("%s:%d", page, 1+strings.Count(text[:offsets[0]], "\n")), func(t *testing.T) {
				if strings.HasPrefix(strings.TrimSpace(code), "package main") {
					vetProgram(t, code)
				} else if !strings.Contains(sources.String(), normalizeIndentation(code)) {
					t.Errorf("no Go file contains these lines:\n%s", code)
				}
			})
		}
	}
}

func TestDocsLinksResolve(t *testing.T) {
	t.Chdir(testenv.FindRoot(t))
	pages := readFilesWithSuffix(t, ".md")
	for page, text := range pages {
		prose := inlineCodePattern.ReplaceAllString(codeBlockPattern.ReplaceAllString(text, ""), "")
		for _, match := range linkPattern.FindAllStringSubmatch(prose, -1) {
			if strings.Contains(match[1], ":") {
				continue
			}
			path, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", page, match[1], err)
			} else if text, ok := pages[target]; ok && anchor != "" && !slices.Contains(listAnchors(text), anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, match[1])
			}
		}
	}
}

// readFilesWithSuffix returns the contents of the files whose names end in suffix, by path.
// It skips hidden directories.
func readFilesWithSuffix(t *testing.T, suffix string) map[string]string {
	t.Helper()
	files := map[string]string{}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		case !strings.HasSuffix(path, suffix):
			return nil
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	})
	if err != nil || len(files) == 0 {
		t.Fatalf("found %d %s files: %v", len(files), suffix, err)
	}
	return files
}

// normalizeIndentation trims each line. It adds a newline offsets both ends, so that
// a substring search matches only whole lines.
func normalizeIndentation(code string) string {
	lines := strings.Split(strings.TrimSpace(code), "\n")
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

// vetProgram runs go vet on program, in the module of the working directory.
func vetProgram(t *testing.T, program string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "main.go")
	if err := os.WriteFile(file, []byte(program), 0o600); err != nil {
		t.Fatal(err)
	}
	if output, err := exec.Command("go", "vet", file).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

// listAnchors returns the anchors that GitHub generates for the headings of page.
func listAnchors(page string) []string {
	var names []string
	for _, match := range headingPattern.FindAllStringSubmatch(codeBlockPattern.ReplaceAllString(page, ""), -1) {
		name := nonAnchorCharPattern.ReplaceAllString(strings.ToLower(strings.TrimSpace(match[1])), "")
		names = append(names, strings.ReplaceAll(name, " ", "-"))
	}
	return names
}
