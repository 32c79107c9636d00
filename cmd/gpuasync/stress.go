package main

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"time"

	"github.com/gpuasync/gpuasync/stress"
)

func runStress(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	cfg := stress.Config{Log: stdout}
	fs := flag.NewFlagSet("gpuasync stress", flag.ContinueOnError)
	fs.StringVar(&cfg.Device, "device", "auto", "the `device` to load: auto, cuda, cuda:N or cpu")
	fs.DurationVar(&cfg.Duration, "duration", 10*time.Second, "run for at least this long")
	fs.Uint64Var(&cfg.Ops, "ops", 0, "run until at least `N` ops have been submitted")
	fs.Uint64Var(&cfg.Seed, "seed", 0, "the random seed (default: a new one, which is printed)")
	fs.DurationVar(&cfg.Stall, "stall", 30*time.Second, "fail if nothing moves for this long; raise it under a sanitizer")
	if err := parseFlags(fs, args, stderr); err != nil {
		return err
	}
	seeded := false
	fs.Visit(func(f *flag.Flag) { seeded = seeded || f.Name == "seed" })
	if !seeded {
		cfg.Seed = uint64(rand.Uint32())
	}
	_, err := stress.Run(ctx, cfg)
	return err
}
