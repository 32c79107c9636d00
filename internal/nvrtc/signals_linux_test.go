package nvrtc

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gpuasync/gpuasync/internal/cu"
)

// inChild runs the test again in a process of its own, since a failure kills it.
// There it reports true.
func inChild(t *testing.T, check func(err error)) bool {
	t.Helper()
	const variable = "GPUASYNC_TEST_CHILD"
	if os.Getenv(variable) != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
	cmd.Env = append(os.Environ(), variable+"=1")
	out, err := cmd.CombinedOutput()
	t.Logf("the child said:\n%s", out)
	check(err)
	return false
}

func succeeds(t *testing.T) func(error) {
	return func(err error) {
		if err != nil {
			t.Errorf("the child failed: %v", err)
		}
	}
}

func handlers() (all [32]handler) {
	for sig := 1; sig < len(all); sig++ {
		all[sig] = swapHandler(unix.Signal(sig), nil)
	}
	return all
}

// wantCaught sends this process a signal, and waits for Go to deliver it.
func wantCaught(t *testing.T, sig unix.Signal) {
	t.Helper()
	ctx, stop := signal.NotifyContext(t.Context(), sig)
	defer stop()
	if err := unix.Kill(os.Getpid(), sig); err != nil {
		t.Fatal(err)
	}
	<-ctx.Done()
}

// whileCompiling calls fn again and again until several compiles at once have ended.
func whileCompiling(t *testing.T, c *Compiler, fn func()) {
	var compiles sync.WaitGroup
	for range 2 {
		compiles.Go(func() {
			if _, err := c.Compile(program("#include <cuda_fp16.h>\n__global__ void k() {}")); err != nil {
				t.Error(err)
			}
		})
	}
	done := make(chan struct{})
	go func() { compiles.Wait(); close(done) }()
	for {
		select {
		case <-done:
			return
		default:
			fn()
		}
	}
}

func TestSignalsAreCaughtDuringAndAfterACompile(t *testing.T) {
	c := compiler(t)
	if !inChild(t, succeeds(t)) {
		return
	}
	var refusal error
	if err := onLargeStack(func() { refusal = forbidHandlers() }); err != nil {
		t.Fatal(err)
	}
	if refusal != nil {
		t.Skipf("this kernel has no filters: %v", refusal)
	}
	wantCaught(t, unix.SIGINT) // a shell starts background jobs with it ignored
	before := handlers()
	check := func() {
		for _, sig := range takenSignals {
			wantCaught(t, sig)
		}
	}
	whileCompiling(t, c, check)
	check()
	if after := handlers(); after != before {
		t.Errorf("the handlers were %x, and are %x", before, after)
	}
}

func TestAnUnhandledSignalStillKillsDuringACompile(t *testing.T) {
	compiler(t)
	if inChild(t, func(err error) {
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.String() != "signal: terminated" {
			t.Errorf("the child ended with %v, want SIGTERM", err)
		}
	}) {
		_ = keepingSignals(func() {
			// Sent to the process, but from this thread, which the kernel may then choose.
			_ = unix.Kill(os.Getpid(), unix.SIGTERM)
			time.Sleep(time.Minute)
		})
	}
}

func TestHandlersAreRestoredWhereTheKernelHasNoFilters(t *testing.T) {
	c := compiler(t)
	if !inChild(t, succeeds(t)) {
		return
	}
	before := handlers()
	restoringHandlers(func() {
		var program uintptr
		if err := errors.Join(
			c.call("nvrtcCreateProgram", uintptr(unsafe.Pointer(&program)), uintptr(unsafe.Pointer(cu.CString("__global__ void k() {}"))), 0, 0, 0, 0),
			c.call("nvrtcCompileProgram", program, 0, 0)); err != nil {
			t.Fatal(err)
		}
	})
	if after := handlers(); after != before {
		t.Errorf("the handlers were %x, and are %x", before, after)
	}
	wantCaught(t, unix.SIGTERM)
}

func TestDeepExpressionsDoNotKillTheProcess(t *testing.T) {
	c := compiler(t)
	if inChild(t, succeeds(t)) {
		const depth = maxDepth - 10
		mustCompile(t, c, program("__global__ void k(float *x) { *x = "+strings.Repeat("(", depth)+"1"+strings.Repeat(")", depth)+"; }"))
	}
}
