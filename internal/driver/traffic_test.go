package driver

import (
	"runtime"
	"testing"
)

func TestAStallWaitsForNonBlockingCallersAndKeepsNewOnesOut(t *testing.T) {
	var traffic Traffic
	if !traffic.BeginNonBlocking() {
		t.Fatal("a prompt caller was kept out of an idle driver")
	}
	begun := make(chan struct{})
	go func() { traffic.BeginStall(); close(begun) }()
	for !traffic.Stalled() {
		runtime.Gosched()
	}
	select {
	case <-begun:
		t.Error("the stall began beside a prompt caller")
	default:
	}
	whileWaiting := traffic.BeginNonBlocking()
	traffic.EndNonBlocking()
	<-begun
	during := traffic.BeginNonBlocking()
	traffic.EndStall()
	if after := traffic.BeginNonBlocking(); whileWaiting || during || !after {
		t.Errorf("let in: %t while the stall waited, %t during it, %t after it", whileWaiting, during, after)
	}
}

func TestCommandsThatEndBeforeTheyAreChargedHideNoOtherStream(t *testing.T) {
	var traffic Traffic
	traffic.Count(0, 900)
	for _, step := range []struct{ before, after, streams, commands int }{{0, 2, 2, 902}, {2, -3, 1, 900}, {-3, 0, 1, 900}} {
		traffic.Count(step.before, step.after)
		if streams, commands := traffic.Load(); streams != step.streams || commands != step.commands {
			t.Errorf("%d streams and %d commands after %+v", streams, commands, step)
		}
	}
}
