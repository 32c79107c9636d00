package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// pipes is a listener in memory: a bubble cannot settle on a real socket.
type pipes struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (p *pipes) Addr() net.Addr { return &net.UnixAddr{Name: "pipes"} }

func (p *pipes) Close() error {
	p.once.Do(func() { close(p.closed) })
	return nil
}

func (p *pipes) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.conns <- server:
		return client, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

// Three points in the plane, and a query that is 0, 25 and 100 from rows 1, 2 and 0.
var (
	points     = []float32{6, 8, 0, 0, 3, 4}
	fromOrigin = `{"vector": [0, 0], "k": 2}`
	nearOrigin = []neighbour{{1, 0}, {2, 25}}
)

const mostSearches = 8

// A rig is the service over points, on a gputest device.
type rig struct {
	*testing.T
	dev       *devctx.Device
	control   *gputest.Control
	telemetry *telemetry
	spans     bytes.Buffer
	pipes     *pipes
	client    *http.Client
	shutDown  func()
	served    *future.Future[struct{}]
}

// withRig runs test in a bubble.
func withRig(t *testing.T, test func(*rig), options ...devctx.Option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, pipes: &pipes{conns: make(chan net.Conn), closed: make(chan struct{})}}
		r.telemetry = testdev.Must(newTelemetry(&r.spans))(t)
		t.Cleanup(func() { testdev.Must(0, withGrace(r.telemetry.shutdown))(t) })
		r.dev, r.control = gputest.Open(t, append(options, r.telemetry.deviceOption())...)
		x, err := newIndex(t.Context(), r.dev, 2, points)
		if err != nil {
			t.Fatal(err)
		}
		defer x.close()

		ctx, cancel := context.WithCancel(t.Context())
		r.shutDown = cancel
		r.served = future.Go(ctx, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, serve(ctx, r.pipes, r.telemetry.around(newHandler(x, mostSearches)))
		})
		defer func() { cancel(); <-r.served.Done() }()
		r.client = &http.Client{Transport: &http.Transport{DialContext: r.pipes.dial}}
		defer r.client.CloseIdleConnections()
		test(r)
	})
}

type reply struct {
	status int
	header http.Header
	body   string
}

// start returns once the request has got as far as it can. Cancelling it hangs up.
func (r *rig) start(route, body string) *future.Future[reply] {
	defer synctest.Wait()
	return future.Go(r.Context(), func(ctx context.Context) (reply, error) {
		method, path, _ := strings.Cut(route, " ")
		request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, strings.NewReader(body))
		if err != nil {
			return reply{}, err
		}
		response, err := r.client.Do(request)
		if err != nil {
			return reply{}, err
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		return reply{response.StatusCode, response.Header, string(text)}, err
	})
}

func (r *rig) want(f *future.Future[reply], status int, text string) reply {
	r.Helper()
	got, err := f.Await(r.Context())
	if err != nil || got.status != status || !strings.Contains(got.body, text) {
		r.Errorf("got %d %s, %v; want %d with %q", got.status, got.body, err, status, text)
	}
	return got
}

func (r *rig) wantAnswer(f *future.Future[reply], version int, want []neighbour) {
	r.Helper()
	var got answer
	err := json.Unmarshal([]byte(r.want(f, http.StatusOK, "").body), &got)
	if err != nil || got.Version != version || !slices.Equal(got.Neighbours, want) {
		r.Errorf("got %v, %v; want %v from version %d", got, err, want, version)
	}
}

// wantMetrics takes patterns for whole lines.
func (r *rig) wantMetrics(lines ...string) {
	r.Helper()
	synctest.Wait()
	page := r.want(r.start("GET /metrics", ""), http.StatusOK, "").body
	for _, line := range lines {
		if !regexp.MustCompile("(?m)^" + line + "$").MatchString(page) {
			r.Errorf("no line %q in\n%s", line, page)
		}
	}
}

func matrixBody(values ...float32) string {
	data, _ := binary.Append(nil, binary.LittleEndian, values)
	return string(data)
}
