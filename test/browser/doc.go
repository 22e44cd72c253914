// Package browser tests the admin page, the example shop and the command's HTML
// report in a headless Chromium. Without Chromium the tests are skipped.
//
// Run the tests with -count=1: they build programs of the root module, whose
// sources the test cache does not track.
package browser
