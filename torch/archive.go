package torch

// This file reads a .pt2 package, which is a zip, and refuses one that could not run.

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sys/cpu"

	"github.com/gpuasync/gpuasync/devctx"
)

// A package may unpack to the larger of these two. PyTorch itself does not compress.
const (
	maxUnpackedBytes = 256 << 20
	maxUnpackedRatio = 20
)

const howToCompile = "make a package with torch._inductor.aoti_compile_and_package(torch.export.export(model, example_inputs))"

// An archive is an open package with one compiled model.
type archive struct {
	*zip.ReadCloser
	files []*zip.File // the model's
	// library names the model's shared library. Its source and metadata differ only in the ending.
	library string
}

func openArchive(name string) (*archive, error) {
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, invalid("it is not a file; give the .pt2 itself")
	}
	reader, err := zip.OpenReader(name)
	if errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	if reader == nil {
		return nil, invalid("it is damaged, or is not a .pt2 package (%w); copy it again, or %s", err, howToCompile)
	}
	a := &archive{ReadCloser: reader}
	if err := a.findModel(max(maxUnpackedBytes, maxUnpackedRatio*uint64(info.Size()))); err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

// modelFilePattern skips hidden files, which macOS adds to a zip that it makes.
var modelFilePattern = regexp.MustCompile(`(?:^|/)data/aotinductor/([^/]+)/[^./][^/]*$`)

func (a *archive) findModel(limit uint64) error {
	models, room := map[string][]*zip.File{}, limit
	for _, f := range a.File {
		if !filepath.IsLocal(f.Name) {
			return invalid("the path %q leaves the package's folder, so PyTorch did not make it", f.Name)
		}
		// The zip reader fails a file that is longer than it claims.
		if f.UncompressedSize64 > room {
			return invalid("it unpacks to more than the limit of %d MiB for its size; use the package as PyTorch wrote it", limit>>20)
		}
		room -= f.UncompressedSize64
		if m := modelFilePattern.FindStringSubmatch(f.Name); m != nil {
			models[m[1]] = append(models[m[1]], f)
		}
	}
	names := slices.Sorted(maps.Keys(models))
	switch {
	case len(names) > 1:
		return unsupported("it holds several models, %q; package each by itself", names)
	case len(names) == 1:
		a.files = models[names[0]]
	case withSuffix(a.File, "/data.pkl") != nil:
		return invalid("it is from torch.save or TorchScript, and is not compiled; %s", howToCompile)
	default:
		return invalid("it holds no compiled model, as one from torch.export.save does not; %s", howToCompile)
	}
	library := withSuffix(a.files, ".wrapper.so")
	if library == nil {
		return invalid("it has no library for Linux; export it there with PyTorch 2.10 or later, without aot_inductor.package_cpp_only")
	}
	a.library = library.Name
	return nil
}

func withSuffix(files []*zip.File, suffix string) *zip.File {
	for _, f := range files {
		if strings.HasSuffix(f.Name, suffix) {
			return f
		}
	}
	return nil
}

// read returns the file that is named like the library but for its ending, or nil if there is none.
func (a *archive) read(ending string) ([]byte, error) {
	f := withSuffix(a.files, strings.TrimSuffix(a.library, ".so")+ending)
	if f == nil {
		return nil, nil
	}
	r, err := f.Open()
	if err != nil {
		return nil, damaged(f.Name, err)
	}
	defer r.Close()
	content, err := io.ReadAll(r)
	if err != nil {
		return nil, damaged(f.Name, err)
	}
	return content, nil
}

// readJSON leaves into as it is if there is no such file.
func (a *archive) readJSON(ending string, into any) error {
	content, err := a.read(ending)
	if content == nil {
		return err
	}
	if err := json.Unmarshal(content, into); err != nil {
		return damaged("*"+ending, err)
	}
	return nil
}

func damaged(name string, err error) error {
	return invalid("%s is damaged (%w); copy or export the package again", path.Base(name), err)
}

// machines gives Go's names for Python's.
var machines = map[string]string{"x86_64": "amd64", "aarch64": "arm64"}

// cpuFeatures says which of the instruction sets that PyTorch compiles for this processor has.
var cpuFeatures = map[string]bool{
	"AVX2": cpu.X86.HasAVX2, "AVX512": cpu.X86.HasAVX512F, "AVX512_VNNI": cpu.X86.HasAVX512VNNI, "AMX_TILE": cpu.X86.HasAMXTile,
}

// suits refuses a package that was compiled for another device or architecture.
func (a *archive) suits(dev devctx.Info) error {
	var built struct {
		Device     string `json:"AOTI_DEVICE_KEY"`
		Platform   string `json:"AOTI_PLATFORM"`
		Machine    string `json:"AOTI_MACHINE"`
		Features   string `json:"AOTI_CPU_ISA"`
		Capability string `json:"AOTI_COMPUTE_CAPABILITY"`
	}
	if err := a.readJSON("_metadata.json", &built); err != nil {
		return err
	}
	const again = "export it again on a machine like this one"
	switch {
	case built.Device == "" || built.Machine == "":
		return unsupported("it does not say what it was compiled for; export it with PyTorch 2.10 or later")
	case built.Device != dev.Provider:
		return unsupported("it was exported for %s, and the device is %s; open a %[1]s device, or export the model for the device that you use", built.Device, dev.Provider)
	case built.Platform != runtime.GOOS || machines[built.Machine] != runtime.GOARCH:
		return unsupported("it was compiled for %s on %s, and this is %s on %s; %s", built.Platform, built.Machine, runtime.GOOS, runtime.GOARCH, again)
	}
	if built.Device == "cuda" {
		// A cubin runs within its major version. A fatbin also has PTX, for any later GPU.
		major, minor := number(built.Capability)/10, number(built.Capability)%10
		sameFamily := major == dev.ComputeMajor && minor <= dev.ComputeMinor
		if !sameFamily && (major >= dev.ComputeMajor || withSuffix(a.files, ".fatbin") == nil) {
			return unsupported("it was compiled for sm_%s, and %s is sm_%d%d; %s", built.Capability, dev.Name, dev.ComputeMajor, dev.ComputeMinor, again)
		}
		return nil
	}
	for feature := range strings.FieldsSeq(built.Features) {
		if has, known := cpuFeatures[feature]; known && !has {
			return unsupported("it was compiled for %s, which this processor lacks; %s", feature, again)
		}
	}
	return nil
}

// weightlessPattern matches the constructor of a model whose library does not hold its weights.
var weightlessPattern = regexp.MustCompile(`std::move\(cubin_dir\),\s*false\)`)

// signature also refuses a model that needs PyTorch's C++ loader: to call operators through
// the dispatcher, or to be given its weights.
func (a *archive) signature() (*signature, error) {
	var dispatched struct {
		Nodes []struct{ Node struct{ Target string } }
	}
	if err := a.readJSON(".json", &dispatched); err != nil {
		return nil, err
	}
	operators := map[string]bool{}
	for _, n := range dispatched.Nodes {
		operators[n.Node.Target] = true
	}
	if len(operators) > 0 {
		return nil, unsupported("it calls operators that were not compiled into it: %s; write them with other operators, or as Triton kernels",
			strings.Join(slices.Sorted(maps.Keys(operators)), ", "))
	}
	source, err := a.read(".cpp")
	if err != nil {
		return nil, err
	}
	if weightlessPattern.Match(source) || withSuffix(a.files, "_weights.blob") != nil {
		return nil, unsupported("its weights are kept apart from its library; export it with aot_inductor.package_constants_in_so")
	}
	return parseSignature(source)
}

// unpack writes the model's files into folder, and returns the path of its library.
func (a *archive) unpack(ctx context.Context, folder string) (string, error) {
	for _, f := range a.files {
		if err := unpackFile(ctx, f, filepath.Join(folder, path.Base(f.Name))); err != nil {
			return "", err
		}
	}
	return filepath.Join(folder, path.Base(a.library)), nil
}

func unpackFile(ctx context.Context, f *zip.File, to string) (err error) {
	src, err := f.Open()
	if err != nil {
		return damaged(f.Name, err)
	}
	defer src.Close()
	dst, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dst.Close()) }()
	const piece = 16 << 20 // between looks at the context
	for ctx.Err() == nil {
		_, err := io.CopyN(dst, src, piece)
		_, isFileError := errors.AsType[*fs.PathError](err)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case isFileError:
			return fmt.Errorf("%w; TMPDIR chooses where a package is unpacked", err)
		case err != nil:
			return damaged(f.Name, err)
		}
	}
	return ctx.Err()
}
