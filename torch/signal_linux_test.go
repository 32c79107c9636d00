package torch

import (
	"os"
	"os/signal"
	"syscall"
	"testing"
)

func TestSignalsStillReachGo(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		notified, stop := signal.NotifyContext(t.Context(), sig)
		loadRig(t, openDevice(t), "mixed").tryAll()
		if err := syscall.Kill(os.Getpid(), sig); err != nil {
			t.Fatal(err)
		}
		<-notified.Done()
		stop()
	}
}
