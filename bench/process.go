package bench

import (
	"os"
	"runtime/metrics"
)

// osThreads counts the process's threads. Outside Linux it sees only the Go runtime's.
func osThreads() int {
	if tasks, err := os.ReadDir("/proc/self/task"); err == nil {
		return len(tasks)
	}
	sample := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(sample)
	return int(sample[0].Value.Uint64())
}
