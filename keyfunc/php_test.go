package keyfunc_test

import (
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/weirtest/testenv"
	"github.com/weir/weir/keyfunc"
)

const phpEchoScript = `<?php echo json_encode([
	"field" => $_POST["a_b"] ?? $_GET["a_b"] ?? "",
	"cookie" => $_COOKIE["a_b"] ?? "",
	"header" => $_SERVER["HTTP_A_B"] ?? "",
], JSON_INVALID_UTF8_SUBSTITUTE);`

// Unless the request is refused, PHP reads the key's value or none.
func TestKeysMatchPHP(t *testing.T) {
	script, addr := filepath.Join(t.TempDir(), "echo.php"), testenv.ReserveAddr(t)
	if err := os.WriteFile(script, []byte(phpEchoScript), 0o600); err != nil {
		t.Fatal(err)
	}
	php := exec.CommandContext(t.Context(), testenv.FindProgram(t, "php"), "-n", "-q", "-d", "display_errors=0", "-S", addr, script)
	testenv.Start(t, php).WaitListening(addr)

	random := rand.New(rand.NewPCG(5, 6))
	pickRandom := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	randomName := func() string {
		return pickRandom("", "", "", "", "+", "%20", "[", "x;") + pickRandom("a", "a", "%61", "x") +
			pickRandom("_", "_", "_", ".", "+", "[", "%5B", "-") + "b" + pickRandom("", "", "", "", "[]", "[0]", "%00x", "[", "]", "c")
	}
	randomPair := func() string { return randomName() + "=" + pickRandom("A", "B", "%43") }
	randomPart := func() string {
		quote := pickRandom(`"`, `"`, `"`, `'`, "")
		return "--XX" + pickRandom("\r\n", "\r\n", "\r\n", "\n") + "Content-Disposition: form-data; " +
			pickRandom("name=", "name=", "NAME=", "name= ", `a='; b="'; name=a_b; c='"; name=`) +
			quote + pickRandom("a_b", "a_b", "x", " a_b", "a.b", `a\_b`, "a_b[]", "a\r\n b", "a_\r\n b", "a_\r\n\tb", randomName()) +
			quote + "\r\n\r\n" + pickRandom("A", "B") + "\r\n"
	}
	keys := map[string]keyfunc.Key{"field": keyfunc.Field("a_b"), "cookie": keyfunc.Cookie("a_b"), "header": keyfunc.Header("A-B")}
	matchCounts := map[string]int{}
	for range 1500 {
		body, contentType := randomPair()+"&"+randomPair(), formContentType
		if random.IntN(2) == 0 {
			body, contentType = randomPart()+randomPart()+"--XX--\r\n", multipartContentType
		}
		r := newRequest("http://"+addr+"/?"+pickRandom("", randomPair()), body, contentType,
			"Cookie: "+strings.ReplaceAll(randomPair()+"; "+randomPair(), "+", " "), "A-B: A", pickRandom("A_B", "a.b", "A-C")+": B")
		keyValues := map[string]string{}
		for source, k := range keys {
			if value, err := r.Key(k.Optional()); err == nil {
				keyValues[source] = value
			}
		}
		phpValues := sendToPHP(t, newHandlerRequest(r))
		for source, value := range keyValues {
			if phpValues[source] != "" && phpValues[source] != value {
				t.Fatalf("%s: the key is %q, but PHP reads %v\n%v %v\n%q", source, value, phpValues[source], r.HTTP.URL, r.HTTP.Header, body)
			}
			if phpValues[source] != "" {
				matchCounts[source]++
			}
		}
	}
	for source := range keys {
		if matchCounts[source] < 20 {
			t.Errorf("only %d values of a %s were compared", matchCounts[source], source)
		}
	}
}

func sendToPHP(t *testing.T, r *http.Request) (phpValues map[string]any) {
	t.Helper()
	r.RequestURI = ""
	response, err := new(http.Transport).RoundTrip(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if err := json.NewDecoder(response.Body).Decode(&phpValues); err != nil {
		t.Fatal(err)
	}
	return phpValues
}
