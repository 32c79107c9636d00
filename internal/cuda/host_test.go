package cuda

import (
	"path/filepath"
	"testing"

	"github.com/gpuasync/gpuasync/internal/driver"
	"github.com/gpuasync/gpuasync/internal/testkit/standin"
)

func firstGPU(t *testing.T) driver.Info {
	t.Helper()
	infos, err := Provider{}.List()
	if err != nil {
		t.Fatal(err)
	}
	return infos[0]
}

func TestALoneGPUHasNoPeerCopy(t *testing.T) {
	install(t, "-DDEVICES=1")
	if firstGPU(t).Features&driver.PeerCopy != 0 {
		t.Error("it claims to copy to another GPU")
	}
}

func TestMPSHasFewerQueues(t *testing.T) {
	for setting, want := range map[string]int{"": 2, "6": 6} {
		install(t, "-DMPS=1")
		t.Setenv("CUDA_DEVICE_MAX_CONNECTIONS", setting)
		if got := firstGPU(t).Queues; got != want {
			t.Errorf("%d queues with the setting %q, want %d", got, setting, want)
		}
	}
}

func TestADriverThatKnowsNothingOfMPSHasTheUsualQueues(t *testing.T) {
	r := fakeRig(t, "-DMPS=1")
	t.Setenv("CUDA_DEVICE_MAX_CONNECTIONS", "")
	r.fake.Fail("cuDeviceGetAttribute", 1, 0, standin.Always)
	if got := hardwareQueues(r.dev.api, r.dev.gpu.handle); got != 8 {
		t.Errorf("%d queues", got)
	}
}

func TestEverySignalIsFlushedUnderWSL(t *testing.T) {
	defer func(path string) { wslDevice = path }(wslDevice)
	for path, want := range map[string]int32{t.TempDir(): 2, filepath.Join(t.TempDir(), "absent"): 0} {
		wslDevice = path
		t.Run("", func(t *testing.T) {
			r := fakeRig(t)
			empty, err := r.module.Function("empty")
			r.ok(err)
			bound, err := empty.Bind(driver.Grid{Blocks: [3]int{1, 1, 1}, Threads: [3]int{1, 1, 1}}, nil)
			r.ok(err, r.stream.launchOne(bound.(*launch), mayBlock), r.stream.Signal(1))
			parcelled := &driver.Work{Commands: []driver.Command{{Launch: bound}}, Seq: 2, Brief: true}
			r.stream.Issue(&driver.Batch{Works: []*driver.Work{parcelled}, Conditions: mayBlock})
			if graphs, flushes := r.fake.Calls("cuGraphLaunch"), r.fake.Calls("cuStreamQuery"); graphs != 1 || flushes != want {
				t.Errorf("%d flushes and %d graphs, want %d and 1", flushes, graphs, want)
			}
		})
	}
}
