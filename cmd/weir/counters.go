package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/internal/duration"
	"github.com/weir/weir/internal/operator"
)

const valuesHelp = `
Up to four values describe one client, such as its address, account, phone number
or token. Each is normalized, and tried under every key that can parse it.`

func newInspectCommand() *cobra.Command {
	var a adminCommand
	return a.setUp(&cobra.Command{
		Use:     "inspect --policy FILE VALUE...",
		Short:   "Show a client's counters, and which guards refuse it",
		Long:    "Show a client's counters, and which guards refuse it. Nothing is charged." + valuesHelp,
		Example: "  weir inspect --policy policy.yaml 203.0.113.9 alice@example.com",
		Args:    requireArgs(1, operator.MaxValues),
		RunE: func(cmd *cobra.Command, args []string) error {
			found, err := a.lookUpCounters(cmd.Context(), args)
			if err != nil {
				return err
			}
			text := cmp.Or(formatTables(newCounterTable("Counters", found.Counters)), "These values have no counters.\n")
			text = strings.TrimSpace(text+"\n"+formatTables(newUncheckedTable(found.Unchecked))) + "\n"
			return a.printResult(cmd, newCountersOutput(found.Counters, found.Unchecked), text)
		},
	}, true)
}

func newResetCommand() *cobra.Command {
	var a adminCommand
	var chainName, guardName string
	isFilteredOut := func(g operator.OwnedGuard) bool {
		return chainName != "" && chainName != g.Chain || guardName != "" && guardName != g.Name
	}
	cmd := &cobra.Command{
		Use:   "reset --policy FILE VALUE...",
		Short: "Delete a client's counters",
		Long: `Delete the counters that "weir inspect" shows, including bans. A counter that other
clients share, such as a subnet's or a number range's, is reset only with --rule.` + valuesHelp,
		Example: "  weir reset --policy policy.yaml +8613800138000 203.0.113.9",
		Args:    requireArgs(1, operator.MaxValues),
		RunE: func(cmd *cobra.Command, args []string) error {
			found, err := a.lookUpCounters(cmd.Context(), args)
			if err != nil {
				return err
			}
			var selected, skipped []operator.Counter
			for _, c := range found.Counters {
				if c.Kind == operator.KindDeny || isFilteredOut(c.OwnedGuard) || guardName == "" && (c.Shared || c.Aggregate) {
					skipped = append(skipped, c)
				} else {
					selected = append(selected, c)
				}
			}
			unchecked := slices.DeleteFunc(found.Unchecked, isFilteredOut)
			text := formatTables(newCounterTable("Reset (previous values)", selected), newCounterTable("Not reset", skipped),
				newUncheckedTable(unchecked))
			if len(selected) == 0 {
				return errors.New(strings.TrimSpace("nothing to reset: these values have no matching counter\n\n" + text))
			}
			for _, c := range selected {
				if err := c.Reset(cmd.Context()); err != nil {
					return err
				}
			}
			return a.printResult(cmd, newCountersOutput(selected, unchecked), text)
		},
	}
	cmd.Flags().StringVar(&chainName, "chain", "", "reset only the counters of the chain with this `NAME`")
	cmd.Flags().StringVar(&guardName, "rule", "", "reset only the counters of the guard with this `NAME`")
	return a.setUp(cmd, true)
}

func (a *adminCommand) lookUpCounters(ctx context.Context, values []string) (operator.LookupResult, error) {
	found, err := operator.LookUp(ctx, a.engine, values)
	if slices.ContainsFunc(found.Counters, func(c operator.Counter) bool { return c.Used > 0 }) {
		a.pendingWarning = nil // the counter confirms the prefix and the secret
	}
	return found, err
}

// countersOutput is the JSON of inspect and reset, which is independent of the admin API's.
type countersOutput struct {
	Counters  []counterOutput `json:"counters"`
	Unchecked []guardOutput   `json:"unchecked,omitempty"`
}

type guardOutput struct {
	Chain string `json:"chain,omitempty"`
	Name  string `json:"name"`
	Key   string `json:"key"`
}

type counterOutput struct {
	ID string `json:"id"`
	guardOutput
	Kind              operator.CounterKind `json:"kind"`
	Value             string               `json:"value"`
	Used              int64                `json:"used"`
	Limit             int64                `json:"limit"`
	PerSeconds        float64              `json:"per_seconds"`
	Shared            bool                 `json:"shared"`
	Aggregate         bool                 `json:"wide"`
	Shadow            bool                 `json:"shadow"`
	Refusing          bool                 `json:"refusing"`
	RetryAfterSeconds int64                `json:"retry_after"`
}

func newCountersOutput(counters []operator.Counter, unchecked []operator.OwnedGuard) countersOutput {
	output := countersOutput{Counters: []counterOutput{}}
	for _, c := range counters {
		output.Counters = append(output.Counters, counterOutput{c.ID, guardOutput{c.Chain, c.Name, c.Key}, c.Kind, c.Value,
			c.Used, c.Limit, c.PerSeconds, c.Shared, c.Aggregate, c.Shadow, c.Refusing, c.RetryAfterSeconds})
	}
	for _, g := range unchecked {
		output.Unchecked = append(output.Unchecked, guardOutput{g.Chain, g.Name, g.Key})
	}
	return output
}

func newUncheckedTable(guards []operator.OwnedGuard) *report.Table {
	t := report.NewTable("Not checked: no value matches the key", "Chain", "Rule", "Key")
	for _, g := range guards {
		t.AddRow(g.Chain, g.Name, g.Key)
	}
	return t
}

func newCounterTable(title string, counters []operator.Counter) *report.Table {
	t := report.NewTable(title, "Chain", "Rule", "Kind", "Value", "Used#", "Limit#", "Per#", "Mode", "State")
	for _, c := range counters {
		state := "admits"
		if c.Refusing {
			state = "refuses"
		}
		if c.RetryAfterSeconds > 0 {
			state += " for " + duration.Format(time.Duration(c.RetryAfterSeconds)*time.Second)
		}
		t.AddRow(cmp.Or(c.Chain, "(all)"), c.Name, string(c.Kind), c.Value, report.FormatNumber(c.Used), report.FormatNumber(c.Limit),
			duration.Format(time.Duration(c.PerSeconds*float64(time.Second))), formatMode(c.Shadow), state)
	}
	return t
}
