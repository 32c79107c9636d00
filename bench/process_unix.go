//go:build unix

package bench

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// processCPU is the user and system time of all the process's threads.
func processCPU() (time.Duration, error) {
	var used unix.Timespec
	err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used)
	return time.Duration(used.Nano()), os.NewSyscallError("clock_gettime", err)
}
