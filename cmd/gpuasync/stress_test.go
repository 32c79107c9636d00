package main

import (
	"bytes"
	"strings"
	"testing"
)

func TestStressCommand(t *testing.T) {
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"-device cpu -duration 0 -seed 0", 0, "totals: seed 0, 23 rounds"},
		{"-device cpu:1", 1, "no cpu device 1"},
		{"-device cpu -duration -1s", 1, "negative duration"},
		{"-ops -1", 2, "-ops"},
	} {
		var out bytes.Buffer
		status := run(t.Context(), strings.Fields("stress "+c.args), &out, &out)
		if status != c.status || !strings.Contains(out.String(), c.says) {
			t.Errorf("stress %s: status %d, want %d and %q in:\n%s", c.args, status, c.status, c.says, &out)
		}
	}
}
