package ops_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"kiln/ops"
)

// bend is the derivative of Σ upstream·y² along the first directions of the inputs and then
// along the second, as a central difference of central differences.
func (t trial) bend() float64 {
	const h = 1e-4
	at := func(steps ...float64) float64 {
		moved := slices.Clone(t.leaves)
		for i, directions := range t.directions {
			for j, direction := range directions {
				moved[i] = zip(moved[i], direction, func(x, d float64) float64 { return x + steps[j]*d })
			}
		}
		return dot(each(t.reference(moved), func(y float64) float64 { return y * y }).data, t.upstream.data)
	}
	return (at(h, h) - at(h, -h) - at(-h, h) + at(-h, -h)) / (4 * h * h)
}

func TestEveryGradientCanBeDifferentiated(t *testing.T) {
	for seed, r := range table() {
		t.Run(r.name, func(t *testing.T) {
			trial := newTrial(r, uint64(seed), false, func(v float64) float64 { return float64(float32(v)) })
			var operands, leaves []tensor
			var directions [][]array
			for i, in := range r.inputs {
				if operands = append(operands, trial.leaves[i].tensor(in.dtype)); !in.constant {
					operands[i] = operands[i].To(ops.Float32)
					leaves, directions = append(leaves, operands[i].RequireGrad()), append(directions, trial.directions[i])
				}
			}
			y := r.op(operands)
			if !y.RequiresGrad() {
				return
			}
			slope := y.Square().Mul(trial.upstream.tensor(ops.Float32)).Sum()
			var size float64
			for j := range 2 {
				grads := ops.Gradients(slope, leaves...)
				slope, size = leaves[0].Sum().Scale(0), 0
				for i, g := range grads {
					slope, size = slope.Add(g.Mul(directions[i][j].tensor(ops.Float32)).Sum()), math.Hypot(size, g.Norm().Item())
				}
			}
			if got, want := slope.Item(), trial.bend(); !within(got, want, 2e-3*max(size, 0.1)) {
				t.Errorf("the second derivative is %g, want %g", got, want)
			}
		})
	}
}

func TestRandomProgramsOfViewsAndEditsBend(t *testing.T) {
	const h = 1e-4
	finished := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 9))
		x, direction := randomArray(random, 3, 3), randomArray(random, 3, 3)
		leaf := x.tensor(ops.Float32).RequireGrad()
		p, loss, twin := drawProgram(random, leaf)
		along := func(y tensor) tensor { return ops.Gradients(y, leaf)[0].Mul(direction.tensor(ops.Float32)).Sum() }
		var got float64
		if failure(func() { got = along(along(loss.Square())).Item() }) != nil {
			continue
		}
		finished++
		at := func(h float64) float64 {
			return math.Pow(twin(zip(x, direction, func(x, d float64) float64 { return x + h*d })), 2)
		}
		if want := (at(h) - 2*at(0) + at(-h)) / (h * h); !within(got, want, 2e-3*max(math.Abs(want), at(0), 1)) {
			t.Errorf("program %d %v bends by %g, want %g", seed, p.text, got, want)
		}
	}
	if finished < 100 {
		t.Errorf("only %d programs had a gradient", finished)
	}
}

func TestAThirdDerivativeGoesThroughKernels(t *testing.T) {
	x := vector(0.3).RequireGrad()
	y := ops.Softmax(ops.Concat(0, ops.MatMul(x.Reshape(1, 1), ops.Ones(1, 1)).Reshape(1), vector(0)), 0).Select(0, 0)
	for range 3 {
		y = ops.Gradients(y, x)[0].Sum()
	}
	s := 1 / (1 + math.Exp(-0.3))
	checkValues(t, y, float32(s*(1-s)*(1-6*s+6*s*s)))
}

func wave(k float64, shape ...int) tensor {
	position := 0.0
	return build(func([]int) float64 { position++; return math.Sin(k*position) / 2 }, shape...).tensor(ops.Float32)
}

// The expected values are PyTorch's, in float64.
func TestAGradientPenaltyAndAHessianVectorProduct(t *testing.T) {
	filters, gain, head := wave(1.3, 4, 2, 3, 3).RequireGrad(), wave(0.7, 4).AddScalar(1).RequireGrad(), wave(2.1, 1, 36).RequireGrad()
	x := wave(0.9, 3, 2, 6, 6).RequireGrad()
	critic := func() tensor {
		h := ops.SiLU(ops.GroupNorm(ops.Conv2D(x, filters, nil, ops.ConvOptions{Padding: 1}), gain, nil, 2, 1e-5))
		return ops.Linear(ops.AvgPool2D(h, 2).Flatten(1), head, nil)
	}
	agrees := func(what string, got tensor, want ...float64) {
		checkClose(t, what, got.Reshape(-1).Slice(0, 0, len(want)), array{[]int{len(want)}, want}, 1e-3)
	}
	scores := critic()
	penalty := ops.Gradients(scores.Sum(), x)[0].Flatten(1).Norm(1).AddScalar(-1).Square().Mean()
	loss := scores.Mean().Add(penalty.Scale(10))
	loss.Backward()
	agrees("the loss", loss, 60.013407)
	agrees("the filters' gradient", filters.Grad(), 15.6140, 9.4262, -25.5037)
	agrees("the gain's gradient", gain.Grad(), 49.8528, 40.8406, 45.0717, 38.1350)
	agrees("the head's gradient", head.Grad(), 20.4202, -21.0135, -0.4235)
	slope := ops.Gradients(critic().Square().Sum(), gain)[0]
	agrees("the product", ops.Gradients(slope.Mul(wave(1.9, 4)).Sum(), gain)[0], 0.1085, -0.1011, -0.0616, 0.2383)
}

func TestACustomGradientRefusesASecondDerivative(t *testing.T) {
	x := vector(2).RequireGrad()
	y := ops.CustomGrad(x.Square(), []tensor{x}, func(g tensor) []tensor { return []tensor{g.Mul(x).Scale(2)} })
	slope := ops.Gradients(y.Sum(), x)[0]
	checkValues(t, slope, 4)
	checkFails(t, "CustomGrad: has no second derivative", slope.Sum().Backward)
}

func TestJacobiansAndHessians(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	y := ops.Concat(0, x.Square(), x.Prod().Reshape(1))
	checkValues(t, ops.Jacobian(y, x), 2, 0, 0, 4, 2, 1)
	ops.NoGrad(func() { checkValues(t, ops.Jacobian(y, x), 2, 0, 0, 4, 2, 1) })
	checkValues(t, ops.Jacobian(ops.Gradients(y.Sum(), x)[0], x), 2, 1, 1, 2)

	zeros := vector(0, 3, 5).RequireGrad()
	checkValues(t, ops.Jacobian(ops.Gradients(zeros.Prod(), zeros)[0], zeros), 0, 5, 3, 5, 0, 0, 3, 0, 0)
}

func TestARetainedPassCanRunAgain(t *testing.T) {
	x := vector(3).RequireGrad()
	y := ops.MatMul(x.Reshape(1, 1), x.Exp().Log().Reshape(1, 1)).Sum()
	y.BackwardRetaining()
	y.Backward()
	checkValues(t, x.Grad(), 12)
	checkFails(t, "BackwardRetaining", y.Backward)
}

// A block has dropout and a batch norm, whose draws and statistics a second run must not disturb.
type block struct{ w, mean, variance tensor }

func (b block) forward(x tensor) tensor {
	return x.Add(ops.Dropout(ops.GELU(ops.BatchNorm(ops.Linear(x, b.w, nil), nil, nil, b.mean, b.variance, 0.1, eps)), 0.3).Sin())
}

func TestCheckpointsChangeMemoryAndNothingElse(t *testing.T) {
	run := func(apply func(f func(tensor) tensor, x tensor) tensor) (results []float32, held int64) {
		ops.Seed(3)
		b, x := block{ops.Randn(16, 16).Scale(0.3).RequireGrad(), ops.Zeros(16), ops.Ones(16)}, ops.Randn(64, 16).RequireGrad()
		before, h := ops.MemoryInUse(), x
		for range 3 {
			h = apply(func(h tensor) tensor { return b.forward(apply(b.forward, h)) }, h)
		}
		held = ops.MemoryInUse() - before
		h.Sum().Add(ops.Gradients(h.Square().Sum(), x)[0].Square().Mean()).Backward()
		runtime.KeepAlive(h)
		return slices.Concat(b.w.Grad().Floats(), x.Grad().Floats(), b.mean.Floats(), ops.Rand(1).Floats()), held
	}
	want, all := run(func(f func(tensor) tensor, x tensor) tensor { return f(x) })
	got, held := run(ops.Checkpoint)
	if !slices.Equal(got, want) || held > all/4 {
		t.Errorf("with checkpoints, %d bytes of %d were held, and the results are equal: %v", held, all, slices.Equal(got, want))
	}
}

func TestACheckpointRefusesWhatItCannotRepeat(t *testing.T) {
	x, other := vector(1, 2).RequireGrad(), vector(3, 4)
	checkFails(t, "edit twice", func() { ops.Checkpoint(func(x tensor) tensor { return x.Mul(other.ScaleInPlace(2)) }, x) })

	f := func(x tensor) tensor { return x.Add(other).Sin().Sin() }
	y := ops.Checkpoint(f, x).Sum()
	other.Fill(0)
	checkFails(t, "edited since", y.Backward)
	y, other = ops.Checkpoint(f, x).Sum(), vector(5, 6)
	checkFails(t, "assigned again", y.Backward)

	runs := 0
	y = ops.Checkpoint(func(x tensor) tensor {
		for runs++; x.Len() < 4*runs; {
			x = ops.Concat(0, x, x).Exp()
		}
		return x
	}, x).Sum()
	checkFails(t, "other ops", y.Backward)
}
