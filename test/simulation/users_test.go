package simulation

import (
	"math"
	"strconv"
	"time"
)

// The ordinary users of one endpoint in one day.
const (
	userCount = 5000

	campusUserCount     = 300 // share one address, from 08:00 to 22:00
	classUserCount      = 30  // the campus users who all sign in within ten minutes
	carrierAddrCount    = 35  // NAT addresses of mobile carriers
	usersPerCarrierAddr = 20

	localRangeCount  = 300 // ranges of 10,000 phone numbers in the service's city
	localUserPercent = 70  // users with a number in those ranges

	// dailyBudget is about twice the number of messages that the users need.
	dailyBudget = 12_000
)

// hourWeights is the relative arrival rate in each hour of the day.
var hourWeights = [24]int{2, 1, 1, 1, 1, 1, 2, 3, 5, 6, 6, 6, 7, 6, 5, 5, 5, 5, 6, 7, 8, 8, 6, 4}

// A user is a legitimate client. It stores cookies, solves captchas, and stops
// after a refusal.
type user struct {
	client
	randomSource
	arrivesAt  time.Duration // since midnight
	phone      int
	account    string
	wasRefused bool
}

func newUsers(seed uint64, server *testServer) []*user {
	random := newRandomSource(seed, 0)
	var weightedHours []time.Duration
	for hour, weight := range hourWeights {
		for range weight {
			weightedHours = append(weightedHours, time.Duration(hour)*time.Hour)
		}
	}
	localRanges := make([]int, localRangeCount)
	for i := range localRanges {
		localRanges[i] = random.drawPhone() / 10_000 * 10_000
	}
	campusAddr, carrierAddrs := random.drawAddr(), random.drawAddrs(carrierAddrCount)

	users := make([]*user, userCount)
	for i := range users {
		u := &user{randomSource: newRandomSource(seed, uint64(100+i)), account: "user" + strconv.Itoa(i),
			arrivesAt: drawElement(random, weightedHours) + random.drawDuration(0, time.Hour), phone: random.drawPhone()}
		u.client = client{server: server, addr: random.drawAddr(), solvesCaptchas: true, storesCookies: true,
			drawCaptchaError: func() bool { return u.drawBool(8) }}
		if random.drawBool(localUserPercent) { // ranges with a lower index are older, and have more users
			u.phone = localRanges[int(math.Pow(random.Float64(), 1.5)*localRangeCount)] + random.IntN(10_000)
		}
		switch {
		case i < classUserCount:
			u.addr, u.arrivesAt = campusAddr, 14*time.Hour+random.drawDuration(0, 10*time.Minute)
		case i < campusUserCount:
			u.addr, u.arrivesAt = campusAddr, random.drawDuration(8*time.Hour, 22*time.Hour)
		case i < campusUserCount+carrierAddrCount*usersPerCarrierAddr:
			u.addr = carrierAddrs[i%carrierAddrCount]
		}
		users[i] = u
	}
	getVictim(users).arrivesAt = 15 * time.Hour // during each targeted attack
	return users
}

// getVictim returns the user whose phone or account a targeted attack uses.
func getVictim(users []*user) *user { return users[len(users)-1] }

// signInByPhone requests a code, possibly several times, and submits it.
func (u *user) signInByPhone(sleep sleepFunc) {
	mistypesPhone, resendCount, resendsEarly := u.drawBool(3), u.drawCount(12, 3, 1), u.drawBool(30)
	skipsVerification, wrongCodeCount := u.drawBool(10), u.drawCount(8, 1.5, 0.3)
	phoneForm := encodePhoneForm(u.phone)

	if mistypesPhone { // the last two digits are wrong
		if !u.submitForm(sendPath, encodePhoneForm(u.phone/100*100+(u.phone+1+u.IntN(99))%100)) {
			return
		}
		sleep(u.drawSeconds(30, 120))
	}
	if !u.submitForm(sendPath, phoneForm) {
		return
	}
	for range resendCount {
		if resendsEarly { // two requests during the cooldown, whose refusals do not count
			for range 2 {
				sleep(u.drawSeconds(10, 25))
				u.postForm(sendPath, phoneForm)
			}
		}
		sleep(u.drawSeconds(61, 150))
		if !u.submitForm(sendPath, phoneForm) {
			return
		}
	}
	if skipsVerification {
		return
	}
	for attempt := range wrongCodeCount + 1 {
		sleep(u.drawSeconds(10, 60))
		if !u.submitForm(verifyPath, phoneForm+"&secret="+formatSecret(attempt == wrongCodeCount)) {
			return
		}
	}
}

// signInByPassword submits some wrong passwords, and then the correct one unless
// the user has forgotten it.
func (u *user) signInByPassword(sleep sleepFunc) {
	mistypesAccount, wrongPasswordCount, forgotPassword := u.drawBool(2), u.drawCount(15, 4, 1), u.drawBool(1.5)
	if forgotPassword {
		wrongPasswordCount = 4 + u.IntN(5)
	}
	if mistypesAccount && !u.submitForm(loginPath, encodeLoginForm(u.account+"x", false)) {
		return
	}
	for range wrongPasswordCount {
		if !u.submitForm(loginPath, encodeLoginForm(u.account, false)) {
			return
		}
		sleep(u.drawSeconds(4, 25))
	}
	if !forgotPassword {
		u.submitForm(loginPath, encodeLoginForm(u.account, true))
	}
}

// submitForm calls postForm, and records a refusal in wasRefused.
func (u *user) submitForm(path, form string) (admitted bool) {
	admitted = u.postForm(path, form)
	u.wasRefused = u.wasRefused || !admitted
	return admitted
}
