package main

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A model is linear layers in a row.
type model []layer

type layer struct {
	inputs, outputs int
	weight, bias    []float32 // weight has a row for each output
	relu            bool      // a ReLU follows the layer
}

func (m model) inputs() int  { return m[0].inputs }
func (m model) outputs() int { return m[len(m)-1].outputs }

// String shows what the model computes, as in "4 → 8, ReLU → 2".
func (m model) String() string {
	text := strconv.Itoa(m.inputs())
	for _, l := range m {
		text += " → " + strconv.Itoa(l.outputs)
		if l.relu {
			text += ", ReLU"
		}
	}
	return text
}

// floor is the least that the layer can put out.
func (l layer) floor() float32 {
	if l.relu {
		return 0
	}
	return float32(math.Inf(-1))
}

func seededModel(widths ...int) (m model) {
	random := rand.New(rand.NewPCG(1, 2))
	for i, outputs := range widths[1:] {
		spread := math.Sqrt(2 / float64(widths[i]))
		m = append(m, layer{widths[i], outputs, normal(random, outputs*widths[i], spread), normal(random, outputs, spread), i+2 < len(widths)})
	}
	return m
}

func normal(random *rand.Rand, n int, spread float64) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(random.NormFloat64() * spread)
	}
	return values
}

func loadModel(path string) (m model, err error) {
	file, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	tensors, metadata, err := parseSafetensors(file)
	if err == nil {
		err = restoreRepeatedLayers(tensors, metadata)
	}
	if err == nil {
		m, err = modelOf(tensors)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

var inSequential = regexp.MustCompile(`^\d+\.`)

// restoreRepeatedLayers adds the layers that are used twice. safetensors.torch.save_model stores
// tensors that share memory once, and maps each name that it left out to the stored one in the metadata.
//
// The file does not say how they shared it: a tied weight may have been transposed. So only a layer
// whose weight and bias are both one other layer's is taken for that layer again.
func restoreRepeatedLayers(tensors map[string]tensor, metadata map[string]string) error {
	stored := maps.Clone(tensors)
	for _, name := range slices.Sorted(maps.Keys(metadata)) {
		if _, has := stored[name]; has || !inSequential.MatchString(name) {
			continue
		}
		position, _, _ := strings.Cut(name, ".")
		first, _, _ := strings.Cut(metadata[name], ".")
		for _, part := range []string{".weight", ".bias"} {
			t, has := stored[first+part]
			if !has || metadata[position+part] != first+part {
				return fmt.Errorf("tensor %q shares memory with %q, and the file does not say how; clone each tensor before saving", name, metadata[name])
			}
			tensors[position+part] = t
		}
	}
	return nil
}

// modelOf takes the names that PyTorch gives the layers of a Sequential: 0.weight, 0.bias,
// 2.weight and so on. A layer need not have a bias. The file keeps no trace of an activation but
// the position that it took, so a ReLU is assumed wherever positions are skipped between two layers.
func modelOf(tensors map[string]tensor) (m model, err error) {
	var positions []int
	for name := range tensors {
		if position, err := strconv.Atoi(strings.TrimSuffix(name, ".weight")); err == nil && position >= 0 && name == fmt.Sprint(position, ".weight") {
			positions = append(positions, position)
		}
	}
	slices.Sort(positions)
	for i, position := range positions {
		weightName, biasName := fmt.Sprint(position, ".weight"), fmt.Sprint(position, ".bias")
		weight := tensors[weightName]
		if len(weight.shape) != 2 || len(weight.values) == 0 {
			return nil, fmt.Errorf("%s has the shape %v, which is not a matrix's", weightName, weight.shape)
		}
		l := layer{inputs: weight.shape[1], outputs: weight.shape[0], weight: weight.values, bias: make([]float32, weight.shape[0])}
		l.relu = i+1 < len(positions) && positions[i+1] > position+1
		if len(m) > 0 && l.inputs != m.outputs() {
			return nil, fmt.Errorf("%s takes %d inputs, but the layer before has %d outputs", weightName, l.inputs, m.outputs())
		}
		if bias, has := tensors[biasName]; has {
			if l.bias = bias.values; !slices.Equal(bias.shape, []int{l.outputs}) {
				return nil, fmt.Errorf("%s has the shape %v, not [%d]", biasName, bias.shape, l.outputs)
			}
		}
		m = append(m, l)
		delete(tensors, weightName)
		delete(tensors, biasName)
	}
	if len(tensors) > 0 {
		return nil, fmt.Errorf("tensor %q is not a layer's, such as 0.weight or 0.bias", slices.Min(slices.Collect(maps.Keys(tensors))))
	}
	if len(m) == 0 {
		return nil, errors.New("it has no tensors")
	}
	return m, nil
}

// reference runs the model in float64.
func (m model) reference(input []float32) (x []float64) {
	for _, value := range input {
		x = append(x, float64(value))
	}
	for _, l := range m {
		y := make([]float64, l.outputs)
		for j := range y {
			sum := float64(l.bias[j])
			for k, weight := range l.weight[j*l.inputs:][:l.inputs] {
				sum += float64(weight) * x[k]
			}
			y[j] = max(sum, float64(l.floor()))
		}
		x = y
	}
	return x
}
