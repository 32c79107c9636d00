// Gpuasync reports on, measures and stress-tests the devices that the library can use,
// and generates typed Go methods for CUDA kernels.
//
// Usage:
//
//	gpuasync info
//	gpuasync bench [-device D] [-json]
//	gpuasync stress [-device D] [-duration T] [-seed S]
//	gpuasync gen [flags] FILE.cu [-- compiler options]
//
// Each command lists its flags with -h. The exit status is 1 if the command
// failed, and 2 if it was misused.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
)

const usage = `usage: gpuasync COMMAND [flags]

  info     list the devices, and say why any provider has none
  bench    measure the library beside direct driver calls
  stress   run a seeded random load and check its invariants
  gen      write PTX and typed Go methods for the kernels of a .cu file

Run "gpuasync COMMAND -h" for a command's flags.
`

// errUsage stands for a mistake that has already been explained on stderr.
var errUsage = errors.New("bad usage")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	// The first interrupt winds down; a second kills.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) (status int) {
	if len(args) == 0 {
		fmt.Fprint(stderr, usage)
		return 2
	}
	var err error
	switch args[0] {
	case "info":
		err = runInfo(args[1:], stdout, stderr)
	case "bench":
		err = runBench(ctx, args[1:], stdout, stderr)
	case "stress":
		err = runStress(ctx, args[1:], stdout, stderr)
	case "gen":
		err = runGen(args[1:], stderr)
	case "help", "-h", "-help", "--help":
		fmt.Fprint(stdout, usage)
	default:
		fmt.Fprintf(stderr, "gpuasync: unknown command %q\n\n%s", args[0], usage)
		return 2
	}
	switch {
	case err == nil, errors.Is(err, flag.ErrHelp):
		return 0
	case errors.Is(err, errUsage):
		return 2
	}
	fmt.Fprintf(stderr, "gpuasync %s: %v\n", args[0], err)
	return 1
}

// parseFlags parses the flags of a command that takes no other arguments.
func parseFlags(fs *flag.FlagSet, args []string, stderr io.Writer) error {
	fs.SetOutput(stderr)
	switch err := fs.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return err
	case err != nil:
		return errUsage
	case fs.NArg() > 0:
		fmt.Fprintf(stderr, "unexpected argument %q\n", fs.Arg(0))
		fs.Usage()
		return errUsage
	}
	return nil
}
