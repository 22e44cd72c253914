// Package report renders the command's results as terminal text or as one HTML file.
// Both forms escape untrusted text.
package report

import "strings"

// A Report is a set of results. Empty sections are omitted.
type Report struct {
	Title, Subtitle string
	Totals          []Total
	Warnings        []string
	Charts          []Chart
	Tables          []*Table
	// Policy is the content of a policy file, which is printed verbatim.
	Policy string
}

// A Total is a number in the summary at the top of a report.
type Total struct {
	Name   string
	Value  int64
	Detail string
}

// A Chart is a bar chart.
type Chart struct {
	Title string
	// HighlightLabel describes the highlighted part of the bars.
	HighlightLabel string
	Bars           []Bar
	HTMLOnly       bool
}

// A Bar has a Value, of which the part Highlighted is drawn in another color.
type Bar struct {
	Label              string
	Value, Highlighted int64
}

// MaxValue returns the value of the highest bar.
func (c Chart) MaxValue() (maxValue int64) {
	for _, b := range c.Bars {
		maxValue = max(maxValue, b.Value)
	}
	return maxValue
}

// FirstLabel returns the label at the start of the x-axis.
func (c Chart) FirstLabel() string { return c.Bars[0].Label }

// LastLabel returns the label at the end of the x-axis.
func (c Chart) LastLabel() string { return c.Bars[len(c.Bars)-1].Label }

// A Table has rows with one cell for each column.
type Table struct {
	Title   string
	Columns []Column
	Rows    [][]string
}

// A Column is right-aligned if it is numeric.
type Column struct {
	Name      string
	IsNumeric bool
}

// NewTable returns an empty table. The suffix # in columnNames marks a numeric column.
func NewTable(title string, columnNames ...string) *Table {
	t := &Table{Title: title}
	for _, name := range columnNames {
		name, isNumeric := strings.CutSuffix(name, "#")
		t.Columns = append(t.Columns, Column{name, isNumeric})
	}
	return t
}

// AddRow escapes cells and appends them as a row.
func (t *Table) AddRow(cells ...string) {
	for i := range cells {
		cells[i] = EscapeUnprintable(cells[i])
	}
	t.Rows = append(t.Rows, cells)
}
