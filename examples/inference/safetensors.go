package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/gpuasync/gpuasync/ops"
)

type tensor struct {
	shape  []int
	values []float32
}

// An entry describes a tensor in a safetensors file. The file is the length of its header
// in 8 bytes, the header, which is JSON that maps names to entries, and then the data.
type entry struct {
	name    string
	dtype   string
	shape   []uint32
	offsets []int
}

var le = binary.LittleEndian

var elementTypes = map[string]struct {
	size int
	read func([]byte) float32
}{
	"F64":  {8, func(b []byte) float32 { return float32(math.Float64frombits(le.Uint64(b))) }},
	"F32":  {4, func(b []byte) float32 { return math.Float32frombits(le.Uint32(b)) }},
	"F16":  {2, func(b []byte) float32 { return ops.Float16(le.Uint16(b)).Float32() }},
	"BF16": {2, func(b []byte) float32 { return ops.BFloat16(le.Uint16(b)).Float32() }},
}

// members decodes a JSON object. Unlike json.Unmarshal, it refuses a key that comes twice.
func members[T any](object []byte) (map[string]T, error) {
	var values map[string]T
	if err := json.Unmarshal(object, &values); err != nil {
		return nil, err
	}
	// The object is valid, so the decoder cannot fail.
	decoder, seen := json.NewDecoder(bytes.NewReader(object)), map[json.Token]bool{}
	_, _ = decoder.Token()
	for decoder.More() {
		key, _ := decoder.Token()
		if seen[key] {
			return nil, fmt.Errorf("it has %q twice", key)
		}
		seen[key] = true
		_ = decoder.Decode(new(json.RawMessage))
	}
	return values, nil
}

func parseEntry(name string, text []byte) (entry, error) {
	e := entry{name: name}
	fields, err := members[json.RawMessage](text)
	if err != nil {
		return e, err
	}
	err = cmp.Or(json.Unmarshal(fields["dtype"], &e.dtype), json.Unmarshal(fields["shape"], &e.shape), json.Unmarshal(fields["data_offsets"], &e.offsets))
	if err != nil {
		return e, fmt.Errorf("it needs a dtype, a shape and data_offsets: %w", err)
	}
	if len(e.offsets) != 2 {
		return e, fmt.Errorf("it has %d offsets, not 2", len(e.offsets))
	}
	return e, nil
}

func parseSafetensors(file []byte) (tensors map[string]tensor, metadata map[string]string, _ error) {
	if len(file) < 8 || le.Uint64(file) > uint64(len(file)-8) {
		return nil, nil, errors.New("it is cut short, or is not a safetensors file")
	}
	header, data := file[8:8+le.Uint64(file)], file[8+le.Uint64(file):]
	texts, err := members[json.RawMessage](header)
	if text, has := texts["__metadata__"]; has {
		metadata, err = members[string](text)
		delete(texts, "__metadata__")
	}
	if err != nil {
		return nil, nil, fmt.Errorf("its header is damaged: %w", err)
	}
	var entries []entry
	for _, name := range slices.Sorted(maps.Keys(texts)) {
		e, err := parseEntry(name, texts[name])
		if err != nil {
			return nil, nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		entries = append(entries, e)
	}
	tensors, err = readTensors(entries, data)
	return tensors, metadata, err
}

func readTensors(entries []entry, data []byte) (map[string]tensor, error) {
	// The tensors must follow one another, and fill the data.
	slices.SortStableFunc(entries, func(a, b entry) int { return slices.Compare(a.offsets, b.offsets) })
	tensors, end, claimed := map[string]tensor{}, 0, 0
	for _, e := range entries {
		t, err := e.read(data)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", e.name, err)
		}
		if e.offsets[0] < end {
			return nil, fmt.Errorf("tensor %q and another overlap: both have byte %d", e.name, e.offsets[0])
		}
		tensors[e.name], end, claimed = t, e.offsets[1], claimed+e.offsets[1]-e.offsets[0]
	}
	if claimed < len(data) {
		return nil, fmt.Errorf("%d bytes of it belong to no tensor", len(data)-claimed)
	}
	return tensors, nil
}

func (e entry) read(data []byte) (t tensor, err error) {
	element, known := elementTypes[e.dtype]
	if !known {
		return t, fmt.Errorf("its type is %q, not F64, F32, F16 or BF16", e.dtype)
	}
	from, to := e.offsets[0], e.offsets[1]
	if from < 0 || to < from || to > len(data) {
		return t, fmt.Errorf("it is at bytes %d to %d, but the data ends at %d", from, to, len(data))
	}
	size := float64(element.size) // which cannot overflow
	for _, length := range e.shape {
		size, t.shape = size*float64(length), append(t.shape, int(length))
	}
	if size != float64(to-from) {
		return t, fmt.Errorf("its %d bytes do not fit its shape, %v", to-from, e.shape)
	}
	t.values = make([]float32, (to-from)/element.size)
	for i := range t.values {
		if t.values[i] = element.read(data[from+i*element.size:]); !(math.Abs(float64(t.values[i])) <= math.MaxFloat32) {
			return t, fmt.Errorf("its element %d is %v", i, t.values[i])
		}
	}
	return t, nil
}
