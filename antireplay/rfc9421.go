package antireplay

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dunglas/httpsfv"

	"github.com/weir/weir/internal/validate"
)

const algorithm = "hmac-sha256"

// RFC9421 is the scheme of HTTP Message Signatures, with hmac-sha256 and the
// Content-Digest of RFC 9530.
//
// A signature must have the parameters created, keyid and nonce. It must cover
// @method, @authority and @path, @query if there is a query, and content-digest
// if there is a body. @target-uri and @request-target cover the parts that they
// contain. A request may have up to 8 signatures, of which one must be valid.
type RFC9421 struct {
	// Tag, if set, is the required value of a signature's tag parameter.
	Tag string
	// Headers lists additional headers that a signature must cover if the request
	// has them. Write always covers Content-Type.
	Headers []string
}

func (s RFC9421) validate() error {
	if !isPrintableASCII(s.Tag) {
		return validate.Errorf("Scheme", "must have a printable ASCII Tag, got %q", s.Tag)
	}
	for _, name := range s.Headers {
		if !isFieldName(strings.ToLower(name)) {
			return validate.Errorf("Scheme", "must have valid header names in Headers, got %q", name)
		}
	}
	return nil
}

// Read implements [Scheme].
func (s RFC9421) Read(m Message) ([]Claim, error) {
	if m.Header["Signature-Input"] == nil && m.Header["Signature"] == nil {
		return nil, nil
	}
	inputs, err := appendSignatureInputs(make([]signatureInput, 0, 1), m.Header["Signature-Input"])
	builder := baseBuilder{Message: m}
	var claims []Claim
	for i := range inputs {
		claim, claimErr := s.buildClaim(&builder, &inputs[i])
		if err = cmp.Or(err, claimErr); claimErr == nil {
			claims = append(claims, claim)
		}
	}
	if len(claims) == 0 {
		return nil, err
	}
	return claims, nil
}

func (s RFC9421) buildClaim(builder *baseBuilder, in *signatureInput) (c Claim, err error) {
	switch {
	case s.Tag != "" && in.tag != s.Tag:
		return c, fmt.Errorf("the signature must have the tag %q", s.Tag)
	case in.alg != "" && in.alg != algorithm:
		return c, errors.New("the signature's alg must be " + algorithm)
	}
	c.KeyID, c.Nonce = in.keyID, in.nonce
	if c.Created, err = parseUnixSeconds("the parameter created", in.created); err != nil {
		return c, err
	}
	if in.expires != "" {
		if c.Expires, err = parseUnixSeconds("the parameter expires", in.expires); err != nil {
			return c, err
		}
	}
	components, err := in.appendComponents(make([]string, 0, 16)) // allocated on the stack
	if err != nil {
		return c, err
	}
	if missing := s.findUncoveredComponent(&builder.Message, components); missing != "" {
		return c, errors.New("the signature must cover " + missing)
	}
	if c.MAC, err = parseByteSequence(builder.Header["Signature"], in.label); err != nil || len(c.MAC) != sha256.Size {
		return c, errors.New("the Signature header must have 32 bytes under the label of Signature-Input")
	}
	base, err := builder.buildBase(components, in.value)
	if err != nil {
		return c, err
	}
	c.Text = func([]byte) []byte { return base }
	c.MatchesBody = func(body []byte) bool { return len(body) == 0 }
	if coversField(components, "content-digest") {
		c.MatchesBody, err = parseContentDigest(builder.Header["Content-Digest"])
	}
	return c, err
}

// findUncoveredComponent returns a required component of m that components omits, or "".
func (s RFC9421) findUncoveredComponent(m *Message, components []string) string {
	covers := func(component string) bool { return slices.Contains(components, component) }
	coversURI := covers(`"@target-uri"`)
	coversTarget := coversURI || covers(`"@request-target"`)
	contentLength := m.Header["Content-Length"]
	switch {
	case !covers(`"@method"`):
		return "@method"
	case !coversURI && !covers(`"@authority"`):
		return "@authority"
	case !coversTarget && !covers(`"@path"`):
		return "@path"
	case !coversTarget && !covers(`"@query"`) && strings.Contains(m.Target, "?"):
		return "@query"
	case len(contentLength) > 0 && contentLength[0] != "0" && !coversField(components, "content-digest"):
		return "content-digest"
	}
	for _, name := range s.Headers {
		if name = strings.ToLower(name); m.Header.Values(name) != nil && !coversField(components, name) {
			return name
		}
	}
	return ""
}

// coversField reports whether components covers the entire header, and not only one member.
func coversField(components []string, name string) bool {
	return slices.ContainsFunc(components, func(component string) bool {
		suffix, ok := strings.CutPrefix(strings.TrimPrefix(component, `"`), name)
		return ok && (suffix == `"` || suffix == `";sf` || suffix == `";bs`)
	})
}

// Write implements [Scheme]. It replaces any signature that m has.
func (s RFC9421) Write(m Message, body []byte, params SignatureParams, computeMAC func([]byte) []byte) error {
	if err := s.validate(); err != nil {
		return err
	}
	components := []string{"@method", "@authority", "@path", "@query"}
	if len(body) > 0 {
		digest := sha256.Sum256(body)
		m.Header.Set("Content-Digest", "sha-256="+formatByteSequence(digest[:]))
		components = append(components, "content-digest")
	}
	for _, name := range append([]string{"content-type"}, s.Headers...) {
		if name = strings.ToLower(name); m.Header.Values(name) != nil && !slices.Contains(components, name) {
			components = append(components, name)
		}
	}
	list := httpsfv.InnerList{Params: httpsfv.NewParams()}
	for i, name := range components {
		list.Items = append(list.Items, httpsfv.NewItem(name))
		components[i] = `"` + name + `"`
	}
	list.Params.Add("created", params.Created.Unix())
	if !params.Expires.IsZero() {
		list.Params.Add("expires", params.Expires.Unix())
	}
	list.Params.Add("keyid", params.KeyID)
	list.Params.Add("nonce", params.Nonce)
	if s.Tag != "" {
		list.Params.Add("tag", s.Tag)
	}
	input, err := httpsfv.Marshal(list)
	if err != nil {
		return err
	}
	base, err := (&baseBuilder{Message: m}).buildBase(components, input)
	if err != nil {
		return err
	}
	m.Header.Set("Signature-Input", "sig1="+input)
	m.Header.Set("Signature", "sig1="+formatByteSequence(computeMAC(base)))
	return nil
}
