//go:build !linux && !darwin && !windows

package cpu

func systemMemory() int64 { return 0 }
