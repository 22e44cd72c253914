package report

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// FormatText formats the report for a terminal.
func (r Report) FormatText() string {
	var sections []string
	if r.Title != "" {
		lines := []string{r.Title + ", " + r.Subtitle, ""}
		for _, total := range r.Totals {
			line := fmt.Sprintf("  %-9s %12s  %s", total.Name, FormatNumber(total.Value), total.Detail)
			lines = append(lines, strings.TrimRight(line, " "))
		}
		sections = append(sections, strings.Join(lines, "\n")+"\n")
	}
	for _, warning := range r.Warnings {
		sections = append(sections, "Warning: "+EscapeUnprintable(warning)+"\n")
	}
	for _, c := range r.Charts {
		if !c.HTMLOnly && c.MaxValue() > 0 {
			sections = append(sections, c.formatText())
		}
	}
	for _, t := range r.Tables {
		if len(t.Rows) > 0 {
			sections = append(sections, t.formatText())
		}
	}
	if r.Policy != "" {
		sections = append(sections, r.Policy)
	}
	return strings.Join(sections, "\n")
}

func (c Chart) formatText() string {
	levels, maxValue := []rune("·▁▂▃▄▅▆▇█"), c.MaxValue()
	sparkline := make([]rune, len(c.Bars))
	for i, b := range c.Bars {
		sparkline[i] = levels[(b.Value*8+maxValue-1)/maxValue]
	}
	axis := c.FirstLabel() + strings.Repeat(" ", max(2, len(sparkline)-len(c.FirstLabel())-len(c.LastLabel()))) + c.LastLabel()
	return fmt.Sprintf("%s (maximum %s)\n  %s\n  %s\n", c.Title, FormatNumber(maxValue), string(sparkline), axis)
}

func (t *Table) formatText() string {
	header, widths := make([]string, len(t.Columns)), make([]int, len(t.Columns))
	for i, c := range t.Columns {
		header[i] = strings.ToUpper(c.Name)
	}
	rows := append([][]string{header}, t.Rows...)
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var b strings.Builder
	b.WriteString(EscapeUnprintable(t.Title) + "\n")
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			format := "  %-*s"
			if t.Columns[i].IsNumeric {
				format = "  %*s"
			}
			fmt.Fprintf(&line, format, widths[i], cell)
		}
		b.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	return b.String()
}
