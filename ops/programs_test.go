package ops_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"kiln/ops"
)

// A program is random ops, views and edits, run on tensors as it is drawn, and
// kept as steps on a float64 memory so that it can be run again from other leaves.
type program struct {
	*rand.Rand
	values []value
	steps  []func(memory []float64)
	size   int // of the memory
	text   []string
}

// A value is a tensor, and where in the memory each of its elements is.
type value struct {
	tensor
	cells array
}

func (p *program) allocate(shape []int) array {
	return build(func([]int) float64 { p.size++; return float64(p.size - 1) }, shape...)
}

func load(memory []float64, cells array) array {
	return each(cells, func(cell float64) float64 { return memory[int(cell)] })
}

func (p *program) assign(to array, f func(a, b array) array, a, b array) {
	p.steps = append(p.steps, func(memory []float64) {
		result := zip(to, f(load(memory, a), load(memory, b)), func(_, v float64) float64 { return v })
		for i, cell := range to.data {
			memory[int(cell)] = result.data[i]
		}
	})
}

func (p *program) compute(name string, y tensor, f func(a, b array) array, a, b array) {
	cells := p.allocate(y.Shape())
	p.assign(cells, f, a, b)
	p.values, p.text = append(p.values, value{y, cells}), append(p.text, name)
}

func (p *program) view(name string, of value, y tensor, cells array) {
	before, _ := of.Storage()
	if after, _ := y.Storage(); after != before {
		p.compute(name, y, func(a, _ array) array { return a }, cells, cells)
		return
	}
	p.values, p.text = append(p.values, value{y, cells}), append(p.text, name)
}

func (p *program) drawView(a value) {
	shape := a.Shape()
	if len(shape) == 0 {
		p.view("Expand", a, a.Expand(3), a.cells.reshape(1).take(0, 3, func(int) int { return 0 }))
		return
	}
	axis := p.IntN(len(shape))
	at := p.IntN(shape[axis])
	from := func(i int) int { return at + i }
	switch p.IntN(5) {
	case 0:
		axes := p.Perm(len(shape))
		p.view("Permute", a, a.Permute(axes...), a.cells.permute(axes...))
	case 1:
		y := a.Select(axis, at)
		p.view("Select", a, y, a.cells.take(axis, 1, from).reshape(y.Shape()...))
	case 2:
		p.view("Split", a, a.Split(axis, at, shape[axis]-at)[1], a.cells.take(axis, shape[axis]-at, from))
	case 3:
		p.view("Reshape", a, a.Reshape(-1), a.cells.reshape(a.Len()))
	default:
		p.view("Contiguous", a, a.Contiguous(), a.cells)
	}
}

func elementwise(f func(a, b float64) float64) func(a, b array) array {
	return func(a, b array) array { return zip(a, b, f) }
}

func (p *program) drawOp(a, b value) {
	switch p.IntN(7) {
	case 0:
		p.compute("Add", a.Add(b.tensor), elementwise(plus), a.cells, b.cells)
	case 1:
		p.compute("Mul", a.Mul(b.tensor), elementwise(times), a.cells, b.cells)
	case 2:
		p.compute("Sin", a.Sin(), func(a, _ array) array { return each(a, math.Sin) }, a.cells, b.cells)
	case 3:
		p.compute("Concat", ops.Concat(0, a.tensor, b.tensor), func(a, b array) array { return concat(0, a, b) }, a.cells, b.cells)
	case 4:
		p.compute("ZerosLike", ops.ZerosLike(a.tensor), func(a, _ array) array { return zip(a, a, minus) }, a.cells, b.cells)
	case 5:
		p.compute("MatMul", ops.MatMul(a.T(), b.T()).T(), func(a, b array) array { return matMul(b, a) }, a.cells, b.cells)
	default:
		p.compute("Clone", a.Clone(), func(a, _ array) array { return a }, a.cells, b.cells)
	}
}

func (p *program) drawEdit(a, b value) {
	edits := []struct {
		name string
		op   func(a, b tensor) tensor
		want func(a, b float64) float64
	}{
		{"AddInPlace", tensor.AddInPlace, plus},
		{"MulInPlace", tensor.MulInPlace, times},
		{"CopyFrom", tensor.CopyFrom, func(_, b float64) float64 { return b }},
	}
	edit := edits[p.IntN(len(edits))]
	edit.op(a.tensor, b.tensor)
	p.assign(a.cells, elementwise(edit.want), a.cells, b.cells)
	p.text = append(p.text, edit.name)
}

// drawProgram returns a loss of every value, and its twin as a function of the leaf.
// A step that is refused, as most with random operands are, must change nothing.
func drawProgram(random *rand.Rand, leaf tensor) (p *program, loss tensor, twin func(leaf array) float64) {
	p = &program{Rand: random}
	p.values = []value{{leaf, p.allocate(leaf.Shape())}}
	for len(p.text) < 12 {
		a, b := p.values[p.IntN(len(p.values))], p.values[p.IntN(len(p.values))]
		_ = failure(func() {
			[]func(){func() { p.drawView(a) }, func() { p.drawOp(a, b) }, func() { p.drawEdit(a, b) }}[p.IntN(3)]()
		})
	}
	loss = ops.Scalar(0)
	var weights []array
	for i, v := range p.values {
		weights = append(weights, randomArray(random, v.Shape()...))
		loss = loss.Add(v.Mul(weights[i].tensor(ops.Float32)).Sum())
		if i > 0 {
			ops.Discard(v.tensor)
		}
	}
	return p, loss, func(leaf array) float64 {
		memory := make([]float64, p.size)
		copy(memory, leaf.data)
		for _, step := range p.steps {
			step(memory)
		}
		return total(len(weights), func(i int) float64 { return dot(load(memory, p.values[i].cells).data, weights[i].data) })
	}
}

func TestRandomProgramsOfViewsAndEdits(t *testing.T) {
	const programs, h = 600, 1e-6
	finished := 0
	for seed := range uint64(programs) {
		random := rand.New(rand.NewPCG(seed, 9))
		x, direction := randomArray(random, 3, 3), randomArray(random, 3, 3)
		leaf := x.tensor(ops.Float32).RequireGrad()
		step := func() tensor {
			p, loss, twin := drawProgram(random, leaf)
			what := fmt.Sprint("program ", seed, p.text)
			if got, want := loss.Item(), twin(x); !within(got, want, 1e-3*max(1, math.Abs(want))) {
				t.Fatalf("%s gives %g, want %g", what, got, want)
			}
			if err := failure(loss.Backward); err != nil {
				if !strings.Contains(err.Message, "changed in place") {
					t.Fatalf("%s: %v", what, err)
				}
				return nil
			}
			finished++
			at := func(h float64) float64 { return twin(zip(x, direction, func(x, d float64) float64 { return x + h*d })) }
			g := arrayOf(leaf.Grad()).data
			if got, want := dot(g, direction.data), (at(h)-at(-h))/(2*h); !within(got, want, 1e-4*max(1, length(g))) {
				t.Fatalf("%s has the slope %g, want %g", what, got, want)
			}
			return nil
		}
		if seed%4 == 0 {
			step = ops.Capture(step).Run
		}
		step()
	}
	if finished < programs/2 {
		t.Errorf("only %d of %d programs had a gradient", finished, programs)
	}
}

// Overwriting part of an op's result is the same as masking it, or else an error.
func TestEveryResultCanBeEdited(t *testing.T) {
	for _, r := range table() {
		gradient := func(hide func(y tensor) tensor) (g tensor, err *ops.Error) {
			random := rand.New(rand.NewPCG(1, 1))
			var leaves, operands []tensor
			for _, in := range r.inputs {
				position := 0
				x := build(func([]int) float64 { position++; return in.draw(drawing{random, position}) }, in.shape...).tensor(in.dtype)
				if !in.constant {
					leaves = append(leaves, x.RequireGrad())
				}
				operands = append(operands, x.Clone())
			}
			if y := r.op(operands); y.RequiresGrad() && y.Rank() > 0 && y.Strides()[0] != 0 {
				err = failure(func() { g = ops.Gradients(hide(y).Sin().Sum(), leaves[0])[0] })
			}
			return g, err
		}
		got, err := gradient(func(y tensor) tensor { return y.Set(0, 0) })
		want, _ := gradient(func(y tensor) tensor { return y.Mul(ops.OnesLike(y).Set(0, 0)) })
		switch {
		case err != nil && !strings.Contains(err.Message, "changed in place"):
			t.Errorf("%s: %v", r.name, err)
		case got != nil:
			checkClose(t, r.name, got, arrayOf(want), 1e-4)
		}
	}
}
