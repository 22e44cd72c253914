package image_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"image/png"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/weir/weir/captcha"
	"github.com/weir/weir/captcha/image"
	"github.com/weir/weir/internal/weirtest"
	"github.com/weir/weir/store"
	"github.com/weir/weir/store/memstore"
)

// newServer returns a server that requires c. A nil s selects a private memory store.
func newServer(t testing.TB, c *image.Captcha, s store.Store) *weirtest.Server {
	t.Helper()
	c.PerMinute = 1 << 30
	backend := weirtest.Backend{Open: func() store.Store { return s }}
	return weirtest.NewServer(t, backend, captcha.Challenge{Name: "human", Verifier: c})
}

func fetchPuzzle(t testing.TB, c *image.Captcha, target string) (p image.Puzzle) {
	t.Helper()
	response := weirtest.Send(c, httptest.NewRequest(http.MethodGet, target, nil))
	if err := json.Unmarshal(response.Body.Bytes(), &p); err != nil {
		t.Fatal(err)
	}
	return p
}

func sendAnswer(ctx context.Context, h http.Handler, id, answer string) (status int) {
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
	r.Header.Set(captcha.Header, url.Values{"captcha_id": {id}, "captcha_answer": {answer}}.Encode())
	return weirtest.Send(h, r).Code
}

func decodeDataURL(t *testing.T, dataURL, mediaType string) []byte {
	t.Helper()
	data, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(dataURL, "data:"+mediaType+";base64,"))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestImageIsOpaqueForEveryLength(t *testing.T) {
	for digits := 4; digits <= 10; digits++ {
		c := &image.Captcha{Digits: digits}
		newServer(t, c, nil)
		p := fetchPuzzle(t, c, "/")
		img, err := png.Decode(bytes.NewReader(decodeDataURL(t, p.Image, "image/png")))
		if err != nil {
			t.Fatal(err)
		}
		if _, _, _, alpha := img.At(0, 0).RGBA(); alpha != 0xffff || p.Audio != "" || len(c.Solution(p.ID)) != digits {
			t.Errorf("%d digits: opacity %d, answer %q", digits, alpha, c.Solution(p.ID))
		}
	}
}

func TestAudioInEveryLanguage(t *testing.T) {
	for _, language := range []string{"en", "ja", "pt", "ru", "ZH"} {
		c := &image.Captcha{Language: language, Digits: 4}
		h := newServer(t, c, nil)
		p := fetchPuzzle(t, c, "/?audio")
		if wav := decodeDataURL(t, p.Audio, "audio/wav"); string(wav[8:12]) != "WAVE" || p.Image != "" {
			t.Errorf("%s: the audio begins with %q", language, wav[:12])
		}
		if status := sendAnswer(t.Context(), h, p.ID, c.Solution(p.ID)); status != http.StatusOK {
			t.Errorf("%s: got %d", language, status)
		}
	}
}

func TestAnswerFormats(t *testing.T) {
	c := &image.Captcha{}
	h := newServer(t, c, nil)
	for name, step := range map[string]struct {
		formatAnswer func(string) string
		expected     int
	}{
		"in groups":     {func(s string) string { return " " + s[:2] + "-" + s[2:4] + "\u3000" + s[4:] + "\r\n" }, 200},
		"full-width":    {func(s string) string { return strings.Map(func(c rune) rune { return c - '0' + '０' }, s) }, 200},
		"missing digit": {func(s string) string { return s[:5] }, 403},
		"extra digit":   {func(s string) string { return s + "0" }, 403},
		"a letter":      {func(s string) string { return s + "x" }, 403},
	} {
		id := fetchPuzzle(t, c, "/").ID
		if got := sendAnswer(t.Context(), h, id, step.formatAnswer(c.Solution(id))); got != step.expected {
			t.Errorf("%s: got %d, expected %d", name, got, step.expected)
		}
	}
}

// A hookedStore calls onConsume before each call that consumes a ticket, so that a test can fail it.
type hookedStore struct {
	store.Store
	onConsume func(context.Context) error
}

func (s *hookedStore) Apply(ctx context.Context, ops []store.Op) (store.Time, error) {
	if ops[len(ops)-1].Meter.Class == store.ClassNonce {
		if err := s.onConsume(ctx); err != nil {
			return 0, err
		}
	}
	return s.Store.Apply(ctx, ops)
}

func TestOutageAndDisconnectAllowNoExtraAttempt(t *testing.T) {
	memory, _ := memstore.New(memstore.Config{})
	c, s := &image.Captcha{}, &hookedStore{Store: memory}
	h := newServer(t, c, s)
	id := fetchPuzzle(t, c, "/").ID

	s.onConsume = func(context.Context) error { return errors.New("injected store failure") }
	if wrong, correct := sendAnswer(t.Context(), h, id, "1"), sendAnswer(t.Context(), h, id, c.Solution(id)); wrong != 503 ||
		correct != 503 {
		t.Fatalf("during a store outage, a wrong answer got %d and the correct one %d", wrong, correct)
	}

	ctx, cancel := context.WithCancel(t.Context())
	s.onConsume = func(ctx context.Context) error { cancel(); return ctx.Err() }
	sendAnswer(ctx, h, id, "1")
	if got := sendAnswer(t.Context(), h, id, c.Solution(id)); got != http.StatusForbidden {
		t.Fatalf("after a wrong answer from a client that disconnected, the correct one got %d", got)
	}
}

func BenchmarkIssue(b *testing.B) {
	c := &image.Captcha{}
	newServer(b, c, nil)
	for name, target := range map[string]string{"image": "/", "audio": "/?audio"} {
		b.Run(name, func(b *testing.B) {
			r := httptest.NewRequest(http.MethodGet, target, nil)
			var w *httptest.ResponseRecorder
			for b.Loop() {
				w = httptest.NewRecorder()
				c.ServeHTTP(w, r)
			}
			b.ReportMetric(float64(w.Body.Len()), "B/response")
		})
	}
}
