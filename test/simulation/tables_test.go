package simulation

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

func formatLine(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func formatHeader(cells ...string) string {
	return formatLine(cells...) + "|" + strings.Repeat("---|", len(cells)) + "\n"
}

// formatDefenceHeader returns a header with cells, and then a column per defence.
func formatDefenceHeader(cells ...string) string {
	for _, d := range defences {
		cells = append(cells, d.name)
	}
	return formatHeader(cells...)
}

func formatStopped(r result) string {
	return fmt.Sprintf("%.1f%% (%d)", r.stoppedPercent(), r.admittedAttackRequests)
}

func formatChallenged(r result) string { return fmt.Sprintf("%.0f%%", r.challengedPercent()) }

func formatStoppedTable(rows []row) string {
	table := formatDefenceHeader("Attack", "Requests")
	for _, r := range rows {
		if count := r.results[addressLimit].attackRequests; count > 0 {
			cells := []string{r.name, fmt.Sprint(count)}
			for _, result := range r.results {
				cells = append(cells, formatStopped(result))
			}
			table += formatLine(cells...)
		}
	}
	return table
}

func formatUsersTable(rows []row) string {
	table := formatDefenceHeader("Scenario")
	for _, r := range rows {
		cells := []string{r.name}
		for i, result := range r.results {
			cell := fmt.Sprintf("%.2f%%", result.refusedPercent())
			if defences[i].hasVerifier {
				cell += " (" + formatChallenged(result) + ")"
			}
			cells = append(cells, cell)
		}
		table += formatLine(cells...)
	}
	return table
}

// checkDocsTables compares each table with the one after the marker of that name
// in docs/simulation.md. With -update, it rewrites the page.
func checkDocsTables(t *testing.T, tables map[string]string) {
	t.Helper()
	path := filepath.Join(testenv.FindRoot(t), "docs", "simulation.md")
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	for name, table := range tables {
		marker := "<!-- simulated: " + name + " -->\n"
		tablePattern := regexp.MustCompile(marker + `(\|.*\n)*`)
		if *update {
			page = tablePattern.ReplaceAllLiteral(page, []byte(marker+table))
		}
		if string(tablePattern.Find(page)) != marker+table {
			t.Errorf("table %q in docs/simulation.md differs from this result; run the test with -update:\n%s", name, table)
		}
	}
	if *update {
		if err := os.WriteFile(path, page, 0o600); err != nil {
			t.Fatal(err)
		}
	}
}
