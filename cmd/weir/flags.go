package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/duration"
)

func requireArgs(minCount, maxCount int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < minCount || len(args) > maxCount {
			return fmt.Errorf("wrong number of arguments, got %d; usage: %s", len(args), cmd.UseLine())
		}
		return nil
	}
}

func addPolicyFlag(cmd *cobra.Command, path *string, required bool) {
	cmd.Flags().StringVarP(path, "policy", "p", "", "the policy `FILE`")
	cobra.CheckErr(cmd.MarkFlagFilename("policy", "yaml", "yml", "json"))
	if required {
		cobra.CheckErr(cmd.MarkFlagRequired("policy"))
	}
}

// A durationFlag accepts the duration format of policy files, and also 0.
type durationFlag time.Duration

func addDurationFlag(cmd *cobra.Command, d *time.Duration, name string, defaultValue time.Duration, usage string) {
	*d = defaultValue
	cmd.Flags().Var((*durationFlag)(d), name, usage)
}

func (f *durationFlag) Type() string   { return "duration" }
func (f *durationFlag) String() string { return duration.Format(time.Duration(*f)) }

func (f *durationFlag) Set(text string) error {
	if text == "0" {
		text = "0s"
	}
	d, err := duration.Parse(text)
	*f = durationFlag(d)
	return err
}
