package simulation

import (
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/login"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/ratelimit"
	"github.com/weir/weir/sms"
)

// A defence is a configuration of the guards, and the attacker's ability to solve captchas.
type defence struct {
	name              string
	addressLimitOnly  bool // replace the presets with a limit of 10 requests per minute per address
	hasVerifier       bool
	attackerSolves    bool
	loginCaptchaAfter int // login.Config.ServiceCaptchaAfter; zero means the default
}

// The indexes of [defences].
const (
	addressLimit = iota
	noCaptcha
	unsolvedCaptcha
	solvedCaptcha
)

var defences = []defence{
	addressLimit:    {name: "10 a minute per address", addressLimitOnly: true},
	noCaptcha:       {name: "weir, no captcha"},
	unsolvedCaptcha: {name: "weir, attacker cannot solve", hasVerifier: true},
	solvedCaptcha:   {name: "weir, attacker solves", hasVerifier: true, attackerSolves: true},
}

const (
	sendPath   = "/send"
	verifyPath = "/verify"
	loginPath  = "/login"
)

// formatSecret returns a correct or wrong SMS code, password or captcha answer.
func formatSecret(isCorrect bool) string {
	if isCorrect {
		return weirtest.CorrectAnswer
	}
	return "wrong"
}

func encodePhoneForm(phone int) string { return "phone=" + strconv.Itoa(phone) }

func encodeLoginForm(account string, isCorrect bool) string {
	return "username=" + account + "&secret=" + formatSecret(isCorrect)
}

// A testServer has the three endpoints, each behind its own chain.
type testServer struct {
	http.ServeMux
	clock        *testenv.Clock
	handlerCalls int
}

func newTestServer(t *testing.T, d defence) *testServer {
	s := &testServer{clock: testenv.NewClock(weirtest.StartTime)}
	engine := weirtest.NewEngine(t, middleware.Config{Clock: s.clock.Now})
	var verifier captcha.Verifier
	if d.hasVerifier {
		verifier = weirtest.FakeVerifier{}
	}
	successStatuses := []int{http.StatusOK}
	smsConfig := sms.Config{Region: "CN", DailyBudget: dailyBudget, Verifier: verifier, SuccessStatuses: successStatuses}
	loginConfig := login.Config{Verifier: verifier, SuccessStatuses: successStatuses, ServiceCaptchaAfter: d.loginCaptchaAfter}
	for path, guards := range map[string][]middleware.Guard{
		sendPath:   sms.Guards(smsConfig),
		verifyPath: sms.VerifyGuards(smsConfig),
		loginPath:  login.Guards(loginConfig),
	} {
		if d.addressLimitOnly {
			guards = []middleware.Guard{ratelimit.Window{Name: "address", Key: keyfunc.IP, Limit: 10, Per: time.Minute}}
		}
		s.Handle(path, weirtest.NewChain(t, engine, path, guards...).Handler(http.HandlerFunc(s.serveAdmitted)))
	}
	return s
}

func (s *testServer) serveAdmitted(w http.ResponseWriter, r *http.Request) {
	s.handlerCalls++
	if r.URL.Path != sendPath && r.PostFormValue("secret") != weirtest.CorrectAnswer {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	w.WriteHeader(http.StatusOK)
}

// A client posts forms to a testServer.
type client struct {
	server                        *testServer
	addr                          string
	solvesCaptchas, storesCookies bool
	drawCaptchaError              func() bool // reports whether the next answer is wrong; nil means never

	cookie        string
	wasChallenged bool
}

// postForm reports whether the request reached the handler. A client that solves
// captchas retries with an answer for as long as the response is a challenge.
func (c *client) postForm(path, form string) (admitted bool) {
	for answer := ""; ; {
		r := weirtest.NewRequest(c.addr, "POST "+path, form, "Content-Type", "application/x-www-form-urlencoded")
		if answer != "" {
			r.Header.Set(captcha.Header, answer)
		}
		if c.cookie != "" {
			r.Header.Set("Cookie", c.cookie)
		}
		callsBefore := c.server.handlerCalls
		response := weirtest.Send(c.server, r)
		if cookie := response.Header().Get("Set-Cookie"); cookie != "" && c.storesCookies {
			c.cookie, _, _ = strings.Cut(cookie, ";")
		}
		if !c.solvesCaptchas || !strings.HasPrefix(response.ProblemCode, "captcha_") {
			return c.server.handlerCalls > callsBefore
		}
		c.wasChallenged, answer = true, formatSecret(c.drawCaptchaError == nil || !c.drawCaptchaError())
	}
}
