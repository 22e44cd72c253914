package suggest

import (
	"bufio"
	"encoding/gob"
	"errors"
	"io"
	"os"
)

// A spooledRequest has the fields that the second pass needs.
type spooledRequest struct {
	UnixMicros           int64
	Client, Method, Path string
}

// A requestSpool stores requests in a temporary file, because a log from a pipe cannot be read twice.
type requestSpool struct {
	file    *os.File
	encoder *gob.Encoder
	batch   []spooledRequest
}

func newRequestSpool() (*requestSpool, error) {
	file, err := os.CreateTemp("", "weir-suggest-")
	if err != nil {
		return nil, err
	}
	// If the OS can unlink an open file, none remains even after SIGKILL.
	_ = os.Remove(file.Name())
	return &requestSpool{file: file, encoder: gob.NewEncoder(file)}, nil
}

func (s *requestSpool) addRequest(request spooledRequest) error {
	if s.batch = append(s.batch, request); len(s.batch) < 512 {
		return nil
	}
	err := s.encoder.Encode(s.batch)
	s.batch = s.batch[:0]
	return err
}

// forEach may be called once, after the last addRequest.
func (s *requestSpool) forEach(visit func(*spooledRequest)) error {
	if err := s.encoder.Encode(s.batch); err != nil {
		return err
	}
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	for decoder := gob.NewDecoder(bufio.NewReader(s.file)); ; {
		var batch []spooledRequest
		if err := decoder.Decode(&batch); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for i := range batch {
			visit(&batch[i])
		}
	}
}

func (s *requestSpool) close() {
	s.file.Close()
	os.Remove(s.file.Name())
}
