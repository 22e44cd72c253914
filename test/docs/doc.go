// Package docs tests that the Go code in the Markdown files compiles, and that
// their links resolve.
package docs
