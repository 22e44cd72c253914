package image

import (
	"cmp"
	"encoding/base64"
	"image/color"
	"image/png"
	"io"
	"strings"
	"sync"

	renderer "github.com/dchest/captcha"
)

const digitWidth = 40 // pixels

// encoder reuses its buffers, because allocating a compressor dominates the cost of an image.
var encoder = png.Encoder{CompressionLevel: png.BestSpeed, BufferPool: new(bufferPool)}

type bufferPool struct{ pool sync.Pool }

func (b *bufferPool) Put(buf *png.EncoderBuffer) { b.pool.Put(buf) }

func (b *bufferPool) Get() *png.EncoderBuffer {
	buf, _ := b.pool.Get().(*png.EncoderBuffer)
	return buf
}

func renderImage(id string, digits []byte) (string, error) {
	img := renderer.NewImage(id, digits, max(renderer.StdWidth, digitWidth*len(digits)), renderer.StdHeight)
	img.Palette[0] = color.White // opaque, so that the dark digits are visible on a dark page
	return encodeDataURL("image/png", func(w io.Writer) error { return encoder.Encode(w, img.Paletted) })
}

func renderAudio(id string, digits []byte, language string) (string, error) {
	return encodeDataURL("audio/wav", func(w io.Writer) error {
		_, err := renderer.NewAudio(id, digits, language).WriteTo(w)
		return err
	})
}

func encodeDataURL(mediaType string, write func(io.Writer) error) (string, error) {
	var url strings.Builder
	url.WriteString("data:" + mediaType + ";base64,")
	w := base64.NewEncoder(base64.StdEncoding, &url)
	err := cmp.Or(write(w), w.Close())
	return url.String(), err
}
