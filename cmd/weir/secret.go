package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A secretSource reads a secret from an environment variable or a file. No flag takes
// the secret itself, because other users of the machine can read command lines.
type secretSource struct{ envName, flagName, path string }

func (s *secretSource) addFileFlag(cmd *cobra.Command, flagName, envName, description string) {
	s.envName, s.flagName = envName, flagName
	usage := fmt.Sprintf("read %s from `FILE` (or $%[2]s_FILE) instead of $%[2]s", description, envName)
	cmd.Flags().StringVar(&s.path, flagName, "", usage)
}

// readSecret returns the secret without trailing line breaks, or "" if it is not set.
func (s *secretSource) readSecret() (string, error) {
	path := cmp.Or(s.path, os.Getenv(s.envName+"_FILE"))
	if path == "" {
		return strings.TrimRight(os.Getenv(s.envName), "\r\n"), nil
	}
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	secret := strings.TrimRight(string(data), "\r\n")
	if err == nil && secret == "" {
		err = fmt.Errorf("%s is empty", path)
	}
	return secret, err
}

// wrapError adds the names of the variable and the flag to an error about the secret.
func (s *secretSource) wrapError(err error) error {
	return fmt.Errorf("%w (set $%s or --%s)", err, s.envName, s.flagName)
}
