package yamldecode

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/weir/weir/internal/duration"
)

// The syntax of scalars, which the JSON Schema repeats.
var (
	Booleans    = map[string]bool{"true": true, "yes": true, "on": true, "false": false, "no": false, "off": false}
	SizePattern = regexp.MustCompile(`^([-+]?\d[\d_]*) ?([KMG]iB)?$`)
)

var unitShifts = map[string]int{"KiB": 10, "MiB": 20, "GiB": 30}

func isPrimitive(v reflect.Value) bool {
	return v.Kind() == reflect.Bool || v.CanInt() || v.CanUint() || v.CanFloat()
}

func isScalar(v reflect.Value) bool {
	_, isText := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
	return isText || isPrimitive(v) || v.Type() == reflect.TypeFor[*time.Location]()
}

// decodeScalar ignores the node's YAML type, so a quoted number is a number.
func (d *Decoder) decodeScalar(n *yaml.Node, v reflect.Value, f Field) (fingerprint string) {
	text := strings.TrimSpace(n.Value)
	if d.ExpectKind(yaml.ScalarNode, n, f.Name) {
		if err := parseScalar(v, text); err != nil {
			d.Errorf(n, "%s: %v", f.Name, err)
		}
	}
	if isPrimitive(v) {
		return fmt.Sprintf("%#v", v) // the same for 60s and 1m
	}
	return text
}

func parseScalar(v reflect.Value, text string) (err error) {
	switch target := v.Addr().Interface().(type) {
	case *time.Duration:
		*target, err = duration.Parse(text)
		return err
	case **time.Location:
		if *target, err = time.LoadLocation(text); err != nil {
			return fmt.Errorf("%q is not a time zone such as Asia/Shanghai or UTC", text)
		}
		return nil
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	}
	switch {
	case v.Kind() == reflect.Bool:
		value, ok := Booleans[strings.ToLower(text)]
		if !ok {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		v.SetBool(value)
	case v.CanFloat():
		value, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil || math.IsNaN(value) || math.IsInf(value, 0) {
			return fmt.Errorf("%q is not a number such as 0.5", text)
		}
		v.SetFloat(value)
	default:
		return parseInteger(v, text)
	}
	return nil
}

// parseInteger accepts only decimals, so 010 is ten. An int64 is a size in bytes, and may have a unit.
func parseInteger(v reflect.Value, text string) error {
	match := SizePattern.FindStringSubmatch(text)
	if match == nil && v.Kind() == reflect.Int64 {
		return fmt.Errorf("%q is not a size such as 65536, 64KiB or 4MiB", text)
	}
	if match == nil || match[2] != "" && v.Kind() != reflect.Int64 {
		return fmt.Errorf("%q is not an integer such as 1000", text)
	}
	shift := unitShifts[match[2]]
	value, err := strconv.ParseInt(strings.ReplaceAll(match[1], "_", ""), 10, 64-shift)
	switch value <<= shift; {
	case err == nil && v.CanInt() && !v.OverflowInt(value):
		v.SetInt(value)
	case err == nil && v.CanUint() && value >= 0 && !v.OverflowUint(uint64(value)):
		v.SetUint(uint64(value))
	default:
		return fmt.Errorf("%s is out of range", text)
	}
	return nil
}
