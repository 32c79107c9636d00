package bench

import (
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// processCPU is the user and system time of all the process's threads.
func processCPU() (time.Duration, error) {
	var created, exited, kernel, user windows.Filetime
	err := windows.GetProcessTimes(windows.CurrentProcess(), &created, &exited, &kernel, &user)
	length := func(t windows.Filetime) time.Duration {
		return 100 * (time.Duration(t.HighDateTime)<<32 | time.Duration(t.LowDateTime))
	}
	return length(kernel) + length(user), os.NewSyscallError("GetProcessTimes", err)
}
