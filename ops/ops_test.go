package ops_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"kiln/kernels"
	"kiln/ops"
)

// The tests run on the device that KILN_DEVICE names.
func TestMain(m *testing.M) {
	description, err := ops.OpenDevice()
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	fmt.Println("device:", description)
	ops.SetPrecision(ops.FP32)
	os.Exit(m.Run())
}

// An input says how to draw an operand.
type input struct {
	shape []int
	dtype ops.DType
	draw  func(d drawing) float64
	// constant inputs get no gradient.
	constant bool
}

type drawing struct {
	*rand.Rand
	position int
}

func normal(shape ...int) input {
	return input{shape: shape, draw: func(d drawing) float64 { return d.NormFloat64() }}
}

func positive(shape ...int) input {
	return input{shape: shape, draw: func(d drawing) float64 { return 0.5 + 2*d.Float64() }}
}

// distinct values are exact in bfloat16, far from their neighbours, and no multiple of 1/2.
func distinct(shape ...int) input {
	return input{shape: shape, draw: func(d drawing) float64 { return float64(2*(d.position*97%251)-251) / 128 }}
}

func ints(limit int, shape ...int) input {
	return input{shape, ops.Int64, func(d drawing) float64 { return float64(d.IntN(limit)) }, true}
}

func (i input) as(dtype ops.DType) input { i.dtype = dtype; return i }
func (i input) fixed() input             { i.constant = true; return i }

func (a array) tensor(dtype ops.DType) tensor {
	values := make([]float32, len(a.data))
	for i, v := range a.data {
		values[i] = float32(v)
	}
	return ops.New(values).Reshape(a.shape...).To(dtype)
}

func arrayOf(t tensor) array {
	a := array{t.Shape(), make([]float64, t.Len())}
	for i, v := range t.Floats() {
		a.data[i] = float64(v)
	}
	return a
}

// A layout returns t's values arranged in memory in some way.
type layout struct {
	name    string
	arrange func(t tensor) tensor
}

var layouts = []layout{
	{"row-major", tensor.Contiguous},
	{"channels-last", func(t tensor) tensor {
		if t.Rank() < 2 {
			return t
		}
		return t.ChannelsLast()
	}},
	{"reversed", func(t tensor) tensor {
		axes := make([]int, t.Rank())
		for i := range axes {
			axes[i] = -1 - i
		}
		return t.Permute(axes...).Contiguous().Permute(axes...)
	}},
	{"misaligned", func(t tensor) tensor {
		return ops.Pad(t.Reshape(-1), math.NaN(), 1, 1).Slice(0, 1, -1).Reshape(t.Shape()...)
	}},
	{"sliced", func(t tensor) tensor {
		if t.Rank() == 0 {
			return t
		}
		return ops.Pad(t, math.NaN(), 0, 8).Slice(-1, 0, t.Dim(-1))
	}},
	{"stepped", func(t tensor) tensor { return ops.Pad(t.Unsqueeze(-1), math.NaN(), 1, 0).Select(-1, 1) }},
}

// A trial is a row's inputs with the float64 answers.
type trial struct {
	row
	// leaves have the inputs' shapes, or if broadcast a first axis of size 1.
	leaves         []array
	want, upstream array
	// slopes[i][j] is the derivative of want·upstream along directions[i][j] of input i.
	directions [][]array
	slopes     [][]float64
}

func roundBF16(v float64) float64 { return float64(kernels.FromBF16(kernels.ToBF16(float32(v)))) }

func newTrial(r row, seed uint64, broadcast bool, round func(float64) float64) trial {
	random := rand.New(rand.NewPCG(seed, 1))
	draw := func(how input, shape []int) array {
		position := -1
		return build(func([]int) float64 {
			position++
			v := how.draw(drawing{random, position})
			if how.dtype.IsFloat() {
				return round(v)
			}
			return v
		}, shape...)
	}
	t := trial{row: r, directions: make([][]array, len(r.inputs)), slopes: make([][]float64, len(r.inputs))}
	for _, in := range r.inputs {
		shape := in.shape
		if broadcast && len(shape) > 1 {
			shape = with(shape, 0, 1)
		}
		t.leaves = append(t.leaves, draw(in, shape))
	}
	t.want = t.reference(t.leaves)
	t.upstream = draw(normal(), t.want.shape)
	for i, in := range r.inputs {
		for j := 0; j < 2 && !in.constant; j++ {
			direction := draw(normal(), t.leaves[i].shape)
			t.directions[i], t.slopes[i] = append(t.directions[i], direction), append(t.slopes[i], t.slope(i, direction))
		}
	}
	return t
}

func (t trial) reference(leaves []array) array {
	stretched := make([]array, len(leaves))
	for i, leaf := range leaves {
		stretched[i] = build(func(index []int) float64 { return leaf.at(index...) }, t.inputs[i].shape...)
	}
	return t.row.want(stretched)
}

// slope is a central difference.
func (t trial) slope(i int, direction array) float64 {
	const h = 1e-6
	at := func(step float64) float64 {
		moved := slices.Clone(t.leaves)
		moved[i] = zip(moved[i], direction, func(x, d float64) float64 { return x + step*d })
		return dot(t.reference(moved).data, t.upstream.data)
	}
	return (at(h) - at(-h)) / (2 * h)
}

// check runs the op with float inputs of the given type.
func (t trial) check(test *testing.T, floats ops.DType, l layout, tolerance float64) {
	leaves, operands := make([]tensor, len(t.inputs)), make([]tensor, len(t.inputs))
	for i, in := range t.inputs {
		dtype := in.dtype
		if dtype.IsFloat() {
			dtype = floats
		}
		if leaves[i] = l.arrange(t.leaves[i].tensor(dtype)); !in.constant {
			leaves[i].RequireGrad()
		}
		operands[i] = leaves[i].Expand(in.shape...)
	}
	y := t.op(operands)
	checkClose(test, "the result", y, t.want, tolerance)
	if !y.DType().IsFloat() || !slices.ContainsFunc(leaves, tensor.RequiresGrad) {
		return
	}
	y.BackwardWith(l.arrange(t.upstream.tensor(y.DType())))
	for i, leaf := range leaves {
		checkClose(test, fmt.Sprint("input ", i, " afterwards"), leaf, t.leaves[i], 0)
		for j, direction := range t.directions[i] {
			g := arrayOf(leaf.Grad())
			// An error in g moves a random projection of it by about that error's length.
			got, want := dot(g.data, direction.data), t.slopes[i][j]
			bound := 4 * tolerance * max(length(g.data), 0.05*length(t.upstream.data))
			if !slices.Equal(g.shape, direction.shape) || !within(got, want, bound) {
				test.Errorf("gradient %d, of shape %v: slope %g, want %g within %g", i, g.shape, got, want, bound)
			}
		}
	}
}

// within is false for NaN.
func within(got, want, bound float64) bool { return math.Abs(got-want) <= bound }

// checkClose compares shapes, and the length of the error with that of want.
func checkClose(t *testing.T, what string, got tensor, want array, tolerance float64) {
	t.Helper()
	if !slices.Equal(got.Shape(), want.shape) {
		t.Fatalf("%s has shape %v, want %v", what, got.Shape(), want.shape)
	}
	if !got.DType().IsFloat() {
		tolerance = 0
	}
	miss, size := length(zip(arrayOf(got), want, minus).data), length(want.data)
	if !within(miss, 0, tolerance*size) {
		t.Errorf("%s is off by %.3g of its length, want at most %g", what, miss/size, tolerance)
	}
}

func usePrecision(t *testing.T, p ops.Precision) {
	ops.SetPrecision(p)
	t.Cleanup(func() { ops.SetPrecision(ops.FP32) })
}

func TestOps(t *testing.T) {
	roundFloat32 := func(v float64) float64 { return float64(float32(v)) }
	for seed, r := range table() {
		t.Run(r.name, func(t *testing.T) {
			run := func(name string, trial trial, p ops.Precision, floats ops.DType, l layout, tolerance float64) {
				t.Run(name+"/"+l.name, func(t *testing.T) {
					usePrecision(t, p)
					trial.check(t, floats, l, tolerance)
				})
			}
			full, short := newTrial(r, uint64(seed), false, roundFloat32), newTrial(r, uint64(seed), false, roundBF16)
			for _, l := range layouts {
				run("fp32", full, ops.FP32, ops.Float32, l, 2e-5)
				run("bfloat16", short, ops.FP32, ops.BFloat16, l, 1.5e-2)
			}
			run("tf32", full, ops.TF32, ops.Float32, layouts[1], 2e-3)
			run("bf16", short, ops.BF16, ops.Float32, layouts[1], 1.5e-2)
			run("broadcast", newTrial(r, uint64(seed), true, roundFloat32), ops.FP32, ops.Float32, layouts[0], 2e-5)
		})
	}
}

// With one size of its inputs set to 0, every op gives a result and gradients in
// the shapes of its inputs, or else an error of its own.
func TestEmptyInputs(t *testing.T) {
	ran := 0
	for _, r := range table() {
		for _, size := range slices.Compact(slices.Sorted(slices.Values(r.inputs[0].shape))) {
			t.Run(fmt.Sprint(r.name, "/", size), func(t *testing.T) {
				operands := make([]tensor, len(r.inputs))
				for i, in := range r.inputs {
					shape := slices.Clone(in.shape)
					if axis := slices.Index(shape, size); axis >= 0 {
						shape[axis] = 0
					}
					if operands[i] = ops.Zeros(shape...).To(in.dtype); !in.constant {
						operands[i].RequireGrad()
					}
				}
				var y tensor
				if failure(func() { y = r.op(operands) }) != nil {
					return
				}
				ran++
				if y.Floats(); !y.RequiresGrad() {
					return
				}
				y.Sum().Backward()
				for i, x := range operands {
					if g := x.Grad(); x.RequiresGrad() && (!slices.Equal(g.Shape(), x.Shape()) || g.Stats().NaNs > 0 && x.Len() > 0 && y.Len() == 0) {
						t.Errorf("input %d of shape %v has the gradient %v", i, x.Shape(), g)
					}
				}
			})
		}
	}
	if ran < len(table()) {
		t.Errorf("only %d cases took an empty input", ran)
	}
}

// failure returns the *ops.Error that f panics with, or nil.
func failure(f func()) (err *ops.Error) {
	defer func() {
		if r := recover(); r != nil {
			var ok bool
			if err, ok = r.(*ops.Error); !ok {
				panic(r)
			}
		}
	}()
	f()
	return nil
}

func checkFails(t *testing.T, want string, f func()) {
	t.Helper()
	if err := failure(f); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func checkValues(t *testing.T, got tensor, want ...float32) {
	t.Helper()
	if got == nil || !slices.EqualFunc(got.Floats(), want, func(a, b float32) bool {
		return a == b || a != a && b != b || within(float64(a), float64(b), 1e-5*math.Abs(float64(b)))
	}) {
		t.Errorf("got %v, want %v", got, want)
	}
}
