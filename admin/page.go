package admin

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

//go:embed page
var pageFiles embed.FS

// The style and the script are inlined, so that the page is a single response that works
// at any path. The Content-Security-Policy allows them by their hashes.
var (
	style    = readPageFiles("style.css")
	script   = readPageFiles("dom.js", "chart.js", "overview.js", "chains.js", "bans.js", "lookup.js", "main.js")
	pageHTML = strings.NewReplacer("/*style*/", style, "/*script*/", script).Replace(readPageFiles("index.html"))

	contentSecurityPolicy = "default-src 'none'; script-src " + formatHashSource(script) + "; style-src " + formatHashSource(style) +
		"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'" +
		"; require-trusted-types-for 'script'; trusted-types 'none'"
)

func readPageFiles(names ...string) string {
	var text strings.Builder
	for _, name := range names {
		b, err := pageFiles.ReadFile("page/" + name)
		if err != nil {
			panic(err)
		}
		text.Write(b)
	}
	// A checkout on Windows may have CRLF, which a browser converts to LF before hashing.
	return strings.ReplaceAll(text.String(), "\r\n", "\n")
}

func formatHashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func servePage(w http.ResponseWriter, r *http.Request) error {
	if err := requireMethod(r, http.MethodGet); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	io.WriteString(w, pageHTML)
	return nil
}
