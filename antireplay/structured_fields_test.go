package antireplay

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/dunglas/httpsfv"
)

// FuzzStructuredFields compares the parsers of Signature-Input, Signature and
// Content-Digest with the httpsfv library. A line feed separates header lines.
func FuzzStructuredFields(f *testing.F) {
	for _, seed := range []string{
		`sig1=("@method" "@authority" "@path" "content-digest");created=1893974400;keyid="acme";nonce="n1"`,
		`a=("@method");created=1;expires=2;alg="hmac-sha256";tag="t"` + "\n" + `b=("x";key="a b" "y";sf);nonce="\"\\;"`,
		`a=( "@method"  "a)b" );created=01; keyid=acme;nonce="";x=1.50;y;z=:AA==:;d=@1`,
		`a=("x");created=1;created=2, b=1, c`,
		`a=("x");keyid="1,2", a=("y")`,
		`a=("x");x=%"\";keyid="acme", b=("y")`,
		`A=("x");created=1234567890123456`,
		`a=:AAAA:`, `a=:AA==:;x, b=:AA:`, `a=:AA:`, "=", "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		lines := strings.Split(header, "\n")
		if len(header) > maxFieldBytes || strings.Contains(header, "\r") { // net/http rejects a carriage return
			t.Skip()
		}
		compareSignatureInputs(t, lines)
		compareByteSequence(t, lines)
	})
}

func compareSignatureInputs(t *testing.T, lines []string) {
	inputs, err := appendSignatureInputs(nil, lines)
	dictionary, libraryErr := httpsfv.UnmarshalDictionary(lines)
	if libraryErr != nil {
		if err == nil {
			assertOnlyLabelIsInvalid(t, inputs[0])
		}
		return
	}
	labels := slices.DeleteFunc(slices.Clone(dictionary.Names()), func(label string) bool {
		member, _ := dictionary.Get(label)
		_, isList := member.(httpsfv.InnerList)
		return !isList
	})
	if len(labels) == 0 || len(dictionary.Names()) > maxClaims || hasDuplicateKey(lines, dictionary) {
		if err == nil {
			assertOnlyLabelIsInvalid(t, inputs[0])
		}
		return
	}
	if err != nil || len(inputs) != len(labels) {
		t.Fatalf("got %d members and error %v, expected %q", len(inputs), err, labels)
	}
	for i, in := range inputs {
		member, _ := dictionary.Get(labels[i])
		assertEqualsList(t, in, member.(httpsfv.InnerList))
	}
}

// assertOnlyLabelIsInvalid checks a member that was accepted from an invalid header. The
// fast path does not validate the label, which is not signed, or the length of an
// integer, which is checked later.
func assertOnlyLabelIsInvalid(t *testing.T, in signatureInput) {
	if len(in.created) > 15 || len(in.expires) > 15 {
		return
	}
	list, err := httpsfv.UnmarshalList([]string{in.value})
	if err != nil || len(list) != 1 {
		t.Fatalf("accepted %q, which the library rejects: %v", in.value, err)
	}
	if d, err := httpsfv.UnmarshalDictionary([]string{in.label}); err == nil && slices.Equal(d.Names(), []string{in.label}) {
		t.Fatalf("accepted member %q of an invalid header", in.label)
	}
	assertEqualsList(t, in, list[0].(httpsfv.InnerList))
}

func assertEqualsList(t *testing.T, in signatureInput, list httpsfv.InnerList) {
	if expected, _ := httpsfv.Marshal(list); in.value != expected {
		t.Fatalf("got value %s, expected %s", in.value, expected)
	}
	var expected []string
	for _, item := range list.Items {
		component, _ := httpsfv.Marshal(item)
		expected = append(expected, component)
	}
	if got, err := in.appendComponents(nil); len(expected) <= maxComponents && !slices.Equal(got, expected) {
		t.Fatalf("got components %q and error %v, expected %q", got, err, expected)
	}
	for name, got := range map[string]string{"keyid": in.keyID, "nonce": in.nonce, "alg": in.alg, "tag": in.tag} {
		value, present := list.Params.Get(name)
		if expected, isString := value.(string); present && !isString {
			if isPrintableASCII(got) {
				t.Fatalf("%s is %v, and was parsed as the string %q", name, value, got)
			}
		} else if got != expected {
			t.Fatalf("got %s %q, expected %q", name, got, expected)
		}
	}
	for name, text := range map[string]string{"created": in.created, "expires": in.expires} {
		value, _ := list.Params.Get(name)
		expected, isInteger := value.(int64)
		isValid := isInteger && expected >= 0 && expected < 1e11
		if got, err := parseUnixSeconds(name, text); (err == nil) != isValid || isValid && got.Unix() != expected {
			t.Fatalf("got %s %q, expected %v", name, text, value)
		}
	}
}

// hasDuplicateKey counts the members of a valid dictionary without scanning for quotes:
// a comma separates two members if the text before it is a valid dictionary.
func hasDuplicateKey(lines []string, dictionary *httpsfv.Dictionary) bool {
	field, memberCount, start := strings.Join(lines, ","), 1, 0
	for i := range len(field) {
		if field[i] != ',' {
			continue
		}
		if _, err := httpsfv.UnmarshalDictionary([]string{strings.Trim(field[start:i], " \t")}); err == nil {
			memberCount, start = memberCount+1, i+1
		}
	}
	return memberCount > len(dictionary.Names())
}

func compareByteSequence(t *testing.T, lines []string) {
	got, err := parseByteSequence(lines, "a")
	dictionary, libraryErr := httpsfv.UnmarshalDictionary(lines)
	if libraryErr != nil && got != nil { // the fast path also accepts missing or excess padding
		canonical := strings.TrimRight(strings.TrimSuffix(lines[0], ":"), "=")
		dictionary, libraryErr = httpsfv.UnmarshalDictionary([]string{canonical + "=="[:(3-len(got)%3)%3] + ":"})
	}
	var expected []byte
	if libraryErr == nil && !hasDuplicateKey(lines, dictionary) {
		member, _ := dictionary.Get("a")
		item, _ := member.(httpsfv.Item)
		expected, _ = item.Value.([]byte)
	}
	if !bytes.Equal(got, expected) {
		t.Fatalf("got bytes %x and error %v, expected %x", got, err, expected)
	}
}
