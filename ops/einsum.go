package ops

import (
	"math"
	"slices"
	"strings"
	"unicode"
)

// Einsum returns a sum of products in Einstein's notation, as NumPy and PyTorch write it. Each
// operand's axes are named by letters, and those that do not follow the arrow are summed over.
//
//	ops.Einsum("bhqd,bhkd->bhqk", q, k)
//
// "..." stands for any number of axes. A letter twice in one operand takes a diagonal, and axes
// of size 1 broadcast. With no arrow the result has the letters that occur once, in
// alphabetical order. Operands are multiplied in pairs, the smallest result first, by MatMul.
func Einsum(spec string, operands ...*Tensor) *Tensor {
	c := begin("Einsum", operands...)
	defer c.end()
	inputs, output := c.parseEinsum(spec, operands)
	e := einsum{call: c, output: output, sizes: map[rune]int{}}
	for i, t := range operands {
		e.addOperand(t, inputs[i])
	}
	for len(e.terms) > 1 {
		e.contractCheapest()
	}
	y := e.terms[0].summedTo(output)
	if len(operands) == 1 {
		y.Tensor = y.Clone()
	}
	return c.result(y.arranged(output).Reshape(e.shapeOf(output)...))
}

// The axes that "..." stands for get labels that count down from here, from the last axis back.
const lastUnnamed rune = -1

// parseEinsum returns the label of each axis of each operand, and of the result.
func (c *call) parseEinsum(spec string, operands []*Tensor) (inputs [][]rune, output []rune) {
	left, right, explicit := strings.Cut(strings.Join(strings.Fields(spec), ""), "->")
	words := strings.Split(left, ",")
	if len(words) != len(operands) {
		c.failf("%q names %d operands, got %d", spec, len(words), len(operands))
	}
	uses, unnamed := map[rune]int{}, 0
	for i, word := range words {
		extra := max(operands[i].rank()-len([]rune(strings.Replace(word, "...", "", 1))), 0)
		labels := c.einsumLabels(spec, word, extra)
		if len(labels) != operands[i].rank() {
			c.failf("%q in %q does not name each axis of operand %d, of shape %v", word, spec, i, operands[i].shape)
		}
		for _, label := range labels {
			uses[label]++
		}
		inputs, unnamed = append(inputs, labels), max(unnamed, extra)
	}
	if !explicit {
		for label, count := range uses {
			if count == 1 || label <= lastUnnamed {
				output = append(output, label)
			}
		}
		slices.Sort(output)
		return inputs, output
	}
	output = c.einsumLabels(spec, right, unnamed)
	for i, label := range output {
		if uses[label] == 0 || slices.Index(output, label) < i {
			c.failf("in %q, %q must occur before the arrow, and only once after it", spec, label)
		}
	}
	return inputs, output
}

func (c *call) einsumLabels(spec, word string, unnamed int) []rune {
	before, after, hasDots := strings.Cut(word, "...")
	for _, r := range before + after {
		if !unicode.IsLetter(r) {
			c.failf("%q has a stray %q; axes are letters, with at most one \"...\" for each operand, as in \"...ij,jk->...ik\"", spec, r)
		}
	}
	labels := []rune(before)
	for i := unnamed - 1; hasDots && i >= 0; i-- {
		labels = append(labels, lastUnnamed-rune(i))
	}
	return append(labels, []rune(after)...)
}

// A term is a temporary with a different label for each axis. It has no axes of size 1, so
// that a label that broadcasts is simply absent.
type term struct {
	*Tensor
	labels []rune
}

type einsum struct {
	*call
	terms  []term
	output []rune
	sizes  map[rune]int
}

func (e *einsum) addOperand(operand *Tensor, labels []rune) {
	t := term{Tensor: e.inner(operand)}
	var shape []int
	for axis, label := range labels {
		size := operand.shape[axis]
		if known, ok := e.sizes[label]; !ok || known == 1 {
			e.sizes[label] = size
		} else if size != known && size != 1 {
			e.failf("axis %d of operand %d, of shape %v, must have size %d, like the others of its name", axis, len(e.terms), operand.shape, known)
		}
		if size != operand.shape[slices.Index(labels, label)] {
			e.failf("a diagonal needs axes of one size, but operand %d has shape %v", len(e.terms), operand.shape)
		}
		if size != 1 {
			t.labels, shape = append(t.labels, label), append(shape, size)
		}
	}
	t.Tensor = t.Reshape(shape...)
	e.terms = append(e.terms, t.diagonals())
}

// diagonals takes the diagonal wherever two axes have one label.
func (t term) diagonals() term {
	for second, label := range t.labels {
		if first := slices.Index(t.labels, label); first < second {
			var axes []int
			var labels []rune
			for axis, other := range t.labels {
				if axis != first && axis != second {
					axes, labels = append(axes, axis), append(labels, other)
				}
			}
			return term{t.Permute(append(axes, first, second)...).Diagonal(0), append(labels, label)}.diagonals()
		}
	}
	return t
}

// among returns those of labels that are in others, and those that are not.
func among(labels, others []rune) (in, out []rune) {
	for _, label := range labels {
		if slices.Contains(others, label) {
			in = append(in, label)
		} else {
			out = append(out, label)
		}
	}
	return in, out
}

// axesOf returns the axes of those of labels that t has.
func (t term) axesOf(labels []rune) (axes []int) {
	for _, label := range labels {
		if axis := slices.Index(t.labels, label); axis >= 0 {
			axes = append(axes, axis)
		}
	}
	return axes
}

// arranged returns t with its axes in the order of labels, which has all of t's.
func (t term) arranged(labels ...[]rune) *Tensor {
	return t.Permute(t.axesOf(slices.Concat(labels...))...)
}

// summedTo sums over the axes whose labels are not needed.
func (t term) summedTo(needed []rune) term {
	kept, dropped := among(t.labels, needed)
	if dropped == nil {
		return t
	}
	return term{t.Sum(t.axesOf(dropped)...), kept}
}

func (e *einsum) shapeOf(labels ...[]rune) (shape []int) {
	for _, label := range slices.Concat(labels...) {
		shape = append(shape, e.sizes[label])
	}
	return shape
}

// neededAfter returns the labels that must outlast the product of terms i and j.
func (e *einsum) neededAfter(i, j int) []rune {
	needed := slices.Clone(e.output)
	for k, t := range e.terms {
		if k != i && k != j {
			needed = append(needed, t.labels...)
		}
	}
	return needed
}

// contractCheapest replaces the pair of terms whose product is smallest with that product.
func (e *einsum) contractCheapest() {
	first, second, least := 0, 1, math.Inf(1)
	for j, b := range e.terms {
		for i, a := range e.terms[:j] {
			_, onlyB := among(b.labels, a.labels)
			kept, _ := among(slices.Concat(a.labels, onlyB), e.neededAfter(i, j))
			count := 1.0
			for _, size := range e.shapeOf(kept) {
				count *= float64(size)
			}
			if count < least {
				first, second, least = i, j, count
			}
		}
	}
	e.terms[first] = e.contract(e.terms[first], e.terms[second], e.neededAfter(first, second))
	e.terms = slices.Delete(e.terms, second, second+1)
}

func (e *einsum) contract(a, b term, needed []rune) term {
	a, b = a.summedTo(slices.Concat(needed, b.labels)), b.summedTo(slices.Concat(needed, a.labels))
	shared, rows := among(a.labels, b.labels)
	_, columns := among(b.labels, a.labels)
	batch, inner := among(shared, needed)
	count := func(labels []rune) int { return product(e.shapeOf(labels)) }
	left := a.arranged(batch, rows, inner).Reshape(count(batch), count(rows), count(inner))
	right := b.arranged(batch, inner, columns).Reshape(count(batch), count(inner), count(columns))
	var y *Tensor
	switch dtype := promote(left, right); {
	case inner == nil:
		y = left.Mul(right)
	case dtype.IsFloat():
		y = MatMul(left.To(dtype), right.To(dtype))
	default: // MatMul takes no integers
		y = left.Unsqueeze(3).Mul(right.Unsqueeze(1)).Sum(2)
	}
	return term{y.Reshape(e.shapeOf(batch, rows, columns)...), slices.Concat(batch, rows, columns)}
}
