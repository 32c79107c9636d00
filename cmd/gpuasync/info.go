package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/gpuasync/gpuasync/devctx"
)

// runInfo opens each device, since only that shows its completion mode.
func runInfo(args []string, stdout, stderr io.Writer) error {
	if err := parseFlags(flag.NewFlagSet("gpuasync info", flag.ContinueOnError), args, stderr); err != nil {
		return err
	}
	infos, unavailable := devctx.List()
	for _, info := range infos {
		name := fmt.Sprintf("%s:%d", info.Provider, info.Ordinal)
		fmt.Fprintf(stdout, "%s  %s\n", name, info.Name)
		opened, err := inspect(name)
		if err == nil {
			info = opened
		}
		printDetails(stdout, info)
		if err != nil {
			fmt.Fprintf(stdout, "  cannot open  %v\n", err)
		}
		fmt.Fprintln(stdout)
	}
	if unavailable != nil {
		fmt.Fprintf(stdout, "%v\n\n", unavailable)
	}

	auto, err := inspect("auto")
	if err != nil {
		return err
	}
	fmt.Fprintf(stdout, "auto opens %s:%d\n", auto.Provider, auto.Ordinal)
	return nil
}

func inspect(name string) (info devctx.Info, err error) {
	dev, err := devctx.Open(name)
	if err != nil {
		return info, err
	}
	return dev.Info(), errors.Join(dev.Err(), dev.Close())
}

func printDetails(w io.Writer, info devctx.Info) {
	row := func(label string, known bool, format string, values ...any) {
		if known {
			fmt.Fprintf(w, "  %-11s  %s\n", label, fmt.Sprintf(format, values...))
		}
	}
	completion := info.Completion.String()
	if info.CompletionReason != "" {
		completion += " (" + info.CompletionReason + ")"
	}
	row("uuid", info.UUID != "", "%s", info.UUID)
	row("memory", info.MemoryBytes > 0, "%.1f GiB", float64(info.MemoryBytes)/(1<<30))
	row("compute", info.ComputeMajor > 0, "%d.%d", info.ComputeMajor, info.ComputeMinor)
	row("driver", info.Driver != "", "%s", info.Driver)
	row("completion", info.Lanes > 0, "%s", completion)
	row("lanes", info.Lanes > 0, "%d, on %d hardware queues", info.Lanes, info.Queues)
	row("features", true, "%s", strings.ReplaceAll(info.Features.String(), "|", ", "))
}
