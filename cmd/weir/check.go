package main

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy"
)

type checkOutput struct {
	Valid  bool               `json:"valid"`
	Errors policy.Mistakes    `json:"mistakes"`
	Routes []routeDescription `json:"routes"`
	// Unrouted are the chains that no route uses. A Go program can mount them.
	Unrouted []routeDescription `json:"unrouted"`
}

type routeDescription struct {
	Match  string             `json:"match,omitempty"`
	Chain  string             `json:"chain"`
	Guards []guardDescription `json:"guards"`
}

type guardDescription struct {
	Name string `json:"name"`
	Kind string `json:"kind"`
	// Chain owns the guard's counters.
	Chain    string `json:"chain"`
	Settings string `json:"settings"`
	Shadow   bool   `json:"shadow"`
}

func newCheckCommand() *cobra.Command {
	var printer resultPrinter
	var requireSecrets bool
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy, and list the guards of each route",
		Long: `Validate a policy, and list the guards of each route in evaluation order.
Each error is printed as "file:line: message", and the exit status is 1.`,
		Args: requireArgs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := checkPolicy(args[0], requireSecrets)
			if err != nil && !printer.asJSON {
				return err
			}
			return errors.Join(err, printer.printResult(cmd, result, result.formatText()))
		},
	}
	cmd.Flags().BoolVar(&requireSecrets, "secrets", false, "also require the secrets that the policy references to be set")
	printer.addJSONFlag(cmd)
	return cmd
}

func checkPolicy(path string, requireSecrets bool) (checkOutput, error) {
	result := checkOutput{Errors: policy.Mistakes{}, Routes: []routeDescription{}, Unrouted: []routeDescription{}}
	engine, err := middleware.New(middleware.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return result, err
	}
	defer engine.Close()
	p, err := policy.Load(engine, path, policy.Config{FakeSecrets: !requireSecrets, CookieOverride: true})
	if err != nil {
		if !errors.As(err, &result.Errors) {
			result.Errors = policy.Mistakes{{File: path, Message: err.Error()}}
		}
		return result, err
	}
	result.Valid = true
	var routedChains []string
	for _, route := range p.Routes() {
		description := describeRoute(route.Pattern, route.Chain)
		result.Routes, routedChains = append(result.Routes, description), append(routedChains, description.Chain)
		for _, g := range description.Guards {
			routedChains = append(routedChains, g.Chain)
		}
	}
	for _, chain := range p.Chains() {
		if !slices.Contains(routedChains, chain.Name()) {
			result.Unrouted = append(result.Unrouted, describeRoute("", chain))
		}
	}
	return result, nil
}

func describeRoute(pattern string, chain *middleware.Chain) routeDescription {
	route := routeDescription{Match: pattern, Chain: "none", Guards: []guardDescription{}}
	if chain == nil {
		return route
	}
	route.Chain = chain.Name()
	for _, g := range chain.Guards() {
		kind, settings := policy.Describe(g.Guard)
		route.Guards = append(route.Guards, guardDescription{g.Name, kind, g.Chain, settings, g.Shadow})
	}
	return route
}

func (c checkOutput) formatText() string {
	var tables []*report.Table
	for _, route := range slices.Concat(c.Routes, c.Unrouted) {
		t := report.NewTable(cmp.Or(route.Match, "(no route)")+" → "+route.Chain, "Guard", "Kind", "Mode", "Settings")
		for _, g := range route.Guards {
			t.AddRow(g.Name, g.Kind, formatMode(g.Shadow), g.Settings)
		}
		if len(route.Guards) == 0 {
			t.AddRow("-", "-", "exempt", "")
		}
		tables = append(tables, t)
	}
	conclusion := "\nThe policy is valid.\n"
	if len(c.Routes) == 0 {
		conclusion = "\nThe policy has no routes, so \"weir serve\" refuses it. It is valid for a Go program that mounts its chains.\n"
	} else if !slices.ContainsFunc(c.Routes, func(r routeDescription) bool { return r.Match == "/" }) {
		conclusion = "\nThe policy is valid. A request that matches no route passes unguarded.\n"
	}
	return formatTables(tables...) + conclusion
}
