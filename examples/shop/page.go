package main

import (
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
)

//go:embed page
var pageFiles embed.FS

// The image captcha uses data: URLs. The ALTCHA widget has inline styles and workers.
const contentSecurityPolicy = "default-src 'self'; img-src 'self' data:; media-src data:; " +
	"style-src 'self' 'unsafe-inline'; worker-src blob: data:; frame-ancestors 'none'"

// newPageHandler serves the sign-in page. If altchaDirectory is not empty, it also
// serves the ALTCHA widget from the npm package in that directory.
func newPageHandler(altchaDirectory string) (http.Handler, error) {
	files, err := fs.Sub(pageFiles, "page")
	if err != nil {
		return nil, err
	}
	var widget []byte
	if altchaDirectory != "" {
		if widget, err = os.ReadFile(filepath.Join(altchaDirectory, "dist", "main", "altcha.min.js")); err != nil {
			return nil, fmt.Errorf("-altcha must be the directory of the npm package altcha, version 3: %w", err)
		}
	}
	server := http.FileServerFS(files)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
		if r.URL.Path == "/altcha.js" && widget != nil {
			w.Header().Set("Content-Type", "text/javascript; charset=utf-8")
			w.Write(widget)
			return
		}
		server.ServeHTTP(w, r)
	}), nil
}
