package nvrtc

import (
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// While it compiles, NVRTC replaces the whole process's handlers for these signals
// with its own, which exit. It then puts Go's back without SA_ONSTACK, after which
// one of them can be a fatal error in the runtime.
var takenSignals = [...]unix.Signal{unix.SIGINT, unix.SIGTERM, unix.SIGXFSZ}

// OnGuardedThread runs fn on a thread of its own. The process keeps its signal handlers
// across the calls that fn makes through guard: the kernel forbids that thread to change
// them, or failing that, guard puts them back.
func OnGuardedThread(fn func(guard func(call func()))) {
	onSpareThread(func() { fn(guardThisThread()) })
}

// keepingSignals runs compile on a guarded thread that has the stack for it.
func keepingSignals(compile func()) error {
	return onLargeStack(func() { guardThisThread()(compile) })
}

// guardThisThread is for a thread that will run nothing else.
func guardThisThread() (guard func(call func())) {
	if forbidHandlers() != nil {
		return restoringHandlers
	}
	return func(call func()) { call() }
}

// onSpareThread runs fn on a thread that ends with it.
func onSpareThread(fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			fn()
			return // while locked, which ends the thread
		}
		// The main thread cannot end. Holding it makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		onSpareThread(fn)
	}()
	<-done
}

// forbidHandlers makes sigaction refuse new handlers for takenSignals, on this thread for good.
func forbidHandlers() error {
	// Other threads must get the signals: to die of one, Go changes its handler.
	var blocked unix.Sigset_t
	for _, sig := range takenSignals {
		blocked.Val[0] |= 1 << (sig - 1)
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &blocked, nil); err != nil {
		return err
	}

	const (
		load, jumpIfEqual, answer = unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, unix.BPF_RET | unix.BPF_K
		// Offsets in struct seccomp_data.
		callNumber, firstArgument, secondArgument = 0, 16, 24
	)
	filter := []unix.SockFilter{
		{Code: load, K: callNumber},
		{Code: jumpIfEqual, K: unix.SYS_RT_SIGACTION, Jf: uint8(5 + len(takenSignals))},
		// With no new handler the call only reads the present one, which OpenMP must be able to do.
		{Code: load, K: secondArgument},
		{Code: jumpIfEqual, K: 0, Jf: 2},
		{Code: load, K: secondArgument + 4},
		{Code: jumpIfEqual, K: 0, Jt: uint8(1 + len(takenSignals))},
		{Code: load, K: firstArgument},
	}
	for i, sig := range takenSignals {
		filter = append(filter, unix.SockFilter{Code: jumpIfEqual, K: uint32(sig), Jt: uint8(len(takenSignals) - i)})
	}
	filter = append(filter,
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ALLOW},
		unix.SockFilter{Code: answer, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})

	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&program))); errno != 0 {
		return errno
	}
	return nil
}

// restoring is held so that one compile does not save the handlers of another.
var restoring sync.Mutex

func restoringHandlers(compile func()) {
	restoring.Lock()
	defer restoring.Unlock()
	for _, sig := range takenSignals {
		defer swapHandler(sig, new(swapHandler(sig, nil)))
	}
	compile()
}

// A handler is the kernel's struct sigaction.
type handler [4]uint64

// swapHandler returns the handler of sig, and installs next unless that is nil.
func swapHandler(sig unix.Signal, next *handler) (previous handler) {
	const maskBytes = 8
	// It fails only for a signal or an address that is not valid.
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&previous)), maskBytes, 0, 0)
	return previous
}
