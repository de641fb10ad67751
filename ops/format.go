package ops

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// A tensor of more than shownWhole elements shows only the ends of its long axes.
const (
	shownWhole = 1000
	shownAtEnd = 3
)

// String returns t's values, or those at its corners if there are many.
func (t *Tensor) String() string {
	switch {
	case t == nil || t.store == nil:
		return "<nil>"
	case t.discarded.Load():
		return fmt.Sprintf("tensor(discarded, shape=%v)", t.shape)
	case t.count() == 0:
		return fmt.Sprintf("tensor([], shape=%v)", t.shape)
	}
	c := begin("String", t)
	defer c.end()
	shown, cut := c.corners(t)
	cells := formatElements(shown)
	width := len(slices.MaxFunc(cells, func(a, b string) int { return len(a) - len(b) }))
	for i, cell := range cells {
		cells[i] = fmt.Sprintf("%*s", width, cell)
	}
	text := "tensor(" + nest(cells, shown.shape, cut, len("tensor("))
	if slices.Contains(cut, true) {
		text += fmt.Sprintf(", shape=%v", t.shape)
	}
	if t.dtype == BFloat16 {
		text += ", bfloat16"
	}
	return text + ")"
}

// corners returns what String shows of t, and which axes lost their middles.
func (c *call) corners(t *Tensor) (shown *Tensor, cut []bool) {
	shown, cut = c.plain(t), make([]bool, t.rank())
	for axis, size := range t.shape {
		if cut[axis] = t.count() > shownWhole && size > 2*shownAtEnd; cut[axis] {
			shown = Concat(axis, shown.Slice(axis, 0, shownAtEnd), shown.Slice(axis, size-shownAtEnd, size))
		}
	}
	return shown, cut
}

func formatElements(t *Tensor) []string {
	switch t.dtype {
	case Int64:
		return formatEach(t.Ints(), strconv.Itoa)
	case Bool:
		return formatEach(t.Bools(), strconv.FormatBool)
	}
	values := t.Floats()
	whole, smallest, largest := true, math.Inf(1), 0.0
	for _, v := range values {
		if size := math.Abs(float64(v)); size <= math.MaxFloat32 && size > 0 {
			whole, smallest, largest = whole && size == math.Trunc(size), min(smallest, size), max(largest, size)
		}
	}
	verb, digits := byte('f'), 4
	switch {
	case whole && largest < 1e8:
		digits = 0
	case largest >= 1e5 || largest < 1e-2 || smallest < 5e-5: // which would show as 0
		verb = 'e'
	}
	return formatEach(values, func(v float32) string { return strconv.FormatFloat(float64(v), verb, digits, 32) })
}

func formatEach[T any](values []T, format func(T) string) []string {
	cells := make([]string, len(values))
	for i, v := range values {
		cells[i] = format(v)
	}
	return cells
}

// nest puts row-major cells in brackets, a row on each line.
func nest(cells []string, shape []int, cut []bool, indent int) string {
	if len(shape) == 0 {
		return cells[0]
	}
	var parts []string
	for part := range slices.Chunk(cells, len(cells)/shape[0]) {
		parts = append(parts, nest(part, shape[1:], cut[1:], indent+1))
	}
	if cut[0] {
		parts = slices.Insert(parts, shownAtEnd, "...")
	}
	gap := " "
	if len(shape) > 1 {
		gap = strings.Repeat("\n", len(shape)-1) + strings.Repeat(" ", indent+1)
	}
	return "[" + strings.Join(parts, ","+gap) + "]"
}
