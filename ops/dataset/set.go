// Package dataset feeds examples to training.
//
// A [Set] is a list of examples of one shape, with or without labels. It comes from [FashionMNIST],
// [ImageFolder], [IDX], [ImageSet], [TokenFile], [Tokens], [FromTensors], [FromFunc] or a [Table], or from
// [Open], which picks among those for images. A [Loader] draws batches from it, shuffled and read ahead, and
// with [Augment] flips or crops them.
//
// Sets live on the host, and those from files are read as they are needed, so they may be larger than
// memory. Images are (C, H, W) in [-1, 1].
package dataset

import (
	"cmp"
	"fmt"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/array"
)

// A Set is a list of examples. It never changes.
type Set struct {
	name           string
	count          int
	inputs, labels *column // labels may be nil
	classes        []string
	window         int    // for tokens, the length of an example: a row is then a place in the text
	splits         []part // the Splits by index that led to this set, the last first

	// Of an image folder.
	members []int // the rows that a Split by name gave to this set
	depth   int   // how many such Splits led to it
	format1 *Set  // see Format1

	// Of FromFunc, whose columns only give shapes and types.
	computed bool
	example  func(index int) (input, label *ops.Tensor) `unsaved:"only the function of a set, which is a closure: make the set again"`
}

// row returns where the columns keep an example.
func (s *Set) row(example int) int {
	if s.members != nil {
		return s.members[example]
	}
	for _, p := range s.splits {
		if example += p.start; s.window == 0 {
			example = shuffle(example, p.of, 0)
		}
	}
	return example * max(s.window, 1)
}

// FromTensors makes a set whose examples lie along the first axis of inputs, and of labels, which
// may be nil. It copies both to the host.
func FromTensors(inputs, labels *ops.Tensor) *Set {
	if inputs == nil || inputs.Rank() == 0 {
		panic(ops.Errorf("dataset.FromTensors", "needs inputs with an axis of examples"))
	}
	set := &Set{name: "tensors", count: inputs.Dim(0), inputs: tensorColumn(inputs)}
	if labels != nil {
		if labels.Rank() == 0 || labels.Dim(0) != set.count {
			panic(ops.Errorf("dataset.FromTensors", "needs a label for each of %d inputs, got shape %v", set.count, labels.Shape()))
		}
		set.labels = tensorColumn(labels)
	}
	return set
}

func tensorColumn(t *ops.Tensor) *column {
	return arrayColumn(&store{data: t.Bytes()}, array.ElementOf(t.DType()), t.Shape()[1:]...)
}

// Len returns the number of examples.
func (s *Set) Len() int { return s.count }

// Shape returns the shape of one input.
func (s *Set) Shape() []int { return slices.Clone(s.inputs.shape) }

// Classes returns the name of each label, or nil if the labels are not classes.
func (s *Set) Classes() []string { return slices.Clone(s.classes) }

// String describes the set in a line.
func (s *Set) String() string {
	text := fmt.Sprintf("%s: %d examples of shape %v", s.name, s.count, s.inputs.shape)
	if s.classes != nil {
		text += fmt.Sprintf(" in %d classes", len(s.classes))
	}
	return text
}

// Batch returns the examples at the given indices, and their labels or nil.
func (s *Set) Batch(indices ...int) (inputs, labels *ops.Tensor) {
	rows := make([]int, len(indices))
	for i, index := range indices {
		if index < 0 || index >= s.count {
			panic(ops.Errorf("dataset.Batch", "needs indices from 0 to %d, got %d", s.count-1, index))
		}
		rows[i] = s.row(index)
	}
	return s.tensors(s.read(rows))
}

// A batch is examples on the host.
type batch struct {
	rows           []int
	inputs, labels []byte
	key            uint64 // chooses the random numbers of a function's examples
	err            error
	damaged        []error // if an image could not be read, the error or nil for each row
	skipped        []error // of the images that were replaced or left out
}

// read gathers rows. It uses no tensors, so it can run beside a step.
func (s *Set) read(rows []int) batch {
	b := batch{rows: rows}
	switch {
	case s.computed:
		return b
	case s.inputs.folder != nil:
		b.inputs, b.damaged = s.inputs.decode(rows)
		b.err = cmp.Or(b.damaged...)
	default:
		b.inputs, b.err = s.inputs.gather(rows)
	}
	if s.labels != nil && b.err == nil {
		b.labels, b.err = s.labels.gather(rows)
	}
	return b
}

// tensors moves a batch to the device.
func (s *Set) tensors(b batch) (inputs, labels *ops.Tensor) {
	if b.err != nil {
		panic(ops.Errorf("dataset", "%v", b.err))
	}
	if s.computed && len(b.rows) > 0 {
		return s.compute(b.rows, b.key)
	}
	if b.skipped != nil {
		s.inputs.folder.damage.note(b.skipped...)
	}
	if s.labels != nil {
		labels = s.labels.tensor(b.labels, len(b.rows))
	}
	return s.inputs.tensor(b.inputs, len(b.rows)), labels
}
