package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/ops"
)

const (
	searchRoute = "POST /search"
	swapRoute   = "PUT /matrix"

	maxSearches   = 2048
	searchTimeout = 2 * time.Second
	swapTimeout   = 30 * time.Second
	// stuckAfter is the age of work in flight at which the device is unhealthy.
	stuckAfter = 10 * time.Second
	// statusHungUp reaches no client; it is for the metrics.
	statusHungUp = 499
	floatBytes   = 4
)

var (
	errFull     = errors.New("too many searches are under way")
	errSwapping = errors.New("another swap is under way")
	errStuck    = errors.New("the device is stuck")
)

// An api is the HTTP face of an index.
type api struct {
	index *index
	// searching bounds the device memory that searches take, which each holds while it waits.
	searching chan struct{}
	// swapping bounds the memory that uploads take, to one matrix.
	swapping sync.Mutex
}

func newHandler(x *index, maxSearches int) http.Handler {
	a := &api{index: x, searching: make(chan struct{}, maxSearches)}
	mux := http.NewServeMux()
	// A search has room for the longest way to write each number.
	mux.Handle(searchRoute, http.MaxBytesHandler(endpoint(a.search), 1024+64*int64(x.dim)))
	mux.Handle(swapRoute, http.MaxBytesHandler(endpoint(a.swap), maxValues*floatBytes))
	mux.Handle("GET /healthz", endpoint(a.health))
	return mux
}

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

func (a *api) search(r *http.Request) (any, error) {
	body, err := io.ReadAll(r.Body) // to the end: only then does net/http watch for a disconnect
	request := searchRequest{K: 1}
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBadInput, err)
	}
	select {
	case a.searching <- struct{}{}:
		defer func() { <-a.searching }()
	default:
		return nil, errFull
	}
	// The request's context ends when the client hangs up, which cancels the op.
	ctx, cancel := context.WithTimeout(r.Context(), searchTimeout)
	defer cancel()
	return a.index.search(ctx, request.Vector, request.K)
}

func (a *api) swap(r *http.Request) (any, error) {
	if !a.swapping.TryLock() {
		return nil, errSwapping
	}
	defer a.swapping.Unlock()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errBadInput, err)
	}
	values := make([]float32, len(body)/floatBytes)
	if n, err := binary.Decode(body, binary.LittleEndian, values); err != nil || n != len(body) {
		return nil, fmt.Errorf("%w: %d bytes are not whole float32 values", errBadInput, len(body))
	}
	ctx, cancel := context.WithTimeout(r.Context(), swapTimeout)
	defer cancel()
	version, err := a.index.swap(ctx, values)
	return map[string]int{"version": version}, err
}

func (a *api) health(*http.Request) (any, error) {
	dev := a.index.dev
	if err := dev.Err(); err != nil {
		return nil, err
	}
	if age := dev.Stats().OldestInFlight; age >= stuckAfter {
		return nil, fmt.Errorf("%w: an op has been in flight for %v", errStuck, age)
	}
	return map[string]string{"device": dev.String()}, nil
}

// endpoint answers with fn's value or error as JSON.
func endpoint(fn func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reply, err := fn(r)
		status := http.StatusOK
		if err != nil {
			reply, status = map[string]string{"error": err.Error()}, statusOf(r, err)
		}
		if status == http.StatusServiceUnavailable {
			w.Header().Set("Retry-After", "1")
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(reply) // the client has gone
	}
}

var unavailable = []error{devctx.ErrOutOfMemory, devctx.ErrDeviceLost, devctx.ErrClosed, errFull, errSwapping, errStuck}

func statusOf(r *http.Request, err error) int {
	for _, cause := range unavailable {
		if errors.Is(err, cause) {
			return http.StatusServiceUnavailable
		}
	}
	switch {
	case errors.As(err, new(*http.MaxBytesError)):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return http.StatusRequestTimeout
	case r.Context().Err() != nil:
		return statusHungUp
	case errors.Is(err, errBadInput):
		return http.StatusBadRequest
	case errors.Is(err, context.DeadlineExceeded) && errors.Is(err, ops.ErrNotStarted):
		return http.StatusServiceUnavailable // its turn never came
	case errors.Is(err, context.DeadlineExceeded):
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}
