package antireplay

// BuildSignatureBase returns the base of the first member of signatureInput. The published
// vectors cover fewer components than the guard requires, so they cannot be tested through it.
func BuildSignatureBase(m Message, signatureInput ...string) (string, error) {
	inputs, err := appendSignatureInputs(nil, signatureInput)
	if err != nil {
		return "", err
	}
	components, err := inputs[0].appendComponents(nil)
	if err != nil {
		return "", err
	}
	base, err := (&baseBuilder{Message: m}).buildBase(components, inputs[0].value)
	return string(base), err
}

var ParseContentDigest = parseContentDigest
