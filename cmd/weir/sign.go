package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weir/weir/antireplay"
)

type signCommand struct {
	keyID, scheme, tag, method    string
	data, headers, coveredHeaders []string
	secret                        secretSource
}

type signOutput struct {
	Method  string      `json:"method"`
	URL     string      `json:"url"`
	Headers http.Header `json:"headers"`
	Curl    string      `json:"curl"`
}

func newSignCommand() *cobra.Command {
	var s signCommand
	var printer resultPrinter
	cmd := &cobra.Command{
		Use:   "sign --key-id ID URL",
		Short: "Print a signed curl command",
		Long: `Print a curl command for a route that a signature guard protects. It is valid once,
within the guard's max_age. The key's secret is read from $WEIR_SIGNING_SECRET.`,
		Example: `  weir sign --key-id acme --data '{"sku":7}' https://api.example.com/orders | sh`,
		Args:    requireArgs(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			result, err := s.signRequest(args[0])
			if err != nil {
				return err
			}
			return printer.printResult(cmd, result, result.Curl+"\n")
		},
	}
	cmd.Flags().StringVarP(&s.keyID, "key-id", "k", "", "the key's `ID`")
	cobra.CheckErr(cmd.MarkFlagRequired("key-id"))
	cmd.Flags().StringVar(&s.scheme, "scheme", "rfc9421", "the guard's `SCHEME`: rfc9421 or plain")
	cmd.Flags().StringVarP(&s.method, "request", "X", "", "the `METHOD` (default GET, or POST with --data)")
	cmd.Flags().StringArrayVarP(&s.data, "data", "d", nil, "the `BODY`, or @FILE; several are joined by &")
	cmd.Flags().StringArrayVarP(&s.headers, "header", "H", nil, "a `HEADER`, as 'Name: value'; may be repeated")
	cmd.Flags().StringSliceVar(&s.coveredHeaders, "cover", nil, "the `NAMES` of additional headers that rfc9421 signs")
	cmd.Flags().StringVar(&s.tag, "tag", "", "the `TAG` that the guard's rfc9421 scheme requires")
	s.secret.addFileFlag(cmd, "secret-file", "WEIR_SIGNING_SECRET", "the key's secret")
	printer.addJSONFlag(cmd)
	return cmd
}

func (s *signCommand) signRequest(target string) (signOutput, error) {
	secret, err := s.secret.readSecret()
	if err != nil {
		return signOutput{}, err
	}
	if secret == "" {
		return signOutput{}, s.secret.wrapError(errors.New("the signing secret is not set"))
	}
	credentials := antireplay.Credentials{KeyID: s.keyID, Secret: []byte(secret)}
	switch strings.ToLower(s.scheme) {
	case "rfc9421":
		credentials.Scheme = antireplay.RFC9421{Tag: s.tag, Headers: s.coveredHeaders}
	case "plain":
		credentials.Scheme = antireplay.Plain{}
	default:
		return signOutput{}, fmt.Errorf("--scheme must be rfc9421 or plain, got %q", s.scheme)
	}
	r, err := s.buildRequest(target)
	if err == nil {
		err = credentials.Sign(r)
	}
	if err != nil {
		return signOutput{}, err
	}
	return signOutput{r.Method, r.URL.String(), r.Header, s.formatCurlCommand(r)}, nil
}

// buildBody returns the body that curl will send for s.data.
func (s *signCommand) buildBody() (_ []byte, err error) {
	var parts [][]byte
	for _, data := range s.data {
		if data == "@-" {
			return nil, errors.New("--data @- is not supported, because curl cannot read standard input again; use --data @FILE")
		}
		part := []byte(data)
		if path, ok := strings.CutPrefix(data, "@"); ok {
			if part, err = os.ReadFile(path); err != nil {
				return nil, err
			}
		}
		if len(part) == 0 && len(s.data) > 1 { // curl 7.88 adds & after an empty first value, and 8.23 does not
			return nil, errors.New("--data must not be empty if it is repeated")
		}
		parts = append(parts, part)
	}
	return bytes.Join(parts, []byte("&")), nil
}

func (s *signCommand) buildRequest(target string) (*http.Request, error) {
	if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" {
		return nil, fmt.Errorf("%q is not a URL such as https://api.example.com/orders", target)
	}
	body, err := s.buildBody()
	if err != nil {
		return nil, err
	}
	method := http.MethodGet
	if len(s.data) > 0 {
		method = http.MethodPost
	}
	r, err := http.NewRequest(strings.ToUpper(cmp.Or(s.method, method)), target, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(r.URL.RawQuery, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return nil, fmt.Errorf("the query %q has a space or a non-ASCII character; percent-encode it", r.URL.RawQuery)
	}
	for _, header := range s.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok || strings.ContainsAny(header, "\r\n") {
			return nil, fmt.Errorf("--header %q is not of the form 'Name: value'", header)
		}
		r.Header.Add(strings.TrimSpace(name), strings.TrimSpace(value))
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	// Otherwise curl would add a Content-Type that the signature does not cover.
	if len(s.data) > 0 && r.Header.Get("Content-Type") == "" {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		if json.Valid(body) {
			r.Header.Set("Content-Type", "application/json")
		}
	}
	return r, nil
}

// formatCurlCommand returns a command that sends the URL and the body exactly as they were signed.
func (s *signCommand) formatCurlCommand(r *http.Request) string {
	method := "-X " + quoteShellWord(r.Method)
	if r.Method == http.MethodHead {
		method = "--head"
	}
	lines := []string{"curl --globoff --path-as-is " + method + " " + quoteShellWord(r.URL.String())}
	for _, name := range slices.Sorted(maps.Keys(r.Header)) {
		for _, value := range r.Header[name] {
			lines = append(lines, "-H "+quoteShellWord(name+": "+value))
		}
	}
	for _, data := range s.data {
		lines = append(lines, "--data-binary "+quoteShellWord(data))
	}
	return strings.Join(lines, " \\\n  ")
}

var safeWordPattern = regexp.MustCompile(`^[\w@./:-]+$`)

// quoteShellWord quotes text as one argument for a POSIX shell.
func quoteShellWord(text string) string {
	if safeWordPattern.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
