package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

type searchRequest struct {
	Vector vector `json:"vector"`
	K      int    `json:"k"`
}

type vector []float32

// UnmarshalJSON refuses null. JavaScript writes it for NaN, and Go would read it as 0.
func (v *vector) UnmarshalJSON(data []byte) error {
	if bytes.Contains(data, []byte("null")) {
		return errors.New("the vector holds a null")
	}
	return json.Unmarshal(data, (*[]float32)(v))
}

// searchBodyLimit has room for the longest way to write each number.
func searchBodyLimit(dim int) int64 { return 1024 + 64*int64(dim) }

func readSearch(r *http.Request) (searchRequest, error) {
	request := searchRequest{K: 1}
	body, err := readBody(r)
	if err != nil {
		return request, err
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return request, fmt.Errorf("%w: %w", errBadInput, err)
	}
	return request, nil
}

// readBody reads to the end: only then does net/http watch for a disconnect.
func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, fmt.Errorf("%w: reading the body: %w", errBadInput, err)
	}
	return body, nil
}

// timeoutOf lets a request shorten the server's deadline, but not extend it.
func timeoutOf(r *http.Request, longest time.Duration) (time.Duration, error) {
	text := r.URL.Query().Get("timeout")
	if text == "" {
		return longest, nil
	}
	timeout, err := time.ParseDuration(text)
	if err != nil || timeout <= 0 {
		return 0, fmt.Errorf("%w: timeout is %q, want a positive duration such as 50ms", errBadInput, text)
	}
	return min(timeout, longest), nil
}
