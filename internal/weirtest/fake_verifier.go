package weirtest

import (
	"context"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/middleware"
)

// CorrectAnswer is the only answer that [FakeVerifier] accepts.
const CorrectAnswer = "solved"

// FakeVerifier replaces a captcha provider.
type FakeVerifier struct{}

// Method implements [captcha.Verifier].
func (FakeVerifier) Method(*middleware.Engine) (captcha.Method, error) {
	return captcha.Method{Kind: "puzzle", Fields: []string{"captcha"}, Remote: true,
		Verify: func(_ context.Context, a captcha.Answer) (captcha.Ticket, error) {
			if a.Values[0] != CorrectAnswer {
				return captcha.Ticket{}, captcha.ErrWrong
			}
			return captcha.Ticket{}, nil
		}}, nil
}
