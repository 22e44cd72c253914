package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/report"
)

// A resultPrinter prints a command's result as text or as JSON.
type resultPrinter struct{ asJSON bool }

func (p *resultPrinter) addJSONFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&p.asJSON, "json", false, "print the result as JSON")
}

func (p *resultPrinter) printResult(cmd *cobra.Command, jsonValue any, text string) error {
	if p.asJSON {
		data, err := json.MarshalIndent(jsonValue, "", "  ")
		if err != nil {
			return err
		}
		text = escapeControlChars(string(data)) + "\n"
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

// escapeControlChars escapes DEL and the C1 controls, which JSON allows and terminals interpret.
func escapeControlChars(text string) string {
	var b strings.Builder
	for _, c := range text {
		if 0x7f <= c && c <= 0x9f {
			fmt.Fprintf(&b, `\u%04x`, c)
		} else {
			b.WriteRune(c)
		}
	}
	return b.String()
}

func formatTables(tables ...*report.Table) string { return report.Report{Tables: tables}.FormatText() }

func formatMode(shadow bool) string {
	if shadow {
		return "shadow"
	}
	return "enforced"
}
