package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"

	"github.com/gpuasync/gpuasync/bench"
)

func runBench(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	cfg := bench.Config{Progress: stderr}
	fs := flag.NewFlagSet("gpuasync bench", flag.ContinueOnError)
	fs.StringVar(&cfg.Device, "device", "auto", "the `name` of the device to measure")
	fs.Float64Var(&cfg.Scale, "scale", 1, "multiply the length of each round by this `factor`")
	fs.DurationVar(&cfg.Limit, "limit", 0, "give up a case after this `time`, and go on to the next (default 2m, times a scale above 1)")
	fs.Func("only", "run only the cases with a key that matches this `regexp`", func(pattern string) (err error) {
		cfg.Only, err = regexp.Compile(pattern)
		return err
	})
	all := fs.Bool("all", false, "run the sweep case too")
	asJSON := fs.Bool("json", false, "print one JSON object, and the table on stderr")
	cpuProfile := fs.String("cpuprofile", "", "write a CPU profile, with the labels case and side, to this `file`")
	memProfile := fs.String("memprofile", "", "write a profile of allocations to this `file`")
	chart := fs.String("chart", "", "write an SVG of the sweep case to this `file`")
	if err := parseFlags(fs, args, stderr); err != nil {
		return err
	}
	cfg.Brief = !*all && *chart == ""
	if *chart != "" && cfg.Only != nil {
		cfg.Only = regexp.MustCompile("^sweep$|" + cfg.Only.String())
	}

	report, err := profiledBench(ctx, cfg, *cpuProfile)
	if err == nil && *memProfile != "" {
		err = writeAllocations(*memProfile)
	}
	if err != nil {
		// What was measured is worth seeing, but must not pass for a whole result.
		if len(report.Results) > 0 {
			err = errors.Join(err, report.WriteTable(stderr))
		}
		return err
	}
	if *asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		err = errors.Join(report.WriteTable(stderr), encoder.Encode(report))
	} else {
		err = report.WriteTable(stdout)
	}
	if err != nil || *chart == "" {
		return err
	}
	var svg bytes.Buffer
	if err := report.WriteChart(&svg); err != nil {
		return err
	}
	return os.WriteFile(*chart, svg.Bytes(), 0o666)
}

func writeAllocations(path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	runtime.GC() // the profile ends at the last collection
	return errors.Join(pprof.Lookup("allocs").WriteTo(file, 0), file.Close())
}

func profiledBench(ctx context.Context, cfg bench.Config, path string) (_ bench.Report, err error) {
	if path == "" {
		return bench.Run(ctx, cfg)
	}
	file, err := os.Create(path)
	if err != nil {
		return bench.Report{}, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if err := pprof.StartCPUProfile(file); err != nil {
		return bench.Report{}, err
	}
	defer pprof.StopCPUProfile()
	return bench.Run(ctx, cfg)
}
