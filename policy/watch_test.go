package policy_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

type watchFixture struct {
	*testing.T
	http.Handler
	reloads chan error
}

func startWatching(t *testing.T, path string) watchFixture {
	w := watchFixture{T: t, reloads: make(chan error, 100)}
	p, err := policy.Load(weirtest.NewEngine(t, middleware.Config{}), path, policy.Config{OnReload: func(err error) { w.reloads <- err }})
	requireNoError(t, err)
	requireNoError(t, p.Watch())
	t.Cleanup(func() { requireNoError(t, p.Close()); requireNoError(t, p.Close()) })
	w.Handler = newPolicyHandler(t, p, weirtest.OK)
	return w
}

// assertReload waits for a reload, and checks its error and the limit that applies after it.
func (w watchFixture) assertReload(expectedError, limit string) {
	w.Helper()
	select {
	case err := <-w.reloads:
		if (err == nil) != (expectedError == "") || err != nil && !strings.Contains(err.Error(), expectedError) {
			w.Fatalf("the reload returned %v, expected %q", err, expectedError)
		}
	case <-time.After(30 * time.Second):
		w.Fatal("no reload")
	}
	if got := sendRequest(w, "/").Header().Get("X-RateLimit-Limit"); got != limit {
		w.Fatalf("the limit is %q, expected %q", got, limit)
	}
}

func TestWatchDetectsWritesAndRenames(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "weir.yaml"), newLimitPolicy(10))
	w := startWatching(t, path)
	writeFile(t, path, newLimitPolicy(11))
	w.assertReload("", "11")
	for _, limit := range []string{"12", "13"} {
		requireNoError(t, os.Rename(writeFile(t, path+".tmp", strings.Replace(newLimitPolicy(10), "10", limit, 1)), path))
		w.assertReload("", limit)
	}
	writeFile(t, path, "chains: [")
	w.assertReload("weir.yaml:", "13")
	requireNoError(t, os.Remove(path))
	w.assertReload("weir.yaml: ", "13")
	writeFile(t, path, newLimitPolicy(14))
	w.assertReload("", "14")
}

func TestWatchDetectsConfigMapSymlinkSwap(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	publishVersion := func(version string, limit int) {
		writeFile(t, filepath.Join(dir, version, "weir.yaml"), newLimitPolicy(limit))
		requireNoError(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
		requireNoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	publishVersion("..1", 10)
	requireNoError(t, os.Symlink("..data/weir.yaml", filepath.Join(dir, "weir.yaml")))
	w := startWatching(t, filepath.Join(dir, "weir.yaml"))
	publishVersion("..2", 20)
	requireNoError(t, os.RemoveAll(filepath.Join(dir, "..1")))
	w.assertReload("", "20")
	publishVersion("..3", 30)
	w.assertReload("", "30")
}

func TestWatchDetectsChangeInReferencedFile(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	text := strings.Replace(newLimitPolicy(10), "routes:", "    - deny: {name: d, ranges: {file: lists/deny.txt}}\nroutes:", 1)
	list := writeFile(t, filepath.Join(dir, "lists", "deny.txt"), "198.51.100.0/24\n")
	w := startWatching(t, writeFile(t, filepath.Join(dir, "weir.yaml"), text))
	writeFile(t, list, "# new\n\ninvalid\n")
	w.assertReload("deny.txt:3: ranges:", "10")
	writeFile(t, list, clientIP+" # today\n")
	w.assertReload("", "")
	sendRequest(w, "/").AssertStatus(t, 403, "denied")
}

func TestWatchDebouncesPartialWrite(t *testing.T) {
	t.Parallel()
	path := writeFile(t, filepath.Join(t.TempDir(), "weir.yaml"), newLimitPolicy(10)+"  - {match: /a, chain: none}\n")
	w := startWatching(t, path)
	writeFile(t, path, newLimitPolicy(10)) // valid, but only a prefix of the final text
	time.Sleep(500 * time.Millisecond)
	writeFile(t, path, newLimitPolicy(10)+"  - {match: '/{$}', chain: none}\n")
	w.assertReload("", "")
}
