package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/cmd/weir/internal/accesslog"
	"github.com/weir/weir/cmd/weir/internal/logreplay"
	"github.com/weir/weir/cmd/weir/internal/report"
	"github.com/weir/weir/cmd/weir/internal/suggest"
)

const logHelp = `

A LOG is in the common or combined format, or in the JSON format of nginx or Caddy,
and may be gzipped. With - or no LOG, standard input is read. Files may be in any
order, and a line may be up to 100,000 lines out of order.`

const (
	// softMemoryLimit keeps the process under 300 MB, unless the live counters need more.
	softMemoryLimit = 220 << 20
	defaultMaxKeys  = 1_000_000
	bytesPerKey     = 128
)

func newReplayCommand() *cobra.Command {
	var l logCommand
	var config logreplay.Config
	cmd := &cobra.Command{
		Use:   "replay --policy FILE [LOG...]",
		Short: "Report what a policy would have refused and banned",
		Long: `Evaluate a policy on access logs, with their timestamps as the clock, and report what
would have been refused and banned. Shadow mode is ignored, and secrets need not be
set. Guards that need data which the logs lack are listed as not evaluated.` + logHelp,
		Example: `  weir replay --policy policy.yaml /var/log/nginx/access.log*
  weir replay --policy policy.yaml --html report.html access.log.gz`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if config.MaxKeys < 1 || config.MaxKeys > math.MaxInt32 {
				return fmt.Errorf("--max-keys must be from 1 to %d, got %d", math.MaxInt32, config.MaxKeys)
			}
			limitMemory(softMemoryLimit + bytesPerKey*int64(max(0, config.MaxKeys-defaultMaxKeys)))
			config.TopClientCount = int(l.topClientCount)
			return l.analyzeLogs(cmd, args, func(log *accesslog.Log) (analysisResult, error) { return logreplay.Run(log, config) })
		},
	}
	addPolicyFlag(cmd, &config.PolicyPath, true)
	cmd.Flags().IntVar(&config.MaxKeys, "max-keys", defaultMaxKeys, "the maximum number of live counters")
	l.addReportFlags(cmd)
	return cmd
}

func newSuggestCommand() *cobra.Command {
	var l logCommand
	var config suggest.Config
	var outputPath string
	cmd := &cobra.Command{
		Use:   "suggest [LOG...]",
		Short: "Measure each route's rates, and generate a policy for them",
		Long: `Group the paths in access logs into routes, measure each client's request rate on
each route, and print a policy in shadow mode with limits just above typical rates.` + logHelp,
		Example: "  weir suggest --out policy.yaml /var/log/nginx/access.log*",
		RunE: func(cmd *cobra.Command, args []string) error {
			if config.Per < time.Second || config.Per > time.Hour {
				return fmt.Errorf("--per must be from 1s to 1h, got %v", config.Per)
			}
			if _, err := os.Stat(outputPath); err == nil {
				return fmt.Errorf("--out: %s exists; remove it or specify another file", outputPath)
			}
			limitMemory(softMemoryLimit)
			config.TopClientCount = int(l.topClientCount)
			return l.analyzeLogs(cmd, args, func(log *accesslog.Log) (analysisResult, error) {
				result, err := suggest.Run(log, config)
				if err == nil && outputPath != "" {
					err = os.WriteFile(outputPath, []byte(result.Policy), 0o666)
				}
				return result, err
			})
		},
	}
	addDurationFlag(cmd, &config.Per, "per", time.Minute, "the window length of the measured rates and the suggested limits")
	cmd.Flags().StringSliceVar(&config.TrustedProxies, "trusted-proxies", nil,
		"the `RANGES` whose logged X-Forwarded-For identifies the client")
	cmd.Flags().StringVarP(&outputPath, "out", "o", "", "also write the policy to a new `FILE`")
	l.addReportFlags(cmd)
	return cmd
}

func limitMemory(limitBytes int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limitBytes)
	}
}

type analysisResult interface{ BuildReport() report.Report }

// A logCommand is the common part of replay and suggest.
type logCommand struct {
	resultPrinter
	htmlPath       string
	topClientCount uint16
}

func (l *logCommand) addReportFlags(cmd *cobra.Command) {
	l.addJSONFlag(cmd)
	cmd.Flags().StringVar(&l.htmlPath, "html", "", "also write a report with charts to `FILE`")
	cmd.Flags().Uint16Var(&l.topClientCount, "top", 10, "list the top `N` clients")
}

func (l *logCommand) analyzeLogs(cmd *cobra.Command, paths []string, analyze func(*accesslog.Log) (analysisResult, error)) error {
	if len(paths) == 0 {
		if isTerminal(cmd.InOrStdin()) {
			return errors.New("specify a log file, or pipe a log to standard input")
		}
		paths = []string{"-"}
	}
	if err := l.validateHTMLPath(); err != nil {
		return err
	}
	log, err := accesslog.Open(paths, cmd.InOrStdin())
	if err != nil {
		return err
	}
	defer log.Close()
	stopProgress := showProgress(cmd.ErrOrStderr(), log)
	result, err := analyze(log)
	stopProgress()
	if err != nil {
		return err
	}
	doc := result.BuildReport()
	if l.asJSON {
		fmt.Fprint(cmd.ErrOrStderr(), report.Report{Warnings: doc.Warnings}.FormatText())
	}
	if err := l.printResult(cmd, result, doc.FormatText()); err != nil || l.htmlPath == "" {
		return err
	}
	var page bytes.Buffer
	if err := doc.WriteHTML(&page); err != nil {
		return err
	}
	return os.WriteFile(l.htmlPath, page.Bytes(), 0o666)
}

// validateHTMLPath stops `--html access.log*` from overwriting the first log.
func (l *logCommand) validateHTMLPath() error {
	info, err := os.Stat(l.htmlPath)
	hasContent := err == nil && info.Mode().IsRegular() && info.Size() > 0
	if ext := strings.ToLower(filepath.Ext(l.htmlPath)); hasContent && ext != ".html" && ext != ".htm" {
		return fmt.Errorf("--html would overwrite %s, which is not an HTML file", l.htmlPath)
	}
	return nil
}

// isTerminal is also true for the null device, which is harmless here.
func isTerminal(stream any) bool {
	file, _ := stream.(*os.File) // Stat returns an error if file is nil
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}

func showProgress(w io.Writer, log *accesslog.Log) (stop func()) {
	if !isTerminal(w) {
		return func() {}
	}
	done := make(chan struct{})
	go func() {
		for ticks := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-ticks:
			}
			bytesRead, totalBytes := log.Progress()
			line := "Read " + report.FormatNumber(bytesRead/1e6) + " MB"
			if totalBytes > 0 {
				line += ", " + report.FormatPercent(min(bytesRead, totalBytes), totalBytes)
			}
			fmt.Fprintf(w, "\r%-30s", line)
		}
	}()
	return func() {
		done <- struct{}{}
		fmt.Fprintf(w, "\r%30s\r", "")
	}
}
