package keyfunc

import (
	"fmt"
	"net/http"
	"strings"
)

// Header is the value of a request header. The request is refused if the header is
// repeated, or if another header maps to the same CGI variable, as X_Api_Token does
// for X-Api-Token. Authorization is a credential, and the case and spacing of its
// scheme are normalized. Host is converted to lower case.
//
// The client chooses the value. Unless it has been verified, also limit by address.
func Header(name string) Key {
	name = http.CanonicalHeaderKey(name)
	normalizeValue := func(value string) string { return value }
	switch name {
	case "Authorization":
		normalizeValue = normalizeAuthorization
	case "Host":
		normalizeValue = strings.ToLower
	}
	d := Definition{Name: "header " + name, Traits: Traits{Credential: name == "Authorization"},
		Parse: func(_ *Request, text string) (string, error) { return normalizeValue(strings.TrimSpace(text)), nil },
	}
	if !isToken(name) {
		d.Err = fmt.Errorf("Header(%q): name is not a valid header name", name)
	}
	errRepeated, errAliasedName := newAmbiguityErrors(d.Name)
	hasAliases := strings.ContainsAny(name, "-_.")
	d.Extract = func(r *Request) (string, error) {
		var values []string
		switch {
		case name == "Host":
			return normalizeValue(r.HTTP.Host), nil
		case !hasAliases:
			values = r.HTTP.Header[name]
		default:
			for sentName, sentValues := range r.HTTP.Header {
				if sentName == name {
					values = sentValues
				} else if len(sentName) == len(name) && isSameCGIName(sentName, name) {
					return "", errAliasedName
				}
			}
		}
		switch len(values) {
		case 0:
			return "", nil
		case 1:
			return normalizeValue(values[0]), nil
		}
		return "", errRepeated
	}
	return Define(d)
}

// isSameCGIName reports whether header names of equal length map to one CGI variable.
func isSameCGIName(a, b string) bool {
	foldByte := func(c byte) byte {
		if c == '_' || c == '.' {
			return '-'
		}
		return c | 0x20
	}
	for i := range len(a) {
		if foldByte(a[i]) != foldByte(b[i]) {
			return false
		}
	}
	return true
}

// normalizeAuthorization converts "bearer   x" to "Bearer x".
func normalizeAuthorization(value string) string {
	i := strings.IndexAny(value, " \t")
	if i < 0 {
		return value
	}
	scheme, credentials := http.CanonicalHeaderKey(value[:i]), strings.TrimLeft(value[i:], " \t")
	if scheme == value[:i] && value[i] == ' ' && len(credentials) == len(value)-i-1 {
		return value
	}
	return scheme + " " + credentials
}

// Cookie is the value of a cookie, unquoted and percent-decoded as in PHP and Node.
// The request is refused if the cookie is repeated or malformed, or if PHP would
// read another cookie under its name, such as sid[] for sid.
//
// The client chooses the value, as with [Header].
func Cookie(name string) Key {
	d := Definition{Name: "cookie " + name, Parse: func(_ *Request, text string) (string, error) {
		return unescapeLenient(strings.Trim(strings.TrimSpace(text), `"`)), nil
	}}
	if !isToken(name) {
		d.Err = fmt.Errorf("Cookie(%q): name is not a valid cookie name", name)
	}
	errRepeated, errAliasedName := newAmbiguityErrors(d.Name)
	errMalformed := Invalid(d.Name + " is malformed")
	d.Extract = func(r *Request) (string, error) {
		var matchedPair string
		for _, line := range r.HTTP.Header["Cookie"] {
			for pair := range strings.SplitSeq(line, ";") {
				sentName, _, _ := strings.Cut(pair, "=")
				switch sentName = strings.TrimSpace(sentName); {
				case sentName == name && matchedPair != "":
					return "", errRepeated
				case sentName == name:
					matchedPair = pair
				case isEquivalentCookieName(unescapeLenient(sentName), name):
					return "", errAliasedName
				}
			}
		}
		if matchedPair == "" {
			return "", nil
		}
		cookies, err := http.ParseCookie(matchedPair)
		if err != nil || cookies[0].Name != name {
			return "", errMalformed
		}
		return unescapeLenient(strings.TrimSpace(cookies[0].Value)), nil
	}
	return Define(d)
}

// isEquivalentCookieName is isEquivalentName, except that SID and sid.sig differ
// from sid: a site may set such cookies, and a browser always sends them.
func isEquivalentCookieName(name, expected string) bool {
	return isEquivalentName(name, expected) &&
		(name == expected || !strings.EqualFold(name, expected) && !strings.HasPrefix(name, expected+"."))
}
