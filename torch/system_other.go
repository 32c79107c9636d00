//go:build !linux

package torch

type sharedLibrary uintptr

var errNotLinux = unsupported("PyTorch models run only on Linux")

func openShared(string, bool) (sharedLibrary, error) { return 0, errNotLinux }

func (sharedLibrary) lookUp(string) (uintptr, error) { return 0, errNotLinux }

func (sharedLibrary) close() {}

func hideFromC(string) {}
