package main

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/gpuasync/gpuasync/cudaffi"
	"github.com/gpuasync/gpuasync/devctx"
	"github.com/gpuasync/gpuasync/future"
	"github.com/gpuasync/gpuasync/gputest"
	"github.com/gpuasync/gpuasync/internal/testkit/testdev"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func needCublas(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, cudaffi.ErrNoLibrary) {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
}

// The model is y = 0.5·relu(x0 - 2·x1 + 1) - 2·relu(2·x1 - 1), in three types. Its
// layers are 2 and 10, which sort the other way as text.
const (
	goodHeader = `{"__metadata__":{"format":"pt"},` +
		`"10.weight":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},` +
		`"2.bias":{"dtype":"BF16","shape":[2],"data_offsets":[8,12]},` +
		`"2.weight":{"dtype":"F16","shape":[2,2],"data_offsets":[12,20]}}   `
	goodData = "\x00\x00\x00\x3f\x00\x00\x00\xc0" + "\x80\x3f\x80\xbf" + "\x00\x3c\x00\xc0\x00\x00\x00\x40"
)

func safetensors(header, data string) string {
	return string(le.AppendUint64(nil, uint64(len(header)))) + header + data
}

func saved(t *testing.T, file string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.safetensors")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRunWithAFile(t *testing.T) {
	var out strings.Builder
	o := options{
		device: testdev.Name(), weights: saved(t, safetensors(goodHeader, goodData)), answers: filepath.Join(t.TempDir(), "answers"),
		clients: 300, duration: 20 * time.Millisecond, deadline: testdev.Patience,
	}
	needCublas(t, run(t.Context(), &out, o))
	if !strings.Contains(out.String(), "; 0 requests ran out of time") {
		t.Errorf("it printed %q", &out)
	}
	var samples []sample
	if err := json.Unmarshal(testdev.Must(os.ReadFile(o.answers))(t), &samples); err != nil || len(samples) == 0 {
		t.Fatalf("%d answers, %v", len(samples), err)
	}
	for _, s := range samples {
		if x, y := s.Input[0], s.Input[1]; math.Abs(float64(s.Output[0]-(0.5*max(x-2*y+1, 0)-2*max(2*y-1, 0)))) > 1e-5 {
			t.Errorf("%v gave %v", s.Input, s.Output)
		}
	}

	o.deadline = 1
	if err := run(t.Context(), &out, o); err == nil || !strings.Contains(err.Error(), "was answered within 1ns") {
		t.Errorf("with no time, got %v", err)
	}
}

func TestTheModelServedIsTheOneSaved(t *testing.T) {
	// For the input (4, -1), layer 2 gives (7, -3).
	for name, tc := range map[string]struct {
		old, new, printed string
		want              float32
	}{
		"with a ReLU":        {"", "", "2 → 2, ReLU → 1", 3.5},
		"adjacent layers":    {"10.weight", "3.weight", "2 → 2 → 1", 9.5},
		"a layer used twice": {`"format":"pt"`, `"4.weight":"2.weight","4.bias":"2.bias"`, "2 → 2, ReLU → 2, ReLU → 1", 4},
	} {
		m := testdev.Must(loadModel(saved(t, safetensors(strings.Replace(goodHeader, tc.old, tc.new, 1), goodData))))(t)
		s, err := newService(t.Context(), testdev.Open(t, testdev.Name()), m)
		needCublas(t, err)
		if got := testdev.Must(s.Run(t.Context(), []float32{4, -1}))(t); got[0] != tc.want || m.String() != tc.printed {
			t.Errorf("%s: %v gave %v, want %v", name, m, got, tc.want)
		}
		s.Close()
	}
}

func TestABadInputFailsAlone(t *testing.T) {
	m := seededModel(8, 16, 3)
	s, err := newService(t.Context(), testdev.Open(t, testdev.Name()), m)
	needCublas(t, err)
	defer s.Close()
	samples := testdev.Must(newSamples(t.Context(), s, m))(t)
	var good, bad []*future.Future[[]float32]
	for _, x := range samples {
		good, bad = append(good, s.Submit(t.Context(), x.Input)), append(bad, s.Submit(t.Context(), x.Input[1:]))
	}
	for i, x := range samples {
		if err := x.check(testdev.Must(good[i].Await(t.Context()))(t)); err != nil {
			t.Error(err)
		}
		if _, err := bad[i].Await(t.Context()); err == nil || !strings.Contains(err.Error(), "7 values") {
			t.Errorf("a short input gave %v", err)
		}
	}

	for _, off := range []float64{0.01, math.NaN()} {
		spoilt := slices.Clone(samples[:1])
		spoilt[0].want = slices.Clone(spoilt[0].want)
		spoilt[0].want[2] += off
		_, _, err := drive(t.Context(), s, spoilt, options{clients: 2, deadline: testdev.Patience})
		if err == nil || !strings.Contains(err.Error(), "output 2") {
			t.Errorf("an answer that is off by %v gave %v", off, err)
		}
	}
}

func TestALateRequestHarmsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := seededModel(8, 16, 3)
		dev, control := gputest.Open(t)
		s := testdev.Must(newService(t.Context(), dev, m))(t)
		defer s.Close()
		samples := testdev.Must(newSamples(t.Context(), s, m))(t)

		// The late batch is still on the device when its worker gets the next.
		release := control.Hold()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		testdev.WantError(t, testdev.ErrOf(s.Run(ctx, samples[0].Input)), context.DeadlineExceeded)
		next := s.Submit(t.Context(), samples[1].Input)
		synctest.Wait()
		release()
		if err := samples[1].check(testdev.Must(next.Await(t.Context()))(t)); err != nil {
			t.Error(err)
		}
	})
}

// gputest fails a test that leaves anything on the device.
func TestAFailedStartLeavesNothing(t *testing.T) {
	for _, limit := range []int64{100, 50_000} { // too little for the model, and for the second worker
		dev, _ := gputest.Open(t, devctx.WithMemoryLimit(limit))
		testdev.WantError(t, testdev.ErrOf(newService(t.Context(), dev, seededModel(8, 16, 3))), devctx.ErrOutOfMemory)
	}
}

func TestDamagedFiles(t *testing.T) {
	good := safetensors(goodHeader, goodData)
	edited := func(pairs ...string) string {
		return safetensors(strings.NewReplacer(pairs...).Replace(goodHeader), goodData)
	}
	for phrase, file := range map[string]string{
		"is cut short":            "",
		"not a safetensors file":  "version https://git-lfs.github.com/spec/v1\n",
		"the data ends at 19":     good[:len(good)-1],
		"1 bytes of it belong":    good + "\n",
		"header is damaged":       edited("}}", "}"),
		"no tensors":              safetensors("null", ""),
		`type is "I32"`:           edited("F32", "I32"),
		"bytes -8 to 0":           edited("[0,8]", "[-8,0]"),
		"do not fit":              edited("[1,2]", "[2147483648,2147483648,4,2]"),
		"cannot unmarshal":        edited("[1,2]", "[-1,-2]"),
		"overlap":                 edited(`[2],"data_offsets":[8,12]`, `[4],"data_offsets":[8,16]`),
		"both have byte 0":        edited("[8,12]", "[0,4]"),
		"4 bytes of it belong":    safetensors(strings.Replace(goodHeader, "[12,20]", "[16,24]", 1), goodData+"\x00\x00\x00\x00"),
		"element 0 is NaN":        safetensors(goodHeader, "\xff\xff\xff\xff"+goodData[4:]),
		`"2.bias" twice`:          edited(`"2.weight":`, `"2.bias":{"dtype":"F16","shape":[2],"data_offsets":[8,12]},"2.weight":`),
		`"dtype" twice`:           edited(`"BF16"`, `"BF16","dtype":"F16"`),
		`"format" twice`:          edited(`"pt"`, `"pt","format":"np"`),
		"needs a dtype":           edited(`"dtype":"F32"`, `"DTYPE":"F32"`),
		"3 offsets":               edited("[0,8]", "[0,8,9]"),
		"does not say how":        edited(`"format":"pt"`, `"4.weight":"2.weight"`),
		`with "7.bias"`:           edited(`"format":"pt"`, `"4.weight":"7.weight","4.bias":"7.bias"`),
		"not a matrix's":          edited("[2,2]", "[4]"),
		"takes 1 inputs":          edited("[1,2]", "[2,1]"),
		"2.bias has the shape":    edited(`"shape":[2],`, `"shape":[1,2],`),
		`"3.bias" is not a layer`: edited("2.bias", "3.bias"),
	} {
		path := saved(t, file)
		if _, err := loadModel(path); err == nil || !strings.Contains(err.Error(), phrase) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want an error with the path and %q", err, phrase)
		}
	}
}
