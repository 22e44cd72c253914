package simulation

import (
	"strconv"
	"time"
)

// A scenario is the endpoint that the ordinary users call, and an optional attack
// on it. The attacker stores no cookies and ignores Retry-After.
type scenario struct {
	name       string
	isLogin    bool // false for SMS
	isTargeted bool // the attack uses one user's phone or account
	// isUndetected exempts the scenario from the minimum share of requests
	// stopped. docs/simulation.md explains why the guards do not detect it.
	isUndetected bool

	requestCount, addrCount int // of the attacker
	startsAt, duration      time.Duration
	newFormFunc             func(randomSource, []*user) formFunc
}

// A formFunc returns the body of the attacker's request with that index.
type formFunc func(index int) string

const (
	loginWithoutAttack = "Login, no attack"
	credentialStuffing = "Credential stuffing"
)

var scenarios = []scenario{
	{name: "SMS, no attack"},
	{name: loginWithoutAttack, isLogin: true},
	{name: "SMS bombing of one phone", isTargeted: true,
		requestCount: 5000, addrCount: 1000, startsAt: 10 * time.Hour, duration: 6 * time.Hour, newFormFunc: useVictimPhone},
	{name: "SMS pumping of five ranges",
		requestCount: 10_000, addrCount: 500, startsAt: time.Hour, duration: 8 * time.Hour, newFormFunc: useFiveRanges},
	{name: "Low-rate SMS, one address",
		requestCount: 2 * 24 * 60, addrCount: 1, duration: 24 * time.Hour, newFormFunc: useRandomPhones},
	{name: "Low-rate SMS, many addresses", isUndetected: true,
		requestCount: 2 * 24 * 60, addrCount: 1000, duration: 24 * time.Hour, newFormFunc: useRandomPhones},
	{name: credentialStuffing, isLogin: true,
		requestCount: 20_000, addrCount: 2000, startsAt: 12 * time.Hour, duration: 4 * time.Hour, newFormFunc: useLeakedAccounts},
	{name: "Brute force on one account", isLogin: true, isTargeted: true,
		requestCount: 10_000, addrCount: 1000, duration: 24 * time.Hour, newFormFunc: useVictimAccount},
}

func useVictimPhone(_ randomSource, users []*user) formFunc {
	return func(int) string { return encodePhoneForm(getVictim(users).phone) }
}

// useFiveRanges rotates among five sequences of 2,000 consecutive mobile numbers
// in the service's country. They start at random numbers, so a sequence can
// overlap two of the guards' ranges.
func useFiveRanges(random randomSource, _ []*user) formFunc {
	var firstPhones [5]int
	for i := range firstPhones {
		firstPhones[i] = random.drawPhone()
	}
	return func(i int) string { return encodePhoneForm(firstPhones[i%len(firstPhones)] + i/len(firstPhones)) }
}

func useRandomPhones(random randomSource, _ []*user) formFunc {
	return func(int) string {
		phone := random.drawPhone()
		return encodePhoneForm(phone)
	}
}

// useLeakedAccounts tries each account once. One account in 10 belongs to a
// simulated user, and one password in 200 is correct.
func useLeakedAccounts(random randomSource, users []*user) formFunc {
	return func(i int) string {
		account := "leaked" + strconv.Itoa(i)
		if i%10 == 0 {
			account = users[i/10].account
		}
		return encodeLoginForm(account, random.drawBool(0.5))
	}
}

func useVictimAccount(_ randomSource, users []*user) formFunc {
	return func(int) string { return encodeLoginForm(getVictim(users).account, false) }
}

// An attempt is one of the attacker's requests.
type attempt struct {
	sentAt           time.Duration // since midnight
	addr, path, form string
}

// generateAttempts spaces the requests evenly, with jitter, and rotates the addresses.
func (s scenario) generateAttempts(random randomSource, users []*user) []attempt {
	if s.requestCount == 0 {
		return nil
	}
	path := sendPath
	if s.isLogin {
		path = loginPath
	}
	addrs, encodeForm := random.drawAddrs(s.addrCount), s.newFormFunc(random, users)
	interval := s.duration / time.Duration(s.requestCount)
	attempts := make([]attempt, s.requestCount)
	for i := range attempts {
		sentAt := s.startsAt + time.Duration(i)*interval + random.drawDuration(0, interval)
		attempts[i] = attempt{sentAt, addrs[i%len(addrs)], path, encodeForm(i)}
	}
	return attempts
}
