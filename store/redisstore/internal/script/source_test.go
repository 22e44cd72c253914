package script

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

// An undefined constant would raise an error inside pcall, which the script treats as a malformed value.
func TestLuaUsesExactlyTheDefinedConstants(t *testing.T) {
	paths, err := fs.Glob(luaFiles, "lua/*.lua")
	if err != nil {
		t.Fatal(err)
	}
	used := map[string]bool{}
	for _, path := range paths {
		source, err := luaFiles.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, token := range regexp.MustCompile(`--.*|'[^']*'|\b[A-Z]\w*`).FindAllString(string(source), -1) {
			if strings.ContainsAny(token[:1], "-'") || token == "KEYS" || token == "ARGV" {
				continue
			}
			used[token] = true
			if expandConstants(token) == token {
				t.Errorf("%s uses the undefined constant %s", path, token)
			}
		}
	}
	for name := range luaConstants {
		if !used[name] {
			t.Errorf("no Lua file uses the constant %s", name)
		}
	}
}

func TestExpandConstantsSkipsStringsAndRemovesComments(t *testing.T) {
	const source, expected = "call('SET', SET) -- a key's SET\nKEYS[OP_SIZE]", "call('SET', 4) \nKEYS[4]"
	if actual := expandConstants(source); actual != expected {
		t.Errorf("expandConstants(%q) = %q; expected %q", source, actual, expected)
	}
}
