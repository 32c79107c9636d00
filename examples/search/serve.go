package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"
)

const (
	readTimeout = 30 * time.Second
	swapTimeout = 30 * time.Second
	// grace is how long requests, and then the device, get to finish at shutdown.
	grace = 10 * time.Second
)

// serve answers requests until ctx ends, and then lets those under way finish.
func serve(ctx context.Context, listener net.Listener, x *index, m *metrics, cfg config) error {
	server := &http.Server{
		Handler:           newHandler(x, m, cfg),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       readTimeout,
		// Writing is timed from the end of the header, so this covers the handler too.
		WriteTimeout:   readTimeout + max(cfg.timeout, swapTimeout) + grace,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}

	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if err := server.Shutdown(ctx); err != nil {
		// Closing their connections cancels the requests that are left.
		return errors.Join(fmt.Errorf("waiting for requests to finish: %w", err), server.Close())
	}
	return nil
}
