package simulation

import (
	"flag"
	"slices"
	"sync"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
)

var (
	seed   = flag.Uint64("seed", 1, "random seed; docs/simulation.md has the results of seed 1")
	update = flag.Bool("update", false, "write the tables into docs/simulation.md")
)

func TestADayOfTraffic(t *testing.T) {
	if testenv.RaceEnabled {
		t.Skip("each simulation runs on one goroutine, and takes ten times as long under the race detector")
	}
	var rows []row
	for _, s := range scenarios {
		r := row{s, runScenario(t, s, defences...)}
		checkThresholds(t, r)
		rows = append(rows, r)
	}
	if *seed != 1 {
		t.Log("\n" + formatStoppedTable(rows) + formatUsersTable(rows))
		return
	}
	checkDocsTables(t, map[string]string{
		"stopped":   formatStoppedTable(rows),
		"users":     formatUsersTable(rows),
		"threshold": compareCaptchaThresholds(t, rows),
	})
}

// A row is a scenario and its results, indexed like [defences].
type row struct {
	scenario
	results []result
}

// A result holds the counts from one scenario under one defence.
type result struct {
	attackRequests int
	// admittedAttackRequests reached the handler, and so sent a message or tested a password.
	admittedAttackRequests int
	// refusedUsers got a refusal other than a captcha or the cooldown after their own message.
	refusedUsers int
	// challengedUsers got at least one captcha.
	challengedUsers int
	// victimRefused is true if the attack is targeted and its victim is among refusedUsers.
	victimRefused bool
}

func (r result) stoppedPercent() float64 {
	return 100 * float64(r.attackRequests-r.admittedAttackRequests) / float64(r.attackRequests)
}

func (r result) refusedPercent() float64    { return 100 * float64(r.refusedUsers) / userCount }
func (r result) challengedPercent() float64 { return 100 * float64(r.challengedUsers) / userCount }

// runScenario simulates s under each defence in parallel.
func runScenario(t *testing.T, s scenario, defences ...defence) []result {
	results := make([]result, len(defences))
	var wg sync.WaitGroup
	for i, d := range defences {
		server := newTestServer(t, d)
		wg.Go(func() { results[i] = simulateDay(server, s, d.attackerSolves) })
	}
	wg.Wait()
	return results
}

func simulateDay(server *testServer, s scenario, attackerSolves bool) result {
	users := newUsers(*seed, server)
	var actors []actor
	for _, u := range users {
		if s.isLogin {
			actors = append(actors, actor{u.arrivesAt, u.signInByPassword})
		} else {
			actors = append(actors, actor{u.arrivesAt, u.signInByPhone})
		}
	}
	attempts := s.generateAttempts(newRandomSource(*seed, 1), users)
	r := result{attackRequests: len(attempts)}
	if len(attempts) > 0 {
		actors = append(actors, actor{attempts[0].sentAt, func(sleep sleepFunc) {
			for i, a := range attempts {
				sleep(a.sentAt - attempts[max(i-1, 0)].sentAt)
				attacker := client{server: server, addr: a.addr, solvesCaptchas: attackerSolves}
				if attacker.postForm(a.path, a.form) {
					r.admittedAttackRequests++
				}
			}
		}})
	}
	runActors(server.clock, actors)

	r.victimRefused = s.isTargeted && getVictim(users).wasRefused
	for _, u := range users {
		if u.wasRefused {
			r.refusedUsers++
		}
		if u.wasChallenged {
			r.challengedUsers++
		}
	}
	return r
}

func checkThresholds(t *testing.T, r row) {
	t.Helper()
	for i := noCaptcha; i <= solvedCaptcha; i++ {
		got, name := r.results[i], r.name+"; "+defences[i].name
		if got.refusedPercent() > 0.1 {
			t.Errorf("%s: %.2f%% of users were refused, expected at most 0.1%%", name, got.refusedPercent())
		}
		// An attacker who exhausts a phone's quota locks out its owner.
		if expected := r.isTargeted && !r.isLogin && i != unsolvedCaptcha; got.victimRefused != expected {
			t.Errorf("%s: victimRefused is %v, expected %v", name, got.victimRefused, expected)
		}
	}
	if r.requestCount == 0 || r.isUndetected {
		return
	}
	if got := r.results[unsolvedCaptcha].stoppedPercent(); got < 99 {
		t.Errorf("%s: stopped %.2f%% if the attacker cannot solve captchas, expected at least 99%%", r.name, got)
	}
	if got := r.results[solvedCaptcha].stoppedPercent(); got < 95 && !r.isLogin {
		t.Errorf("%s: stopped %.2f%% if the attacker solves captchas, expected at least 95%%", r.name, got)
	}
}

// compareCaptchaThresholds returns a table of the results with the default
// login.Config.ServiceCaptchaAfter, which are in rows, and with a higher value.
func compareCaptchaThresholds(t *testing.T, rows []row) string {
	findRow := func(name string) row { return rows[slices.IndexFunc(rows, func(r row) bool { return r.name == name })] }
	noAttack, stuffing := findRow(loginWithoutAttack), findRow(credentialStuffing)
	raised := defence{hasVerifier: true, loginCaptchaAfter: 150}
	noAttackRaised, stuffingRaised := runScenario(t, noAttack.scenario, raised)[0], runScenario(t, stuffing.scenario, raised)[0]
	return formatHeader("`ServiceCaptchaAfter`", "Users challenged, no attack", "Stuffing stopped, attacker cannot solve") +
		formatLine("the default",
			formatChallenged(noAttack.results[unsolvedCaptcha]), formatStopped(stuffing.results[unsolvedCaptcha])) +
		formatLine("150", formatChallenged(noAttackRaised), formatStopped(stuffingRaised))
}
