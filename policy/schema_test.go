package policy

import (
	"bytes"
	"encoding"
	"encoding/json"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/antireplay"
	"github.com/weir/weir/captcha"
	"github.com/weir/weir/keyfunc"
	"github.com/weir/weir/middleware"
	"github.com/weir/weir/policy/internal/yamldecode"
)

const module = "github.com/weir/weir/"

var update = flag.Bool("update", false, "regenerate schema.json")

// The schema is generated in a test, so that programs do not link the Go parser. Its
// descriptions are the fields' doc comments, and are excluded from the comparison.
func TestSchemaIsCurrent(t *testing.T) {
	expected, err := json.MarshalIndent(generator{t, parseSources(t)}.buildSchema(), "", " ")
	if err != nil {
		t.Fatal(err)
	}
	if expected = append(expected, '\n'); *update {
		if err := os.WriteFile("schema.json", expected, 0o600); err != nil {
			t.Fatal(err)
		}
		return
	}
	ignored := regexp.MustCompile(`,?\s*"description": ".*",?\s*|\s+|,`)
	if !bytes.Equal(ignored.ReplaceAll(Schema(), nil), ignored.ReplaceAll(expected, nil)) {
		t.Error("schema.json is out of date; run: go generate ./policy")
	}
}

func TestEveryGuardAndVerifierIsBuiltIn(t *testing.T) {
	named := map[string]bool{}
	for _, prototype := range builtinGuards {
		named[getTypeName(reflect.TypeOf(prototype))] = true
	}
	for _, prototype := range builtinVerifiers {
		named[getTypeName(reflect.TypeOf(prototype))] = true
	}
	found := 0
	for dir, files := range parseSources(t) {
		for _, file := range files {
			for _, decl := range file.Decls {
				f, ok := decl.(*ast.FuncDecl)
				if !ok || f.Recv == nil || f.Name.Name != "Compile" && f.Name.Name != "Method" {
					continue
				}
				receiver := f.Recv.List[0].Type
				if star, ok := receiver.(*ast.StarExpr); ok {
					receiver = star.X
				}
				if name := fmt.Sprint(receiver); ast.IsExported(name) {
					if found++; !named[dir+"."+name] {
						t.Errorf("%s.%s has no built-in name", dir, name)
					}
				}
			}
		}
	}
	if found < 20 {
		t.Errorf("found only %d guards and verifiers, expected at least 20", found)
	}
}

func getTypeName(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return strings.TrimPrefix(t.PkgPath(), module) + "." + t.Name()
}

// parseSources parses the library's packages, by directory.
func parseSources(t *testing.T) map[string][]*ast.File {
	top, _ := filepath.Glob("../*/*.go")
	nested, _ := filepath.Glob("../captcha/*/*.go")
	internal, _ := filepath.Glob("../policy/internal/*/*.go")
	files := map[string][]*ast.File{}
	for _, path := range slices.Concat(top, nested, internal) {
		if strings.HasSuffix(path, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		dir := filepath.ToSlash(filepath.Dir(path))[len("../"):]
		files[dir] = append(files[dir], file)
	}
	return files
}

type (
	object    = map[string]any
	generator struct {
		t     *testing.T
		files map[string][]*ast.File
	}
)

var stringSchema = object{"type": "string"}

func newRef(name string) object         { return object{"$ref": "#/definitions/" + name} }
func newAnyOf(options ...object) object { return object{"anyOf": options} }
func newArray(item object) object       { return object{"type": "array", "items": item} }
func newMap(value object) object        { return object{"type": "object", "additionalProperties": value} }
func newItemOrArray(item object) object { return newAnyOf(item, newArray(item)) }
func newPattern(regexp string) object   { return object{"type": "string", "pattern": regexp} }

func (g generator) buildSchema() object {
	root := g.buildObject(document{})
	chain, route, key := g.buildObject(chainSpec{}), g.buildObject(routeSpec{}), g.buildObject(keySpec{})
	setProperty := func(in object, name string, to object) { maps.Copy(in["properties"].(object)[name].(object), to) }
	setProperty(chain, "guards", newArray(newRef("guard")))
	setProperty(route, "match", newItemOrArray(stringSchema))
	route["required"] = []string{"match", "chain"}
	setProperty(root, "chains", newMap(newAnyOf(newArray(newRef("guard")), chain)))
	setProperty(root, "routes", newArray(route))
	setProperty(root, "keys", newMap(newRef("key")))
	setProperty(root, "tokens", newMap(g.buildObject(keyfunc.JWTConfig{})))
	root["$schema"], root["title"] = "http://json-schema.org/draft-07/schema#", "weir policy"
	root["definitions"] = object{
		"guard":     buildVariant(g, builtinGuards, modifiers{}),
		"verifier":  buildVariant(g, builtinVerifiers),
		"scheme":    buildVariant(g, builtinSchemes),
		"key":       newAnyOf(object{"type": "string", "examples": slices.Sorted(maps.Keys(builtinKeys))}, newArray(newRef("key")), key),
		"reference": g.buildObject(yamldecode.Reference{}),
		"text":      newAnyOf(object{"type": []string{"string", "number"}}, newRef("reference")),
		"duration":  newPattern(`^(\d+(\.\d+)?(d|h|m|s|ms|us|µs|ns))+$`),
		"integer":   newAnyOf(object{"type": "integer"}, newPattern(`^[-+]?\d[\d_]*$`)),
		"size":      newAnyOf(object{"type": "integer"}, newPattern(yamldecode.SizePattern.String())),
		"number":    newAnyOf(object{"type": "number"}, newPattern(`^[-+]?[\d.]+$`)),
		"boolean":   newAnyOf(object{"type": "boolean"}, object{"enum": slices.Sorted(maps.Keys(yamldecode.Booleans))}),
	}
	return root
}

// buildVariant also allows unknown names, because a program can register them.
func buildVariant[T any](g generator, prototypes map[string]T, extras ...any) object {
	properties := object{}
	for name, prototype := range prototypes {
		properties[name] = g.buildObject(append([]any{prototype}, extras...)...)
	}
	return newAnyOf(object{"type": "string", "examples": slices.Sorted(maps.Keys(prototypes))},
		object{"type": "object", "properties": properties, "minProperties": 1, "maxProperties": 1})
}

func (g generator) buildObject(structs ...any) object {
	properties := object{}
	for _, s := range structs {
		t := reflect.TypeOf(s)
		if t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		for _, f := range yamldecode.ListFields(t) {
			if properties[yamldecode.ToSnakeCase(f.Name)] != nil {
				g.t.Errorf("%v.%s has the name of another field", t, f.Name)
			}
			property, owner := maps.Clone(g.buildValue(f.Type, isSecret(f))), t
			if len(f.Index) > 1 {
				owner = t.Field(f.Index[0]).Type
			}
			if doc := g.findDoc(owner, f.Name); doc != "" {
				property["description"] = doc
			}
			properties[yamldecode.ToSnakeCase(f.Name)] = property
		}
	}
	return object{"type": "object", "properties": properties,
		"patternProperties": object{"^(x-|<<$)": true}, "additionalProperties": false}
}

var customSchemas = map[reflect.Type]object{
	reflect.TypeFor[*yaml.Node]():               {},
	reflect.TypeFor[keyfunc.Key]():              newRef("key"),
	reflect.TypeFor[time.Duration]():            newRef("duration"),
	reflect.TypeFor[*time.Location]():           stringSchema,
	reflect.TypeFor[captcha.Verifier]():         newRef("verifier"),
	reflect.TypeFor[antireplay.Scheme]():        newRef("scheme"),
	reflect.TypeFor[[]byte]():                   newRef("reference"),
	reflect.TypeFor[jwt.VerificationKey]():      newRef("reference"),
	reflect.TypeFor[antireplay.Secrets]():       newAnyOf(stringSchema, newMap(newItemOrArray(newRef("reference")))),
	reflect.TypeFor[antireplay.WebhookScheme](): {"enum": []antireplay.WebhookScheme{antireplay.StandardWebhooks, antireplay.Stripe, antireplay.GitHub}},
}

// buildValue fails the test for a type that a file could not express.
func (g generator) buildValue(t reflect.Type, secret bool) object {
	switch kind := t.Kind(); {
	case customSchemas[t] != nil:
		return customSchemas[t]
	case reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) && kind == reflect.Uint8:
		return object{"enum": listEnumNames(t)}
	case kind == reflect.String && secret:
		return newRef("reference")
	case kind == reflect.Struct && len(yamldecode.ListFields(t)) > 0:
		return g.buildObject(reflect.Zero(t).Interface())
	case kind == reflect.Slice:
		return newItemOrArray(g.buildValue(t.Elem(), secret))
	case kind == reflect.Map && t.Key().Kind() == reflect.String:
		return newMap(g.buildValue(t.Elem(), secret))
	case kind == reflect.Func:
		return stringSchema
	}
	name := map[reflect.Kind]string{reflect.String: "text", reflect.Bool: "boolean", reflect.Int: "integer", reflect.Int64: "size", reflect.Float64: "number"}[t.Kind()]
	if name == "" {
		g.t.Errorf("type %v has no YAML representation", t)
	}
	return newRef(name)
}

func listEnumNames(t reflect.Type) []string {
	var names []string
	for i := range uint64(256) {
		v := reflect.New(t)
		v.Elem().SetUint(i)
		if name := fmt.Sprint(v.Elem()); v.Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(name)) == nil {
			names = append(names, name)
		}
	}
	return names
}

// findDoc returns the doc comment of a field, with the field names in it in snake case.
func (g generator) findDoc(t reflect.Type, name string) (doc string) {
	if t == reflect.TypeFor[keyfunc.SourceConfig]() {
		t = reflect.TypeFor[middleware.Config]()
	}
	for _, file := range g.files[strings.TrimPrefix(t.PkgPath(), module)] {
		ast.Inspect(file, func(n ast.Node) bool {
			spec, ok := n.(*ast.TypeSpec)
			if !ok || spec.Name.Name != t.Name() {
				return true
			}
			if s, ok := spec.Type.(*ast.StructType); ok {
				for _, f := range s.Fields.List {
					if slices.ContainsFunc(f.Names, func(id *ast.Ident) bool { return id.Name == name }) {
						doc = strings.Join(strings.Fields(f.Doc.Text()), " ")
					}
				}
			}
			return false
		})
	}
	return yamldecode.RenameFields(doc, func(name string) bool {
		_, isField := t.FieldByName(name)
		return isField
	})
}
