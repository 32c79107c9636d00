package main

import (
	"bytes"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCommandLine(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "libcuda.so.1")
	for _, c := range []struct {
		name, args string
		env        map[string]string
		status     int
		says       []string
	}{
		{name: "no command", status: 2, says: []string{"usage:"}},
		{name: "help", args: "help", says: []string{"usage:"}},
		{name: "unknown command", args: "frob", status: 2, says: []string{`unknown command "frob"`}},
		{name: "unknown flag", args: "info -frob", status: 2, says: []string{"-frob"}},
		{name: "stray argument", args: "info now", status: 2, says: []string{`unexpected argument "now"`}},
		{name: "info", args: "info", says: []string{"cpu:0", "completion   flag", "auto opens"}},
		{
			name: "info in callback mode", args: "info", env: map[string]string{"GPUASYNC_COMPLETION": "callback"},
			says: []string{"completion   callback"},
		},
		{
			name: "info says why there is no CUDA", args: "info",
			env:  map[string]string{"GPUASYNC_LIBCUDA": missing, "GPUASYNC_DEVICE": "cpu"},
			says: []string{"no CUDA driver", "GPUASYNC_LIBCUDA", "auto opens cpu:0"},
		},
		{
			name: "bad setting", args: "info", env: map[string]string{"GPUASYNC_SPIN_BUDGET": "soon"},
			status: 1, says: []string{"GPUASYNC_SPIN_BUDGET"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			var out bytes.Buffer
			if status := run(t.Context(), strings.Fields(c.args), &out, &out); status != c.status {
				t.Errorf("status %d, want %d", status, c.status)
			}
			for _, want := range c.says {
				if !strings.Contains(out.String(), want) {
					t.Errorf("no %q in:\n%s", want, &out)
				}
			}
		})
	}
}
