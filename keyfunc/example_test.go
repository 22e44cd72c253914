package keyfunc_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/weir/weir/keyfunc"
)

// printKey prints the value of k for a request, or the reason for its refusal.
func printKey(k keyfunc.Key, target, body string) {
	source, _ := keyfunc.NewSource(keyfunc.SourceConfig{})
	r := &keyfunc.Request{Source: source, HTTP: httptest.NewRequest(http.MethodPost, target, strings.NewReader(body))}
	if value, err := r.Key(k); err != nil {
		fmt.Println("refused:", err)
	} else {
		fmt.Println(value)
	}
}

func Example() {
	account := keyfunc.Normalize(keyfunc.Field("user"), keyfunc.FoldAccount)
	attempt := keyfunc.Join(keyfunc.IP, account)

	printKey(attempt, "/login", `{"user":"Alice@Example.com "}`)
	printKey(attempt, "/login?user=bob", `{"user":"alice"}`)
	printKey(attempt, "/login", `{}`)
	// Output:
	// 192.0.2.1,alice@example.com
	// refused: field user is given more than once
	// refused: field user is missing
}

func ExampleJWT() {
	token := keyfunc.JWT(keyfunc.JWTConfig{Algorithms: []string{"HS256"}, Key: jwtSecret, Audience: "api"})
	caller := keyfunc.First(token.Claim("sub"), keyfunc.IP)

	printKey(caller, "/orders", "")
	printKey(token.Claim("org.id"), "/orders", "")
	// Output:
	// ip=192.0.2.1
	// refused: claim org.id for api is missing
}

func ExampleFunc() {
	tenant := keyfunc.Func("tenant", func(r *http.Request) (string, error) {
		name, ok := strings.CutSuffix(strings.ToLower(r.Host), ".example.com")
		if !ok {
			return "", keyfunc.Invalid("unknown host")
		}
		return name, nil
	})

	printKey(tenant, "http://Acme.example.com/", "")
	printKey(tenant, "http://example.org/", "")
	// Output:
	// acme
	// refused: unknown host
}
