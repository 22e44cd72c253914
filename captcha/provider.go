package captcha

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir/internal/validate"
)

const (
	defaultTimeout   = 5 * time.Second
	maxResponseBytes = 64 << 10
)

// providerClient does not follow redirects, which would send the secret to another host.
var providerClient = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// A providerEndpoint is the URL at which a captcha provider verifies answers.
type providerEndpoint struct {
	url     *url.URL
	timeout time.Duration
}

func newProviderEndpoint(rawURL string, timeout time.Duration) (providerEndpoint, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return providerEndpoint{}, validate.Errorf("URL", "must be an http or https URL, got %q", rawURL)
	}
	timeout = cmp.Or(timeout, defaultTimeout)
	if timeout < time.Millisecond {
		return providerEndpoint{}, validate.Errorf("Timeout", "must be at least 1ms, got %v", timeout)
	}
	return providerEndpoint{url: u, timeout: timeout}, nil
}

// A providerResponse is the JSON body of a provider's response.
type providerResponse interface {
	// hasResult reports whether the body has the members of a result or of an error.
	hasResult() bool
}

// postForm sends form, decodes the body into response, and returns the result of validateResponse.
func (e providerEndpoint) postForm(ctx context.Context, form url.Values, response providerResponse,
	validateResponse func() error) error {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	resp, err := providerClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxResponseBytes))
	if err != nil {
		return fmt.Errorf("reading the provider's response: %w", err)
	}
	var statusErr error
	switch resp.StatusCode {
	case http.StatusOK:
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge: // a client's token can cause these
		statusErr = newWrongAnswerError("the provider returned status %d", resp.StatusCode)
	default: // a firewall or a proxy may have sent it, so it is not a strike
		return fmt.Errorf("the provider returned status %d", resp.StatusCode)
	}
	if json.Unmarshal(body, response) == nil && response.hasResult() {
		return cmp.Or(validateResponse(), statusErr) // the body of a 400 may report an invalid secret
	}
	return cmp.Or(statusErr, errors.New("the provider's response is not JSON with a result"))
}

func newWrongAnswerError(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrWrong, fmt.Sprintf(format, args...))
}

// validateCredential also detects the trailing newline of a value that was read from a file.
func validateCredential(field, value string) error {
	switch {
	case value == "":
		return validate.Errorf(field, "is not set")
	case strings.TrimSpace(value) != value:
		return validate.Errorf(field, "has leading or trailing white space")
	}
	return nil
}
