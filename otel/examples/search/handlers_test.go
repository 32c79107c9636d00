package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
)

func TestSearch(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wantAnswer(r.start(searchRoute, fromOrigin), 1, nearOrigin)
		r.wantAnswer(r.start(searchRoute, `{"vector": [6, 7]}`), 1, []neighbour{{0, 1}})
		r.wantAnswer(r.start(searchRoute, `{"vector": [3, 4], "k": 32}`), 1, []neighbour{{2, 0}, {0, 25}, {1, 25}})
	})
}

func TestBadRequestsChangeNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		before := r.dev.Stats().Submitted
		for _, c := range []struct {
			route, body string
			status      int
			says        string
		}{
			{searchRoute, ``, 400, "end of JSON"},
			{searchRoute, `{}`, 400, "0 values, want 2"},
			{searchRoute, `{"vector": [1, 2, 3]}`, 400, "3 values, want 2"},
			{searchRoute, `{"vector": [1, null]}`, 400, "null"},
			{searchRoute, `{"vector": [1, NaN]}`, 400, "invalid character"},
			{searchRoute, `{"vector": [1, 1e39]}`, 400, "1e39"},
			{searchRoute, `{"vector": [1, 1e20]}`, 400, "value 1"},
			{searchRoute, `{"vector": [1, 2], "k": 0}`, 400, "k is 0"},
			{searchRoute, `{"vector": [1, 2], "k": 33}`, 400, "k is 33"},
			{searchRoute, fromOrigin + strings.Repeat(" ", 1200), 413, "too large"},
			{"GET /search", "", 405, ""},
			{swapRoute, "", 400, "0 values"},
			{swapRoute, "12345", 400, "5 bytes"},
			{swapRoute, matrixBody(1, 2, 3), 400, "3 values"},
			{swapRoute, matrixBody(1, float32(math.NaN())), 400, "NaN"},
			{swapRoute, matrixBody(float32(math.Inf(-1)), 1), 400, "-Inf"},
		} {
			r.want(r.start(c.route, c.body), c.status, c.says)
		}
		if n := r.dev.Stats().Submitted - before; n != 0 {
			r.Errorf("bad requests submitted %d ops", n)
		}
		r.wantAnswer(r.start(searchRoute, fromOrigin), 1, nearOrigin)
	})
}

func TestDeadlines(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		start := time.Now()
		r.want(r.start(searchRoute, `{"vector": [6, 8]}`), http.StatusGatewayTimeout, "deadline")
		if took := time.Since(start); took != searchTimeout {
			r.Errorf("it timed out after %v", took)
		}
		// That search has yet to run, in memory that it has freed.
		next := r.start(searchRoute, fromOrigin)
		release()
		r.wantAnswer(next, 1, nearOrigin)
	})
}

func TestHangingUpCancelsTheOp(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		r.start(searchRoute, fromOrigin).Cancel()
		r.wantMetrics(`http_server_request_duration_seconds_count{.*status_code="499".*} 1`, `gpuasync_op_active{.*"sent"} 1`)
		release()
		r.wantMetrics(`gpuasync_op_duration_seconds_count{.*"search",.*"cancelled"} 1`, `gpuasync_op_active{.*"sent"} 0`)
	})
}

func TestTooManySearches(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		var admitted []*future.Future[reply]
		for range mostSearches {
			admitted = append(admitted, r.start(searchRoute, fromOrigin))
		}
		refused := r.want(r.start(searchRoute, fromOrigin), http.StatusServiceUnavailable, errFull.Error())
		if refused.header.Get("Retry-After") == "" {
			r.Error("no Retry-After")
		}
		release()
		for _, f := range admitted {
			r.wantAnswer(f, 1, nearOrigin)
		}
		r.wantAnswer(r.start(searchRoute, fromOrigin), 1, nearOrigin)
	})
}

func TestASearchWhoseTurnNeverComesDoesNotRun(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		r.start(swapRoute, matrixBody(points...)) // fills the lane
		r.want(r.start(searchRoute, fromOrigin), http.StatusServiceUnavailable, "deadline")
		release()
		r.wantMetrics(`gpuasync_op_cancelled_total{.*"dropped"} 1`)
	}, devctx.WithLanes(1), devctx.WithQueueDepth(1))
}

func TestSwapUnderLoad(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		before := r.start(searchRoute, fromOrigin)
		swap := r.start(swapRoute, matrixBody(9, 9, 8, 8, 7, 7, 0, 2, 1, 0))
		during := r.start(searchRoute, fromOrigin)
		r.want(r.start(swapRoute, matrixBody(1, 1)), http.StatusServiceUnavailable, "another swap")
		release()

		r.wantAnswer(before, 1, nearOrigin)
		r.wantAnswer(during, 1, nearOrigin)
		r.want(swap, http.StatusOK, `{"version":2}`)
		r.wantAnswer(r.start(searchRoute, fromOrigin), 2, []neighbour{{4, 1}, {3, 4}})
	})
}

func TestFailuresLeaveTheServiceUsable(t *testing.T) {
	withRig(t, func(r *rig) {
		r.control.FailNextAlloc()
		r.want(r.start(searchRoute, fromOrigin), http.StatusServiceUnavailable, "memory")
		r.control.FailNextOp(nil)
		r.want(r.start(searchRoute, fromOrigin), http.StatusInternalServerError, "injected")
		r.control.FailNextOp(nil)
		r.want(r.start(swapRoute, matrixBody(1, 1)), http.StatusInternalServerError, "injected")
		r.want(r.start(swapRoute, matrixBody(make([]float32, 2*100)...)), http.StatusServiceUnavailable, "memory")

		r.want(r.start("GET /healthz", ""), http.StatusOK, "cpu:0")
		r.wantAnswer(r.start(searchRoute, fromOrigin), 1, nearOrigin)
	}, devctx.WithMemoryLimit(512))
}

func TestHealthFollowsTheDevice(t *testing.T) {
	withRig(t, func(r *rig) {
		r.control.Hold()
		r.start(searchRoute, fromOrigin)
		r.want(r.start("GET /healthz", ""), http.StatusOK, "cpu:0")
		time.Sleep(stuckAfter)
		r.want(r.start("GET /healthz", ""), http.StatusServiceUnavailable, "stuck")

		pending := r.start(searchRoute, fromOrigin)
		r.control.Lose(errors.New("illegal address"))
		for _, f := range []*future.Future[reply]{pending, r.start(searchRoute, fromOrigin), r.start("GET /healthz", "")} {
			r.want(f, http.StatusServiceUnavailable, "illegal address")
		}
		r.wantMetrics("gpuasync_device_up{.*} 0")
	})
}

func TestASearchIsTracedAndCounted(t *testing.T) {
	withRig(t, func(r *rig) {
		r.wantAnswer(r.start(searchRoute, fromOrigin), 1, nearOrigin)
		r.wantMetrics(`gpuasync_device_io_bytes_total{.*"upload"} 32`, `gpuasync_op_duration_seconds_count{.*"search",.*"completed"} 1`,
			`http_server_request_duration_seconds_count{.*status_code="200",http_route="/search",.*server_address="search".*} 1`)

		if err := r.telemetry.tracers.ForceFlush(r.Context()); err != nil {
			r.Fatal(err)
		}
		ids, parents := map[string]string{}, map[string]string{}
		for decoder := json.NewDecoder(&r.spans); decoder.More(); {
			var span struct {
				Name                string
				SpanContext, Parent struct{ SpanID string }
			}
			if err := decoder.Decode(&span); err != nil {
				r.Fatal(err)
			}
			ids[span.Name], parents[span.Name] = span.SpanContext.SpanID, span.Parent.SpanID
		}
		if ids[searchRoute] == "" || parents["search"] != ids[searchRoute] {
			r.Errorf("the spans are %v, with the parents %v", ids, parents)
		}
	})
}

func TestSlowClientsAreCutOff(t *testing.T) {
	for sent, want := range map[string]string{
		"POST /search HTTP/1.1\r\n": "",
		"POST /search HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{": "HTTP/1.1 408",
	} {
		withRig(t, func(r *rig) {
			conn, err := r.pipes.dial(r.Context(), "", "")
			if err != nil {
				r.Fatal(err)
			}
			defer conn.Close()
			_ = conn.SetDeadline(time.Now().Add(2 * readTimeout))
			_, _ = io.WriteString(conn, sent)
			if got, err := io.ReadAll(conn); err != nil || !strings.HasPrefix(string(got), want) {
				r.Errorf("after %q: got %q, %v; want %q and the end", sent, got, err, want)
			}
		})
	}
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	withRig(t, func(r *rig) {
		release := r.control.Hold()
		pending := r.start(searchRoute, fromOrigin)
		r.shutDown()
		synctest.Wait()
		if _, err := r.start("GET /healthz", "").Await(r.Context()); err == nil {
			r.Error("a new request was taken")
		}
		if _, err := r.served.Result(); !errors.Is(err, future.ErrPending) {
			r.Errorf("serve did not wait: %v", err)
		}
		release()
		r.wantAnswer(pending, 1, nearOrigin)
		if _, err := r.served.Await(r.Context()); err != nil {
			r.Error(err)
		}
	})
}

func TestShutdownIsBounded(t *testing.T) {
	withRig(t, func(r *rig) {
		r.control.Hold()
		r.start(swapRoute, matrixBody(1, 1))
		start := time.Now()
		r.shutDown()
		if _, err := r.served.Await(r.Context()); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != grace {
			r.Errorf("got %v after %v", err, time.Since(start))
		}
		synctest.Wait()
		if n := r.dev.Stats().Cancelled; n != 1 {
			r.Errorf("%d ops cancelled, want the swap", n)
		}
	})
}
