package browser_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/weir/weir/internal/weirtest/testenv"
)

// actionTimeout is long so that tests pass on an overloaded machine.
const actionTimeout = time.Minute

var screenshotDirectory = flag.String("screenshots", "", "the `directory` to write screenshots to")

// A browser is one Chromium tab with an empty profile. Its methods take CSS selectors,
// wait for the element, and fail the test after a timeout.
type browser struct {
	t   testing.TB
	ctx context.Context
}

// startBrowser starts a browser that resolves only loopback names and stops when the test
// ends. An uncaught exception or a Content-Security-Policy violation fails the test.
func startBrowser(t testing.TB) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testenv.FindProgram(t, "chromium")),
		chromedp.DisableGPU,
		chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"),
		// Chromium does not start as root with its sandbox.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var consoleReader sync.WaitGroup
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		consoleReader.Wait()
	})
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("starting Chromium: %v", err)
	}
	messages := chromedp.Console(ctx)
	consoleReader.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if m.IsException() || m.Source == "security" && m.Type == "error" {
				t.Errorf("in the browser: %v", m)
			}
		}
	})
	return &browser{t: t, ctx: ctx}
}

func runAction[T any](b *browser, description string, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, actionTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatalf("%s: %v", description, err)
	}
	return result
}

// openURL loads a page. Credentials in url are used for Basic authentication.
func (b *browser) openURL(url string) {
	b.t.Helper()
	runAction(b, "opening "+url, chromedp.Navigate(url))
}

func (b *browser) clickElement(selector string) {
	b.t.Helper()
	runAction(b, "clicking "+selector, chromedp.Click(chromedp.CSS(selector)))
}

// typeText replaces the text of an input by sending key events.
func (b *browser) typeText(selector, text string) {
	b.t.Helper()
	input := chromedp.CSS(selector)
	runAction(b, "finding "+selector, chromedp.WaitVisible(input))
	b.evaluateScript(buildQuery(selector) + `.value = ""`)
	runAction(b, "typing into "+selector, chromedp.SendKeys(input, text))
}

func (b *browser) selectOption(selector, value string) {
	b.t.Helper()
	runAction(b, "selecting an option of "+selector, chromedp.SetValue(chromedp.CSS(selector), value))
}

// waitForText waits until the element's text contains expected.
func (b *browser) waitForText(selector, expected string) {
	b.t.Helper()
	testenv.WaitUntil(b.t, fmt.Sprintf("%q in %s", expected, selector), func() error {
		ctx, cancel := context.WithTimeout(b.ctx, actionTimeout)
		defer cancel()
		// An error is retried, because the page may be navigating.
		got, err := chromedp.Run(ctx, chromedp.Evaluate[string](buildQuery(selector)+`?.innerText ?? ""`))
		if err == nil && !strings.Contains(got, expected) {
			err = fmt.Errorf("the text is %q", got)
		}
		return err
	})
}

// evaluateScript evaluates a JavaScript expression, awaits it, and returns it as a string.
func (b *browser) evaluateScript(expression string) string {
	b.t.Helper()
	script := "(async () => String(await (" + expression + ")))()"
	return runAction(b, "evaluating "+expression, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
}

// resizeViewport takes CSS pixels.
func (b *browser) resizeViewport(width, height int64) {
	b.t.Helper()
	runAction(b, "resizing", chromedp.EmulateViewport(width, height))
}

// setColorScheme takes "light" or "dark".
func (b *browser) setColorScheme(scheme string) {
	b.t.Helper()
	runAction(b, "setting the color scheme", chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		_, err := chromedp.Call(ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		return err
	}))
}

// saveScreenshot writes the whole page to a PNG file, if -screenshots is set.
func (b *browser) saveScreenshot(fileName string) {
	b.t.Helper()
	if *screenshotDirectory == "" {
		return
	}
	path := filepath.Join(*screenshotDirectory, fileName)
	if err := os.WriteFile(path, runAction(b, "taking a screenshot", chromedp.FullScreenshot(100)), 0o644); err != nil {
		b.t.Fatal(err)
	}
}

// assertScript checks the result of a JavaScript expression.
func (b *browser) assertScript(expression, expected string) {
	b.t.Helper()
	if got := b.evaluateScript(expression); got != expected {
		b.t.Errorf("%s is %q, expected %q", expression, got, expected)
	}
}

// assertFitsPhone resizes the viewport to a phone's, and checks that the page does not overflow horizontally.
func (b *browser) assertFitsPhone() {
	b.t.Helper()
	b.resizeViewport(360, 740)
	b.assertScript("document.documentElement.scrollWidth - document.documentElement.clientWidth", "0")
}

// waitForCondition waits until a JavaScript expression is truthy.
func (b *browser) waitForCondition(expression string) {
	b.t.Helper()
	b.evaluateScript(`new Promise(function poll(resolve) { (` + expression + `) ? resolve() : setTimeout(poll, 20, resolve) })`)
}

func buildQuery(selector string) string {
	return "document.querySelector(" + strconv.Quote(selector) + ")"
}
