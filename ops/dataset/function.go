package dataset

import (
	"fmt"
	"io"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/array"
)

// FromFunc makes a set of count examples that a function computes, like a PyTorch Dataset's __getitem__.
// It returns one input and its label, or nil for no label, always in the same shapes and types.
//
//	set := dataset.FromFunc(1000, func(i int) (input, label *ops.Tensor) {
//		x := ops.Randn(2)
//		return x, x.Sum()
//	})
//
// The function is called when a batch is drawn, by the goroutine that draws it. The random numbers of ops
// are then its own, and decided by the index, the epoch and the loader's seed, so a resumed run is exact.
func FromFunc(count int, example func(index int) (input, label *ops.Tensor)) *Set {
	if count < 1 || example == nil {
		panic(ops.Errorf("dataset.FromFunc", "needs a count of at least 1 and a function, got a count of %d", count))
	}
	s := &Set{name: "function", count: count, computed: true, example: example}
	input, label := s.call(0, 0)
	s.inputs = &column{shape: input.Shape(), element: array.ElementOf(input.DType())}
	if label != nil {
		s.labels = &column{shape: label.Shape(), element: array.ElementOf(label.DType())}
	}
	return s
}

// call computes the example in a row, with the random numbers that key chooses for it.
func (s *Set) call(row int, key uint64) (input, label *ops.Tensor) {
	if s.example == nil {
		panic(ops.Errorf("dataset.FromFunc", "the saved session could not keep the set's function; make the set again"))
	}
	interrupt.Poll()
	withSeed(hash(key, uint64(row)), func() { input, label = s.example(row) })
	if input == nil {
		panic(ops.Errorf("dataset.FromFunc", "example %d has a nil input", row))
	}
	return input, label
}

// withSeed runs f without gradients, and with a random stream of its own.
func withSeed(seed uint64, f func()) {
	ops.WithModes(ops.Modes{NoGrad: true, Precision: ops.CurrentModes().Precision, Seed: seed}, f)
}

func (s *Set) compute(rows []int, key uint64) (inputs, labels *ops.Tensor) {
	var allInputs, allLabels []*ops.Tensor
	for _, row := range rows {
		input, label := s.call(row, key)
		s.inputs.requireLike(row, "an input", input)
		s.labels.requireLike(row, "a label", label)
		// Copied, since the function may fill the same tensor each time.
		if allInputs = append(allInputs, input.Detach().Clone()); label != nil {
			allLabels = append(allLabels, label.Detach().Clone())
		}
	}
	if allLabels != nil {
		labels = ops.Stack(0, allLabels...)
	}
	return ops.Stack(0, allInputs...), labels
}

// requireLike checks that t is as the first example was. Either may be nil.
func (c *column) requireLike(row int, what string, t *ops.Tensor) {
	if c == nil && t == nil || c != nil && t != nil && slices.Equal(c.shape, t.Shape()) && c.dtype() == t.DType() {
		return
	}
	got, first := "nil", "nil"
	if t != nil {
		got = fmt.Sprint(t.DType(), " ", t.Shape())
	}
	if c != nil {
		first = fmt.Sprint(c.dtype(), " ", c.shape)
	}
	panic(ops.Errorf("dataset.FromFunc", "example %d has %s of %s, but example 0 has one of %s", row, what, got, first))
}

// describeComputed writes the shapes alone: a function's values may rightly differ from call to call, or by device.
func (s *Set) describeComputed(w io.Writer) {
	if fmt.Fprintln(w, s.inputs.shape); s.labels != nil {
		fmt.Fprintln(w, s.labels.shape)
	}
}
