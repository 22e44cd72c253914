package browser_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
)

// TestShop runs the built example as a black box, on the system clock.
func TestShop(t *testing.T) {
	binary := buildProgram(t, "./examples/shop")
	for name, test := range map[string]func(*testing.T, string){
		"ImageCaptcha": testShopImageCaptcha,
		"AltchaWidget": testShopAltchaWidget,
		"AdminPage":    testShopAdminPage,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, binary)
		})
	}
}

func testShopImageCaptcha(t *testing.T, binary string) {
	page := openSignInPage(t, binary)
	page.saveScreenshot("empty.png")
	page.typeText("#send [name=phone]", "138 0013 8000")
	beforeSend := time.Now()
	page.submitForm("#send", "A code went to +8613800138000.")
	afterSend := time.Now()
	page.waitForText("#send [type=submit]", "Resend in 0:5")
	page.typeText("#verify [name=code]", "wrong")
	page.submitForm("#verify", "The code is wrong")
	page.submitLastCode("+8613800138000")
	page.saveScreenshot("signed-in.png")

	// A reloaded page gets the rest of the one-minute cooldown from Retry-After, and counts it down to zero.
	page.openURL("http://" + page.addr)
	page.typeText("#send [name=phone]", "+86 13800138000")
	page.evaluateScript(`new MutationObserver(([change]) => (window.labels ??= []).push(change.target.textContent))
		.observe(document.querySelector("#send [type=submit]"), {childList: true})`)
	page.evaluateScript(`window.fetch = (original => async (...args) => window.lastResponse = await original(...args))(fetch)`)
	maxDelay := time.Minute - time.Since(afterSend) + time.Second // Retry-After is rounded up
	page.submitForm("#send", "Too many tries")
	minDelay := time.Minute - time.Since(beforeSend)
	seconds, err := strconv.Atoi(page.evaluateScript(`lastResponse.headers.get("Retry-After")`))
	retryDelay := time.Duration(seconds) * time.Second
	if err != nil || retryDelay < minDelay || retryDelay > maxDelay {
		t.Fatalf("Retry-After is %v (%v), expected from %v to %v", retryDelay, err, minDelay, maxDelay)
	}
	page.assertScript("labels[0]", fmt.Sprintf("Resend in %d:%02d", seconds/60, seconds%60))
	time.Sleep(retryDelay)
	page.waitForText("#send [type=submit]", "Send code")
	page.submitForm("#send", "Please solve the captcha")
	page.typeText("#send [name=captcha_answer]", "0")
	page.submitForm("#send", "That was not right")
	page.solveImageCaptcha("#send")
	page.submitForm("#send", "A code went to")
	page.submitLastCode("+8613800138000")

	page.triggerLoginCaptcha()
	page.waitForCondition(`document.querySelector("#login img").naturalWidth > 0`)
	page.clickElement("#login .listen")
	page.waitForCondition(`document.querySelector("#login audio").duration > 1`)
	page.setColorScheme("dark")
	page.assertFitsPhone()
	page.saveScreenshot("phone.png")
	page.solveImageCaptcha("#login")
	page.submitForm("#login", "You are signed in as alice.")

	// HTML in a user name is shown as text.
	page.evaluateScript(`window.fetch = async () => Response.json({signed_in: "<b>alice</b>"})`)
	page.submitForm("#login", "<b>alice</b>")
}

func testShopAltchaWidget(t *testing.T, binary string) {
	policy, err := os.ReadFile(findShopPolicy(t))
	if err != nil {
		t.Fatal(err)
	}
	shortCooldownPolicy := writePolicy(t, strings.Replace(string(policy), "cooldown: 1m", "cooldown: 1s", 1))
	page := openSignInPage(t, binary, "-altcha", testenv.FindNodePackage(t, "altcha"), "-policy", shortCooldownPolicy)
	page.typeText("#send [name=phone]", "13800138000")
	page.submitForm("#send", "A code went to")
	time.Sleep(2 * time.Second) // longer than the cooldown
	page.typeText("#send [name=phone]", "138 0013 8000")
	page.submitForm("#send", "Please solve the captcha")
	page.clickElement("altcha-widget label")
	page.waitForText("altcha-widget", "Verified")
	page.triggerLoginCaptcha()
	page.saveScreenshot("shop.png")
	page.submitForm("#send", "A code went to +8613800138000.")
	page.submitLastCode("+8613800138000")
	page.solveImageCaptcha("#login")
	page.submitForm("#login", "You are signed in as alice.")
}

func testShopAdminPage(t *testing.T, binary string) {
	_, addr := startShop(t, binary, "-policy", findShopPolicy(t))
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr}) }}
	getProducts := func() weirtest.Response {
		return weirtest.Send(proxy, weirtest.NewRequest("127.0.0.1", "/api/products", ""))
	}
	getProducts().AssertAdmitted(t)
	b := openAdminPage(t, buildAdminURL(addr, "/admin"))

	b.typeText("#ban-client", "127.0.0.1")
	b.typeText("#ban-reason", "scraping")
	b.clickElement("#ban-submit")
	b.waitForText("#ban-list", "scraping")
	weirtest.AssertRefusedBy(t, getProducts(), "abuse").AssertStatus(t, http.StatusTooManyRequests, "banned")

	b.typeText("#lookup-value", "127.0.0.1")
	b.clickElement("#lookup-submit")
	b.waitForText("#lookup-result", "Banned, level 1")
	b.saveScreenshot("shop-admin.png")

	b.clickElement("#ban-list .unban")
	b.waitForText("#ban-list", "No client is banned")
	getProducts().AssertAdmitted(t)
}

func findShopPolicy(t *testing.T) string {
	return filepath.Join(testenv.FindRoot(t), "examples", "shop", "policy.yaml")
}

func startShop(t *testing.T, binary string, args ...string) (shop *testenv.Process, addr string) {
	t.Helper()
	addr = testenv.ReserveAddr(t)
	cmd := exec.Command(binary, append(args, "-addr", addr)...)
	cmd.Env = []string{"SHOP_SECRET=" + string(weirtest.Secret), "SHOP_ADMIN_PASSWORD=" + adminPassword}
	shop = testenv.Start(t, cmd)
	shop.WaitListening(addr)
	return shop, addr
}

// A signInPage is a browser that shows the sign-in page of a running shop.
type signInPage struct {
	*browser
	shop *testenv.Process
	addr string
	// solver has the shop's secret, so it can compute the answers to the shop's puzzles.
	solver *image.Captcha
}

func openSignInPage(t *testing.T, binary string, args ...string) signInPage {
	t.Helper()
	page := signInPage{browser: startBrowser(t), solver: new(image.Captcha)}
	weirtest.NewServer(t, weirtest.Backend{},
		captcha.Challenge{Name: "solver", Key: keyfunc.IP, After: 1, Within: time.Hour, Verifier: page.solver})
	page.shop, page.addr = startShop(t, binary, args...)
	page.resizeViewport(900, 640)
	page.openURL("http://" + page.addr)
	return page
}

// submitForm submits a form, and waits for expectedMessage and for any captcha to load.
func (p signInPage) submitForm(form, expectedMessage string) {
	p.t.Helper()
	p.evaluateScript(buildQuery(form+" .message") + `.textContent = ""`)
	p.clickElement(form + " [type=submit]")
	p.waitForText(form+" .message", expectedMessage)
	p.waitForCondition(`(button => !button.disabled || / in \d/.test(button.textContent))(` + buildQuery(form+" [type=submit]") + `)`)
}

func (p signInPage) solveImageCaptcha(form string) {
	p.t.Helper()
	id := p.evaluateScript(buildQuery(form+" [name=captcha_id]") + ".value")
	p.typeText(form+" [name=captcha_answer]", p.solver.Solution(id))
}

// submitLastCode signs in with the code that the shop printed last.
func (p signInPage) submitLastCode(phoneNumber string) {
	p.t.Helper()
	matches := regexp.MustCompile(`Your code is (\d{6})`).FindAllStringSubmatch(p.shop.Output(), -1)
	if len(matches) == 0 {
		p.t.Fatalf("the shop printed no code:\n%s", p.shop.Output())
	}
	p.typeText("#verify [name=code]", matches[len(matches)-1][1])
	p.submitForm("#verify", "You are signed in as "+phoneNumber)
}

// triggerLoginCaptcha submits a wrong password twice, and then the correct one.
func (p signInPage) triggerLoginCaptcha() {
	p.t.Helper()
	p.typeText("#login [name=username]", "alice")
	p.typeText("#login [name=password]", "looking-glass")
	p.submitForm("#login", "The name or the password is wrong.")
	p.submitForm("#login", "The name or the password is wrong.")
	p.typeText("#login [name=password]", "wonderland")
	p.submitForm("#login", "Please solve the captcha")
}
