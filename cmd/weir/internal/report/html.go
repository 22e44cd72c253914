package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageTemplate string

// WriteHTML writes the report as a page without scripts or external resources.
func (r Report) WriteHTML(w io.Writer) error {
	funcs := template.FuncMap{"formatNumber": FormatNumber, "computePercent": computePercent}
	return template.Must(template.New("").Funcs(funcs).Parse(pageTemplate)).Execute(w, r)
}
