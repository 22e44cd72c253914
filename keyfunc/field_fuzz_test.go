package keyfunc_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/weir/weir/keyfunc"
)

// decodeJSON decodes the first value in body as a handler would, and keeps the
// text of numbers.
func decodeJSON[T any](body string) (decoded T, err error) {
	decoder := json.NewDecoder(strings.NewReader(body))
	decoder.UseNumber()
	return decoded, decoder.Decode(&decoded)
}

// formatJSONValue returns a decoded value in the format of a key value.
func formatJSONValue(value any) string {
	switch value.(type) {
	case nil:
		return ""
	case string, json.Number:
		return fmt.Sprint(value)
	}
	return fmt.Sprintf("unexpected %T", value)
}

// collectMapValues returns all values at path, matching names in any case.
func collectMapValues(value any, path []string) (values []string) {
	if len(path) == 0 {
		return []string{formatJSONValue(value)}
	}
	object, _ := value.(map[string]any)
	for name, member := range object {
		if strings.EqualFold(name, path[0]) {
			values = append(values, collectMapValues(member, path[1:])...)
		}
	}
	return values
}

// Unless the request is refused, a handler that decodes the body into a struct or
// a map reads the key's value. The letters s and k have non-ASCII case variants.
func FuzzJSONField(f *testing.F) {
	for _, body := range []string{
		``, `{}`, `{"sk":"A"}`, ` { "x" : [1, {"sk": "B"}], "SK" : -12 } `, `{"ſK":"A"}`, `{"\u0073k":"\ud83d\ude00\ud800"}`,
		`{"sk":"A","Sk":"B"}`, `{"sk":null,"sk":"B"}`, `{"x":"\\","sk":"},\""}`, `{"sk":1e3}`, `{"sk":true}`, "{\"sk\":\"\\n\xff\"}",
		`{"sk":{"id":"A"}}`, `{"sk":{"id":7},"SK":{"x":1}}`, `{"sk":{"x":{"id":1},"ID":null}}`, `{"sk.id":"A"}`,
		`{"sk":"A"}{"sk":"B"}`, `[{"sk":"A"}]`, `null`, "\ufeff{}",
	} {
		f.Add(body)
	}
	structReaders := map[string]func(body string) (any, error){
		"sk": func(body string) (any, error) {
			decoded, err := decodeJSON[struct{ SK any }](body)
			return decoded.SK, err
		},
		"sk.id": func(body string) (any, error) {
			decoded, err := decodeJSON[struct{ SK struct{ ID any } }](body)
			return decoded.SK.ID, err
		},
	}
	f.Fuzz(func(t *testing.T, body string) {
		for name, readStruct := range structReaders {
			value, err := newRequest("/", body, jsonContentType).Key(keyfunc.Field(name).Optional())
			if err != nil || value == "" && strings.TrimSpace(body) == "" {
				continue
			}
			if decoded, err := readStruct(body); err != nil || formatJSONValue(decoded) != value {
				t.Errorf("%s is %q, but a struct receives %#v, %v", name, value, decoded, err)
			}
			object, err := decodeJSON[map[string]any](body)
			if values := collectMapValues(object, strings.Split(name, ".")); err != nil || !isOnlyValue(values, value) {
				t.Errorf("%s is %q, but a map receives %q, %v", name, value, values, err)
			}
		}
	})
}

// isOnlyValue reports whether values is exactly the key value, or both are empty.
func isOnlyValue(values []string, value string) bool {
	return slices.Equal(values, []string{value}) || len(values) == 0 && value == ""
}

// maxFormPairs is the number of pairs above which net/url parses nothing.
const maxFormPairs = 10000

// Unless the request is refused, FormValue, PostFormValue and URL.Query return
// the key's value or none.
func FuzzFormField(f *testing.F) {
	for _, form := range []string{
		"sk=A", "%73k=%41+%2B", "x=%zz&&sk=A=B", "sk", "sk=&sk=B", "sk=A&SK=B", "x=1;sk=B", "sk=A;x", "sk[]=B", "+sk=B", "sk=%",
		"a.b=A&a_b=B", "a%5Bb%5D=A&a[c]=B", `{"sk":"A","x":"&sk=B&"}`, `{"sk":"A"}`, "\n",
	} {
		f.Add(form, "")
		f.Add("", form)
		f.Add("sk=A", form)
	}
	f.Fuzz(func(t *testing.T, query, body string) {
		if strings.Count(query+body, "&") >= maxFormPairs {
			t.Skip()
		}
		for _, name := range []string{"sk", "a.b", "a[b]"} {
			r := newRequest("/", body, formContentType)
			r.HTTP.URL.RawQuery = query
			queryValues := r.HTTP.URL.Query()[name]
			if value, err := r.Key(keyfunc.Query(name).Optional()); err == nil && !isOnlyValue(queryValues, value) {
				t.Errorf("Query(%q) is %q, but URL.Query returns %q", name, value, queryValues)
			}
			value, err := r.Key(keyfunc.Field(name).Optional())
			if err != nil {
				continue
			}
			request := newHandlerRequest(r)
			formValue, postFormValue := request.FormValue(name), request.PostFormValue(name)
			// Field also reads a JSON body that is labelled as a form, and FormValue does not.
			if formValue != value && (request.Form.Has(name) || !json.Valid([]byte(body))) {
				t.Errorf("Field(%q) is %q, but FormValue returns %q", name, value, formValue)
			}
			if request.PostForm.Has(name) && !isOnlyValue(request.PostForm[name], value) {
				t.Errorf("Field(%q) is %q, but PostFormValue returns %q of %q", name, value, postFormValue, request.PostForm[name])
			}
			if len(queryValues) > 0 && !isOnlyValue(queryValues, value) {
				t.Errorf("Field(%q) is %q, but URL.Query returns %q", name, value, queryValues)
			}
		}
	})
}

// Unless the request is refused, ParseMultipartForm fails or returns the key's value.
func FuzzMultipartField(f *testing.F) {
	formatPart := func(headers, value string) string {
		return "--XX\r\nContent-Disposition: form-data; " + headers + "\r\n\r\n" + value + "\r\n"
	}
	const end = "--XX--\r\n"
	field := formatPart(`name="sk"`, "A")
	for _, body := range []string{
		end, field + end, "\r\n" + formatPart("name=x", "B") + field + end, strings.ReplaceAll(field+end, "\r\n", "\n"),
		field + field + end, field + end + field + end, field, formatPart(`name="s\k"`, "A") + end,
		formatPart(`name=f; filename="a;b"`, "--X") + field + end, formatPart(`name=sk; filename=""`, "A") + end,
		formatPart(`name*=utf-8''sk`, "A") + end, formatPart(`name*0=s; name*1=k`, "A") + end,
		formatPart("name=sk\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: 8bit", "é") + end,
		formatPart("name=sk\r\nContent-Transfer-Encoding: quoted-printable", "=41") + end,
		formatPart("name=x\r\nContent-Transfer-Encoding: quoted-printable", "=41") + field + end,
	} {
		f.Add("boundary=XX", body)
	}
	f.Add(`charset=utf-8; BOUNDARY="XX"`, field+end)
	key := keyfunc.Field("sk").Optional()
	f.Fuzz(func(t *testing.T, parameters, body string) {
		r := newRequest("/", body, "Content-Type: multipart/form-data; "+parameters)
		value, err := r.Key(key)
		if err != nil {
			return
		}
		request, form := newHandlerRequest(r), url.Values{}
		if request.ParseMultipartForm(int64(len(body))+1) == nil {
			form = request.MultipartForm.Value
			if files := request.MultipartForm.File["sk"]; len(files) > 0 || !isOnlyValue(form["sk"], value) {
				t.Errorf("the key is %q, but ParseMultipartForm returns %q and %d files", value, form["sk"], len(files))
			}
		}
		if formValue := request.FormValue("sk"); formValue != form.Get("sk") {
			t.Errorf("the key is %q, but FormValue returns %q", value, formValue)
		}
	})
}
