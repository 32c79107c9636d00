package torch

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
	"github.com/gpuasync/gpuasync/ops"
)

// files are the contents of a zip, by name.
type files map[string]string

const stem = "m/data/aotinductor/model/c.wrapper"

func metadata(device, machine, capability string) string {
	return `{"AOTI_DEVICE_KEY": "` + device + `", "AOTI_PLATFORM": "` + runtime.GOOS + `", "AOTI_MACHINE": "` + machine +
		`", "AOTI_COMPUTE_CAPABILITY": "` + capability + `"}`
}

var thisMachine = map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]

// mockPackage passes every check that needs no libtorch, unless changes spoil it.
func mockPackage(changes files) files {
	all := files{stem + ".so": "no library", stem + ".cpp": "AOTInductorModelBase(0, 1,", stem + "_metadata.json": metadata("cpu", thisMachine, "")}
	for name, content := range changes {
		all[name] = content
	}
	return all
}

func (f files) zipped(t testing.TB) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for name, content := range f {
		testdev.Must(io.WriteString(testdev.Must(w.Create(name))(t), content))(t)
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func unzipped(t testing.TB, path string) files {
	r := testdev.Must(zip.OpenReader(path))(t)
	defer r.Close()
	all := files{}
	for _, f := range r.File {
		all[f.Name] = string(testdev.Must(fs.ReadFile(r, f.Name))(t))
	}
	return all
}

func written(t testing.TB, content []byte) string {
	path := filepath.Join(t.TempDir(), "model.pt2")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// bomb claims a terabyte.
func bomb(t testing.TB) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	testdev.Must(w.CreateRaw(&zip.FileHeader{Name: stem + ".so", Method: zip.Deflate, UncompressedSize64: 1 << 40}))(t)
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestBadPackagesAreRefusedWithTheRemedy(t *testing.T) {
	dev := testdev.Open(t, "cpu")
	mock := func(changes files) []byte { return mockPackage(changes).zipped(t) }
	for name, c := range map[string]struct {
		content []byte
		kind    error
		want    string
	}{
		"empty":           {nil, devctx.ErrInvalid, "is not a .pt2 package"},
		"cut short":       {mock(nil)[:200], devctx.ErrInvalid, "copy it again"},
		"old torch.save":  {[]byte("\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."), devctx.ErrInvalid, "aoti_compile_and_package"},
		"torch.save":      {files{"m/data.pkl": ""}.zipped(t), devctx.ErrInvalid, "from torch.save or TorchScript"},
		"uncompiled":      {files{"m/models/model.json": "{}"}.zipped(t), devctx.ErrInvalid, "aoti_compile_and_package"},
		"bomb":            {bomb(t), devctx.ErrInvalid, "limit of 256 MiB"},
		"path upwards":    {mock(files{"m/data/aotinductor/model/../../../../../x": ""}), devctx.ErrInvalid, "leaves the package's folder"},
		"absolute path":   {mock(files{"/x": ""}), devctx.ErrInvalid, "leaves the package's folder"},
		"bad metadata":    {mock(files{stem + "_metadata.json": "{"}), devctx.ErrInvalid, "damaged"},
		"only source":     {files{stem + ".cpp": ""}.zipped(t), devctx.ErrInvalid, "no library"},
		"two models":      {mock(files{"m/data/aotinductor/other/c.wrapper.so": ""}), errors.ErrUnsupported, `["model" "other"]`},
		"other device":    {mock(files{stem + "_metadata.json": metadata("cuda", thisMachine, "90")}), errors.ErrUnsupported, "exported for cuda, and the device is cpu"},
		"other machine":   {mock(files{stem + "_metadata.json": metadata("cpu", "s390x", "")}), errors.ErrUnsupported, "s390x"},
		"old PyTorch":     {mock(files{stem + "_metadata.json": `{"AOTI_DEVICE_KEY": "cpu"}`}), errors.ErrUnsupported, "2.10 or later"},
		"unknown source":  {mock(files{stem + ".cpp": "AOTInductorModelBase(1, 1,"}), errors.ErrUnsupported, "does not describe its inputs"},
		"weights outside": {mock(files{stem + "_weights.blob": ""}), errors.ErrUnsupported, "package_constants_in_so"},
		"weights omitted": {mock(files{stem + ".cpp": "std::move(cubin_dir),\n false) {"}), errors.ErrUnsupported, "package_constants_in_so"},
	} {
		t.Run(name, func(t *testing.T) {
			path := written(t, c.content)
			leftovers := ownTemp(t)
			_, err := Load(t.Context(), dev, path)
			wantError(t, err, c.kind, path, c.want)
			if left := leftovers(); len(left) > 0 {
				t.Errorf("left behind: %v", left)
			}
		})
	}
	_, err := Load(t.Context(), dev, filepath.Join(t.TempDir(), "absent.pt2"))
	wantError(t, err, fs.ErrNotExist)
	_, err = Load(t.Context(), dev, t.TempDir())
	wantError(t, err, devctx.ErrInvalid, "not a file")
	_, err = Load(t.Context(), nil, written(t, mock(nil)))
	wantError(t, err, devctx.ErrInvalid)
}

func TestAPackageSuitsGPUsOfItsFamily(t *testing.T) {
	for _, c := range []struct {
		built        string
		extra        string
		major, minor int
		suits        bool
	}{
		{"90", ".cubin", 9, 0, true},
		{"80", ".cubin", 8, 9, true},
		{"86", ".cubin", 8, 0, false},
		{"90", ".cubin", 10, 0, false},
		{"90", ".fatbin", 10, 0, true},
		{"120", ".fatbin", 9, 0, false},
	} {
		mock := mockPackage(files{stem + "_metadata.json": metadata("cuda", thisMachine, c.built), stem + c.extra: ""})
		a := testdev.Must(openArchive(written(t, mock.zipped(t))))(t)
		if err := a.suits(devctx.Info{Provider: "cuda", ComputeMajor: c.major, ComputeMinor: c.minor}); (err == nil) != c.suits {
			t.Errorf("%+v: %v", c, err)
		}
		a.Close()
	}
}

// It takes a new process, since one that has loaded libtorch keeps it.
func TestWithoutLibtorch(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("models run only on Linux")
	}
	const absent = "/absent/lib"
	if os.Getenv(libtorchVariable) != absent {
		child := exec.CommandContext(t.Context(), testdev.Must(os.Executable())(t), "-test.run=^TestWithoutLibtorch$")
		child.Env = append(os.Environ(), libtorchVariable+"="+absent)
		if output, err := child.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	_, err := Load(t.Context(), testdev.Open(t, "cpu"), written(t, mockPackage(nil).zipped(t)))
	wantError(t, err, ErrNoLibtorch, absent, "set GPUASYNC_LIBTORCH")
}

func TestRealFilesThatCannotRun(t *testing.T) {
	dev := openDevice(t)
	_, err := Load(t.Context(), dev, exported(t, "weights.pth"))
	wantError(t, err, devctx.ErrInvalid, "from torch.save")
	_, err = Load(t.Context(), dev, exported(t, "uncompiled.pt2"))
	wantError(t, err, devctx.ErrInvalid, "no compiled model")
	_, err = Load(t.Context(), dev, exported(t, "custom.pt2"))
	wantError(t, err, errors.ErrUnsupported, "example::twice")
}

func TestFailedLoadsLeaveNothing(t *testing.T) {
	dev, good := openDevice(t), exported(t, "selective.pt2")

	content := testdev.Must(os.ReadFile(good))(t)
	content[bytes.Index(content, []byte("\x7fELF"))+100]++
	flipped := written(t, content)

	// As if a later PyTorch had made it.
	all := unzipped(t, good)
	for name, content := range all {
		all[name] = strings.ReplaceAll(content, "aoti_torch_empty_strided", "aoti_torch_of_the_future")
	}
	newer := written(t, all.zipped(t))

	leftovers := ownTemp(t)
	_, err := Load(t.Context(), dev, flipped)
	wantError(t, err, devctx.ErrInvalid, "is damaged (zip: checksum error)")
	_, err = Load(t.Context(), dev, newer)
	wantError(t, err, ErrNoLibtorch, "aoti_torch_of_the_future", "of PyTorch 2.")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Load(cancelled, dev, good)
	wantError(t, err, context.Canceled)
	if left := leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestAPackageZippedAgainLoads(t *testing.T) {
	all := files{}
	for name, content := range unzipped(t, exported(t, "selective.pt2")) {
		_, name, _ = strings.Cut(name, "/")
		folder, base := filepath.Split(name)
		all[name], all[folder+"._"+base], all["__MACOSX/"+folder+"._"+base] = content, "", ""
	}
	r := loadRig(t, openDevice(t), "selective")
	again := *r
	again.Model = testdev.Must(Load(t.Context(), r.dev, written(t, all.zipped(t))))(t)
	defer again.Close()
	again.tryAll()
}

func TestCloseWaitsForRunsAndFreesAll(t *testing.T) {
	leftovers := ownTemp(t)
	r := loadRig(t, openDevice(t), "mixed")
	if len(leftovers()) != 1 {
		t.Fatalf("unpacked in %v", leftovers())
	}
	var trials []*trial
	var runs []*future.Future[ops.Void]
	for i := range 20 {
		trials = append(trials, r.trial(r.samples[i%len(r.samples)]))
		runs = append(runs, trials[i].op().Submit(t.Context(), r.dev))
	}
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	if left := leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
	for i, run := range runs {
		_, err := run.Await(t.Context())
		if err := errors.Join(err, trials[i].verify()); err != nil {
			t.Errorf("run %d: %v", i, err)
		}
	}
	wantError(t, r.try(r.samples[0]), ops.ErrFreed)
}

func TestClosingTheDeviceFreesTheModel(t *testing.T) {
	leftovers := ownTemp(t)
	r := loadRig(t, openDevice(t), "selective")
	r.tryAll()
	if err := r.dev.Close(); err != nil {
		t.Fatal(err)
	}
	if left := leftovers(); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestCloseAfterTheDeviceIsLost(t *testing.T) {
	if testdev.Name() != "cpu" {
		t.Skip("the packages are not for the cpu device")
	}
	leftovers := ownTemp(t)
	dev, control := gputest.Open(t)
	r := loadRig(t, dev, "selective")
	control.Lose(errors.New("a fault"))
	if err := r.Close(); err != nil || len(leftovers()) > 0 {
		t.Errorf("got %v, and left behind %v", err, leftovers())
	}
}
