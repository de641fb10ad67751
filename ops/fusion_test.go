package ops_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
)

var (
	fusedPrograms = flag.Int("programs", 300, "how many random programs to run with fusion on and off")
	firstProgram  = flag.Int("first-program", 0, "the seed of the first")
)

// A script draws ops as it runs them. What it draws depends on shapes and types alone, so
// one seed gives one program whether or not that is fused.
type script struct {
	*rand.Rand
	live, leaves []tensor
	// read has the values that the script has looked at.
	read [][]float32
	text []string
	// smooth leaves out what would turn a difference in rounding into a large one.
	smooth bool
}

func choose[T any](s *script, among ...T) T { return among[s.IntN(len(among))] }

// pick favours the latest values, which makes chains.
func (s *script) pick() tensor {
	return s.live[len(s.live)-1-min(s.IntN(len(s.live)), s.IntN(len(s.live)), s.IntN(4))]
}

func (s *script) fresh(shape ...int) tensor {
	t := ops.Randn(shape...)
	if !s.smooth && s.IntN(3) == 0 {
		t = t.To(ops.BFloat16)
	}
	if s.IntN(2) == 0 {
		s.leaves = append(s.leaves, t.RequireGrad())
	}
	return t
}

// partner returns a tensor that broadcasts to x.
func (s *script) partner(x tensor) tensor {
	for _, i := range s.Perm(len(s.live)) {
		if slices.Equal(s.live[i].Shape(), x.Shape()) && s.IntN(3) > 0 {
			return s.live[i]
		}
	}
	shape := x.Shape()[s.IntN(x.Rank()+1)*s.IntN(2):]
	for axis := range shape {
		if s.IntN(3) == 0 {
			shape[axis] = 1
		}
	}
	return s.fresh(shape...)
}

func (s *script) someAxes(x tensor) []int { return s.Perm(x.Rank())[:1+s.IntN(x.Rank())] }

// keepAxes gives a reduction of x over axes the rank of x again.
func keepAxes(y, x tensor, axes []int) tensor {
	shape := x.Shape()
	for _, axis := range axes {
		shape[axis] = 1
	}
	return y.Reshape(shape...)
}

func (s *script) optional(shape ...int) tensor { return choose(s, nil, s.fresh(shape...)) }

// block returns a function that draws nothing from the script when it is called, and so can be called again.
func (s *script) block(x tensor) func(tensor) tensor {
	other := s.partner(x)
	norm := choose(s,
		func(x tensor) tensor { return ops.BatchNorm(x, nil, nil, nil, nil, 0.1, 0.1) },
		func(x tensor) tensor { return ops.GroupNorm(x, nil, nil, 1, 0.1) },
		func(x tensor) tensor { return ops.LayerNorm(x, nil, nil, 0.1) },
		func(x tensor) tensor { return ops.Softmax(x, -1) })
	return func(x tensor) tensor { return ops.SiLU(norm(x.Add(other))) }
}

type move struct {
	name  string
	rough bool
	of    func(s *script, x tensor, axis int) tensor
}

var moves = []move{
	{"Add", false, func(s *script, x tensor, _ int) tensor { return x.Add(s.partner(x)) }},
	{"Add", false, func(s *script, x tensor, _ int) tensor { return s.partner(x).Add(x) }},
	{"Sub", false, func(s *script, x tensor, _ int) tensor { return x.Sub(s.partner(x)) }},
	{"Mul", false, func(s *script, x tensor, _ int) tensor { return x.Mul(s.partner(x).Tanh()) }},
	{"Div", false, func(s *script, x tensor, _ int) tensor { return x.Div(s.partner(x).Square().AddScalar(1)) }},
	{"Scale", false, func(s *script, x tensor, _ int) tensor {
		return x.Scale(choose(s, -1, 0.5, 1, 1.25)).AddScalar(choose(s, 0, 1, 0.3))
	}},
	{"unary", false, func(s *script, x tensor, _ int) tensor {
		return choose(s, ops.SiLU, ops.GELU, ops.GELUTanh, ops.Sigmoid, tensor.Tanh, tensor.Erf, tensor.Clone, tensor.Neg)(x)
	}},
	{"positive", false, func(s *script, x tensor, _ int) tensor {
		cube := func(x tensor) tensor { return x.Pow(choose(s, 2, 3, 0.7)) }
		return choose(s, tensor.Log, tensor.Sqrt, tensor.Rsqrt, tensor.Exp, tensor.Sin, tensor.Cos, tensor.Log1p, cube)(ops.Sigmoid(x).AddScalar(0.5))
	}},
	{"kink", true, func(s *script, x tensor, _ int) tensor {
		return choose(s, ops.ReLU, tensor.Abs, tensor.Floor, tensor.Sign)(x)
	}},
	{"Where", true, func(s *script, x tensor, _ int) tensor {
		return ops.Where(x.Gt(s.partner(x)).Or(x.Lt(ops.Scalar(-1)).Not().Not()), s.partner(x), x.Clamp(-1, 1))
	}},
	{"To", true, func(s *script, x tensor, _ int) tensor { return x.To(choose(s, ops.Float32, ops.BFloat16)) }},
	{"integers", true, func(s *script, x tensor, _ int) tensor {
		return x.Scale(3).To(ops.Int64).Scale(2).Add(s.partner(x).Gt(x)).To(choose(s, ops.Int64, ops.Bool)).Mul(x)
	}},
	{"Dropout", false, func(_ *script, x tensor, _ int) tensor { return ops.Dropout(x, 0.25) }},
	{"Rand", false, func(_ *script, x tensor, _ int) tensor { return x.Add(ops.RandLike(x)) }},

	{"Permute", false, func(s *script, x tensor, _ int) tensor { return x.Permute(s.Perm(x.Rank())...) }},
	{"Contiguous", false, func(s *script, x tensor, _ int) tensor { return choose(s, tensor.Contiguous, tensor.ChannelsLast)(x) }},
	{"Flatten", false, func(_ *script, x tensor, axis int) tensor { return x.Flatten(axis) }},
	{"Reshape", false, func(s *script, x tensor, axis int) tensor {
		return x.Reshape(slices.Replace(x.Shape(), axis, axis+1, choose(s, 2, 3, 4), -1)...)
	}},
	{"Slice", false, func(s *script, x tensor, axis int) tensor {
		return x.SliceStep(axis, s.IntN(x.Dim(axis)/2+1), x.Dim(axis), 1+s.IntN(3)/2)
	}},
	{"Select", false, func(s *script, x tensor, axis int) tensor { return x.Select(axis, s.IntN(x.Dim(axis))) }},
	{"Expand", false, func(_ *script, x tensor, axis int) tensor {
		return x.Unsqueeze(axis).Expand(slices.Insert(x.Shape(), axis, 3)...)
	}},
	{"rotate", false, func(_ *script, x tensor, axis int) tensor {
		halves := x.Chunk(axis, 2)
		return ops.Concat(axis, halves[len(halves)-1].Neg(), halves[0]).Tanh()
	}},
	{"gate", false, func(_ *script, x tensor, axis int) tensor {
		return x.Select(axis, 0).Mul(ops.Sigmoid(x.Select(axis, -1)))
	}},
	{"Concat", false, func(s *script, x tensor, axis int) tensor {
		return ops.Concat(axis, x, s.partner(x).Expand(x.Shape()...))
	}},
	{"Pad", false, func(s *script, x tensor, _ int) tensor { return ops.Pad(x, 0.5, s.IntN(3), s.IntN(3)) }},

	{"Mean", false, func(s *script, x tensor, _ int) tensor { return x.Mean(s.someAxes(x)...) }},
	{"centre", false, func(s *script, x tensor, _ int) tensor {
		axes := s.someAxes(x)
		return x.Sub(keepAxes(x.Mean(axes...), x, axes))
	}},
	{"Max", true, func(s *script, x tensor, axis int) tensor {
		return x.Sub(keepAxes(choose(s, tensor.Max, tensor.Min)(x, axis), x, []int{axis}))
	}},
	{"LogSumExp", false, func(_ *script, x tensor, axis int) tensor { return x.LogSumExp(axis) }},
	{"Softmax", false, func(s *script, x tensor, axis int) tensor {
		return choose(s, ops.Softmax, ops.LogSoftmax)(x, choose(s, axis, -1))
	}},
	{"LayerNorm", false, func(s *script, x tensor, _ int) tensor {
		return ops.LayerNorm(x, s.optional(x.Dim(-1)), s.optional(x.Dim(-1)), 0.1)
	}},
	{"AddLayerNorm", false, func(s *script, x tensor, _ int) tensor {
		sum, normed := ops.AddLayerNorm(x, s.partner(x).Expand(x.Shape()...), s.optional(x.Dim(-1)), nil, 0.1)
		return sum.Add(normed)
	}},
	{"RMSNorm", false, func(s *script, x tensor, _ int) tensor { return ops.RMSNorm(x, s.optional(x.Dim(-1)), 0.1) }},
	{"BatchNorm", false, func(s *script, x tensor, _ int) tensor {
		mean, variance := ops.Zeros(x.Dim(1)), ops.Ones(x.Dim(1))
		s.live = slices.Insert(s.live, 0, mean, variance)
		return ops.BatchNorm(x, s.optional(x.Dim(1)), s.optional(x.Dim(1)), mean, variance, 0.1, 0.1)
	}},
	{"GroupNorm", false, func(s *script, x tensor, _ int) tensor {
		return ops.SiLU(ops.GroupNorm(x, s.optional(x.Dim(1)), s.optional(x.Dim(1)), 2, 0.1))
	}},
	{"shifted GroupNorm", false, func(s *script, x tensor, _ int) tensor {
		y := ops.Conv2D(x, s.fresh(4, x.Dim(1), 1, 1).Scale(1/float64(x.Dim(1))), s.fresh(4), ops.ConvOptions{})
		return ops.GroupNorm(y.Add(s.fresh(choose(s, 1, x.Dim(0), x.Dim(0)), 4, 1, 1)), s.optional(4), nil, 2, 0.1)
	}},
	{"Checkpoint", false, func(s *script, x tensor, _ int) tensor { return ops.Checkpoint(s.block(x), x) }},
	{"Gradients", false, func(s *script, x tensor, _ int) tensor {
		x = x.Add(ops.Zeros(1).RequireGrad())
		return ops.Gradients(s.block(x)(x).Sin().Sum(), x)[0].Tanh()
	}},
	{"CrossEntropy", false, func(s *script, x tensor, _ int) tensor {
		targets := ops.RandInt(0, x.Dim(-1), x.Shape()[:x.Rank()-1]...)
		leaf := x.Detach().RequireGrad()
		loss := choose(s, tensor.Neg, tensor.Square)(ops.CrossEntropy(leaf, targets))
		loss.Backward()
		return leaf.Grad().Add(loss.Detach())
	}},
	{"Linear", false, func(s *script, x tensor, _ int) tensor {
		out := choose(s, 8, min(x.Dim(-1), 16))
		y := ops.Linear(x, s.fresh(out, x.Dim(-1)).Scale(1/float64(x.Dim(-1))), s.optional(out))
		return choose(s, ops.SiLU, tensor.Clone)(y.Add(s.partner(y)))
	}},
	{"Conv2D", false, func(s *script, x tensor, _ int) tensor {
		y := ops.Conv2D(x, s.fresh(4, x.Dim(1), 1, 1).Scale(1/float64(x.Dim(1))), nil, ops.ConvOptions{})
		return choose(s, ops.GELUTanh, tensor.Clone)(y.Add(choose(s, s.fresh(4, 1, 1), y.Detach().Tanh())))
	}},
	{"window", false, func(s *script, x tensor, _ int) tensor {
		groups := choose(s, 1, 1, min(x.Dim(1), 8))
		options := ops.ConvOptions{Stride: 1 + s.IntN(2), Padding: 1, Groups: groups}
		y := ops.Conv2D(x, s.fresh(4*groups, x.Dim(1)/groups, 3, 3).Scale(0.3/float64(x.Dim(1)/groups)), s.optional(4*groups), options)
		return choose(s, ops.SiLU, tensor.Clone)(y.Add(s.partner(y)))
	}},
	{"pool", false, func(s *script, x tensor, _ int) tensor {
		if s.IntN(2) == 0 {
			return ops.Upsample(x, 2)
		}
		return ops.AvgPool2D(x, 2)
	}},
	{"MatMul", false, func(s *script, x tensor, _ int) tensor {
		y := ops.MatMul(x.Scale(1/float64(x.Dim(-1))), s.partner(x).Expand(x.Shape()...).T())
		return y.Add(choose(s, y, y.T(), y.Select(0, 0), s.partner(y)))
	}},
	{"SelfAttention", false, func(s *script, x tensor, _ int) tensor {
		x = x.Reshape(-1, min(x.Dim(-2), 8), x.Dim(-1)).Tanh()
		qkv := ops.Concat(2, x, x.Neg(), x.Square())
		return ops.SelfAttention(qkv.Slice(0, 0, min(x.Dim(0), 2)), 1, ops.AttentionOptions{Causal: s.IntN(2) == 0})
	}},
	{"Attention", false, func(s *script, x tensor, axis int) tensor {
		parts := x.Slice(-2, 0, min(x.Dim(-2), 9)).Tanh().Chunk(axis, 3)
		y := ops.Attention(parts[0], parts[len(parts)/2], parts[len(parts)-1], ops.AttentionOptions{})
		return ops.Concat(s.IntN(y.Rank()), y, y.Detach().Neg(), y).Permute(s.Perm(y.Rank())...).Contiguous()
	}},
	{"index", false, func(s *script, x tensor, axis int) tensor {
		index := ops.RandInt(0, x.Dim(axis), 3).Scale(2).Clamp(0, float64(x.Dim(axis)-1))
		return choose(s, ops.IndexSelect(x, axis, index), x.CumSum(axis).Scale(0.1), x.Roll(axis, 1))
	}},
	{"twice", false, func(s *script, x tensor, axis int) tensor {
		a, b := x.Tanh(), x.Tanh()
		return choose(s, a.Mul(b), a.Add(a), ops.Stack(axis, a, b, a), a.Sub(b.Scale(2)))
	}},
	{"many pieces", false, func(s *script, x tensor, axis int) tensor {
		var pieces []tensor
		for i := range 18 {
			pieces = append(pieces, x.Select(axis, i%x.Dim(axis)).Scale(float64(i)/18))
		}
		all := ops.Stack(0, pieces...)
		return all.Select(0, s.IntN(18)).Add(all.Mean(0)).Mul(all.Select(0, -1).Tanh())
	}},
	{"write into", false, func(s *script, x tensor, axis int) tensor {
		y := choose(s, ops.Softmax(x, -1), ops.LayerNorm(x, nil, nil, 0.1), ops.RandLike(x), x.MeanKeep(axis))
		return ops.Concat(axis, y, x)
	}},
	{"overlap", false, func(s *script, x tensor, _ int) tensor {
		all, _ := x.Underlying()
		width := 1 + s.IntN(min(all.Len(), 4))
		return all.AsStrided(0, []int{all.Len() / width, width}, []int{1, 1 + s.IntN(2)}).Clone()
	}},
	{"narrow", false, func(s *script, x tensor, _ int) tensor {
		// These values are exact in bfloat16, whatever the order of earlier sums.
		exact := ops.RandInt(-8, 8, x.Shape()...).To(ops.BFloat16).Scale(0.125)
		wide := exact.To(ops.Float32).Scale(2)
		s.live = append(s.live, wide.Mean(s.someAxes(x)...))
		return x.Mul(wide.To(ops.BFloat16))
	}},
	{"count", false, func(s *script, x tensor, axis int) tensor {
		ids := ops.RandInt(0, 4, x.Shape()...)
		mask := ids.Gt(ops.Scalar(1)).And(ids.Ne(ids.MaxKeep(axis)))
		return ops.MaskedFill(x, mask, 0.5).Add(mask.SumKeep(axis).Add(ids).Scale(0.01))
	}},

	{"step", false, func(s *script, x tensor, _ int) tensor {
		w := ops.Randn(x.Dim(-1)).RequireGrad()
		for range 2 {
			x.Detach().Mul(w).Tanh().Mean().Backward()
			ops.ClipGradNorm([]tensor{w}, 0.1)
			if s.IntN(2) == 0 {
				ops.SGDStep([]tensor{w}, nil, ops.SGDOptions{Rate: 1})
			} else {
				w.Detach().SubInPlace(w.Grad())
			}
			w.ZeroGrad()
		}
		return x.Mul(w.Detach())
	}},
	{"edit a part", false, func(s *script, x tensor, axis int) tensor {
		part := x.Detach().Select(axis, s.IntN(x.Dim(axis)))
		choose(s, tensor.AddInPlace, tensor.CopyFrom)(part, choose(s, x.Mean(axis), x.Select(axis, 0), x.Mean()).Detach())
		return x
	}},
	{"edit a sum", false, func(s *script, x tensor, _ int) tensor {
		sum := x.Detach().MeanKeep(s.someAxes(x)...)
		other := s.partner(sum).Detach().Expand(sum.Shape()...)
		choose(s, tensor.AddInPlace, tensor.CopyFrom)(sum, other)
		return x.Add(choose(s, sum, other).AddInPlace(sum).Clone())
	}},
	{"edit", false, func(s *script, x tensor, _ int) tensor {
		return choose(s, tensor.AddInPlace, tensor.SubInPlace, tensor.CopyFrom)(choose(s, x, x.Detach()), s.partner(x).Detach().Tanh())
	}},
	{"shift", false, func(s *script, x tensor, axis int) tensor {
		x = choose(s, x, x.Detach())
		x.Slice(axis, 1, x.Dim(axis)).CopyFrom(x.Slice(axis, 0, -1).Scale(0.5))
		return x
	}},
	{"read", false, func(s *script, x tensor, _ int) tensor {
		if s.IntN(2) == 0 {
			s.read = append(s.read, x.Floats())
		}
		return x
	}},
	{"goroutine", false, func(_ *script, x tensor, _ int) tensor {
		result := make(chan tensor)
		go func() { result <- x.Tanh().AddScalar(1) }()
		return <-result
	}},
}

// run returns all that the script read, and the values and gradients that it kept.
func (s *script) run() [][]float32 {
	sizes := []int{1, 2, 3, 4, 6, 8, 16, 24, 33, 40, 64, 136}
	shape := []int{choose(s, sizes...), choose(s, sizes...), choose(s, sizes...), choose(s, sizes...)}
	for shape = shape[:2+s.IntN(3)]; size(shape) > 6000; {
		shape = shape[1:]
	}
	s.live = []tensor{s.fresh(shape...), s.fresh(shape...)}
	if s.IntN(2) == 0 {
		ops.Synchronize()
	}
	for range 4 + s.IntN(16) {
		m, x := choose(s, moves...), s.pick()
		if x.Rank() == 0 || x.Rank() > 5 || x.Len() == 0 || x.Len() > 12000 || m.rough && s.smooth {
			continue
		}
		if failure(func() { s.live = append(s.live, m.of(s, x, s.IntN(x.Rank()))) }) == nil {
			s.text = append(s.text, fmt.Sprint(m.name, x.Shape()))
		}
	}
	loss := s.live[len(s.live)-1].Tanh().Sum().Add(s.pick().Square().Mean())
	kept := []tensor{loss, s.pick(), s.live[0]}
	if s.live = nil; s.IntN(4) == 0 {
		ops.Synchronize()
	}
	if failure(loss.Backward) == nil {
		for _, leaf := range s.leaves {
			if leaf.HasGrad() {
				kept = append(kept, leaf.Grad())
			}
		}
	}
	for _, t := range kept {
		s.read = append(s.read, t.Floats())
	}
	return s.read
}

func size(shape []int) int {
	n := 1
	for _, s := range shape {
		n *= s
	}
	return n
}

// compareFused runs random programs with fusion off and then on, and gives agree each pair of results.
func compareFused(t *testing.T, smooth bool, agree func(got, want []float32) bool) {
	defer ops.SetFusion(true)
	for seed := *firstProgram; seed < *firstProgram+*fusedPrograms; seed++ {
		var results [2][][]float32
		var s *script
		run := func(draws int) (read [][]float32) {
			s = &script{Rand: rand.New(rand.NewPCG(uint64(seed), 3)), smooth: smooth}
			program := func() tensor {
				read = s.run()
				return nil
			}
			if seed%3 == 0 { // An optimizer's step then ends no batch.
				graph := ops.Capture(program)
				defer graph.Close()
				program = graph.Run
			}
			ops.WithModes(ops.Modes{Seed: uint64(draws)}, func() { program() })
			return read
		}
		ops.SetFusion(false)
		results[0] = run(seed)
		ops.SetFusion(true)
		// Some programs first run on other values, so that they are then replayed over what those left.
		for i := 0; seed%4 == 0 && i < 4; i++ {
			run(seed + 1 + i)
		}
		results[1] = run(seed)
		for i, want := range results[0] {
			if got := results[1][i]; !agree(got, want) {
				t.Errorf("program %d, result %d of %d: got %v..., want %v...\n%s",
					seed, i, len(results[0]), got[:min(len(got), 6)], want[:min(len(got), 6)], strings.Join(s.text, " "))
				break
			}
		}
	}
}

func TestFusingElementwiseOpsChangesNoBit(t *testing.T) {
	ops.PlanEveryBatch(t, false)
	compareFused(t, false, func(got, want []float32) bool {
		return slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) || a != a && b != b })
	})
}

// closeTo returns a test that two results differ by at most a share of their size.
func closeTo(share float64) func(got, want []float32) bool {
	return func(got, want []float32) bool {
		var miss, whole float64
		for i, w := range want {
			miss, whole = math.Hypot(miss, float64(got[i]-w)), math.Hypot(whole, float64(w))
		}
		return miss <= share*max(whole, 1)
	}
}

func TestFusingReductionsChangesOnlyRounding(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	compareFused(t, true, closeTo(1e-3))
}

// The table's rows have every type, and the kinks that the test above must leave out.
func TestTheTableHoldsWhenFused(t *testing.T) {
	ops.PlanEveryBatch(t, true)
	TestOps(t)
}
