package array

import (
	"cmp"
	"io"
	"maps"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/binfile"
)

// A Stored is an array that stays in its open file until it is read, whole or some rows at a time.
type Stored struct {
	Element
	Shape []int
	// Strides count elements, and are not negative. Nil means row-major.
	Strides []int
	File    *binfile.File
	// Name is the array's name, and Offset the place of its first element in the file.
	Name   string
	Offset int64
	// Checksum, if there is one, checks the array's bytes.
	Checksum func() error
}

// Read returns the array as a tensor.
func (s Stored) Read() (*ops.Tensor, error) {
	count := binfile.Product(s.Shape...)
	if s.isRowMajor() || count == 0 {
		return s.read(s.Shape)
	}
	span, err := s.read([]int{int(s.Span())})
	if err != nil {
		return nil, err
	}
	defer ops.Discard(span)
	return span.AsStrided(0, s.Shape, s.Strides), nil
}

func (s Stored) read(shape []int) (*ops.Tensor, error) {
	layout := Layout{Element: s.Element, Shape: shape}
	t, err := layout.Read(io.NewSectionReader(s.File, s.Offset, layout.Bytes()))
	if err != nil {
		return nil, s.File.Errorf("tensor %q: %w", s.Name, err)
	}
	return t, nil
}

// Span is the number of elements from the array's first to its last in the file,
// or math.MaxInt64 if that overflows.
func (s Stored) Span() int64 {
	count := binfile.Product(s.Shape...)
	if s.Strides == nil || count == 0 || count == math.MaxInt64 {
		return count
	}
	span := int64(1)
	for axis, size := range s.Shape {
		reach := binfile.Product(size-1, s.Strides[axis])
		if reach >= math.MaxInt64-span {
			return math.MaxInt64
		}
		span += reach
	}
	return span
}

func (s Stored) isRowMajor() bool {
	want := 1
	for axis := len(s.Strides) - 1; axis >= 0; axis-- {
		if s.Shape[axis] > 1 && s.Strides[axis] != want {
			return false
		}
		want *= s.Shape[axis]
	}
	return true
}

// pieceLength is about how many elements of an array are in the host's memory at once.
const pieceLength = 1 << 21

// Pieces calls use with runs of the array's rows, in order, each with the index of its first
// row. An array that is small, or whose rows are interleaved in the file, is one piece.
// A piece is good only during the call.
func (s Stored) Pieces(use func(first int, piece *ops.Tensor)) error {
	give := func(first int, part Stored) error {
		piece, err := part.Read()
		if err == nil {
			defer ops.Discard(piece)
			use(first, piece)
		}
		return err
	}
	if !s.isRowMajor() || binfile.Product(s.Shape...) <= pieceLength {
		return give(0, s)
	}
	rowLength := int(binfile.Product(s.Shape[1:]...))
	rows := max(pieceLength/rowLength, 1)
	for first := 0; first < s.Shape[0]; first += rows {
		part := s
		part.Shape = slices.Concat([]int{min(rows, s.Shape[0]-first)}, s.Shape[1:])
		part.Offset += int64(first * rowLength * s.Size)
		if err := give(first, part); err != nil {
			return err
		}
	}
	return nil
}

// Check finds any fault that reading the array would meet, short of a failing disk.
func (s Stored) Check() error {
	if err := s.checkSum(); err != nil {
		return err
	}
	if s.Size == 8 && s.Class != Int { // only these have values that no tensor can hold
		return s.Pieces(func(int, *ops.Tensor) {})
	}
	return nil
}

func (s Stored) checkSum() error {
	if s.Checksum == nil {
		return nil
	}
	if err := s.Checksum(); err != nil {
		return s.File.Errorf("tensor %q: %w", s.Name, err)
	}
	return nil
}

// ReadAll checks and reads each of arrays, in the order of the file.
func ReadAll(arrays map[string]Stored) (map[string]*ops.Tensor, error) {
	tensors := make(map[string]*ops.Tensor, len(arrays))
	for _, name := range slices.SortedFunc(maps.Keys(arrays), func(a, b string) int { return cmp.Compare(arrays[a].Offset, arrays[b].Offset) }) {
		stored := arrays[name]
		err := stored.checkSum()
		if err == nil {
			tensors[name], err = stored.Read()
		}
		if err != nil {
			return nil, err
		}
	}
	return tensors, nil
}
