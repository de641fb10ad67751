package nn

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/table"
)

const (
	gradProbes    = 32 // elements tried in each tensor
	gradTolerance = 0.01
	// gradNoise is the share of a model's largest gradient that is left by rounding
	// in one that should be zero, such as that of a bias before a norm.
	gradNoise = 0x1p-16
)

// A GradCheck compares gradients from Backward with finite differences.
type GradCheck struct {
	Tensors []TensorCheck
}

// A TensorCheck is the element of a tensor at which the two agree least.
type TensorCheck struct {
	Name              string
	Index             []int
	Backward, Numeric float64
	// Error is their difference beyond float32's rounding, relative to the
	// tensor's largest gradient. Up to 0.01 is OK.
	Error float64
	OK    bool
}

// CheckGradients checks the gradient of f, which may return any shape, with
// respect to the parameters of model: a model, a tensor, or a slice of tensors.
// It tries up to 32 elements of each, in fp32 and with the same random numbers
// each time, and leaves values and gradients as they were.
func CheckGradients(model any, f func() *ops.Tensor) *GradCheck {
	const op = "nn.CheckGradients"
	requireFunction(op, f != nil)
	params := named(op, model, func(t *ops.Tensor) bool { return t.IsParameter() && t.RequiresGrad() && t.Len() > 0 })
	if len(params) == 0 {
		panic(ops.Errorf(op, "found no tensor that requires a gradient; call RequireGrad on those to check"))
	}
	for _, buffer := range Buffers(model) {
		defer restoreIfChanged(buffer.Tensor, buffer.Tensor.Clone())
	}
	p := prober{f: f, modes: ops.CurrentModes(), random: rand.New(rand.NewPCG(1, 2))}
	p.modes.Precision, p.modes.NoGrad = ops.FP32, false
	check := &GradCheck{}
	var grads []*ops.Tensor
	ops.EnableGrad(func() { grads = p.gradients(params) })
	for _, grad := range grads {
		if grad == nil {
			continue
		}
		if stats := grad.Stats(); !math.IsNaN(stats.Max) {
			p.noise = max(p.noise, -gradNoise*stats.Min, gradNoise*stats.Max)
		}
	}
	for i, grad := range grads {
		check.Tensors = append(check.Tensors, p.check(params[i], grad))
	}
	return check
}

func restoreIfChanged(t, saved *ops.Tensor) {
	if !slices.Equal(t.Bytes(), saved.Bytes()) {
		t.CopyFrom(saved)
	}
}

// A prober reduces the output of f to a number by a random projection.
type prober struct {
	f          func() *ops.Tensor
	modes      ops.Modes
	random     *rand.Rand
	projection []float32
	rounding   float64 // of that number
	noise      float64 // of any gradient
}

// evaluate calls f with the same random numbers each time.
func (p *prober) evaluate() (output *ops.Tensor) {
	ops.WithModes(p.modes, func() { output = p.f() })
	return output
}

func (p *prober) gradients(params []Named) []*ops.Tensor {
	output := p.evaluate()
	for _, value := range output.Floats() {
		weight := math.Copysign(0.5+p.random.Float64(), p.random.Float64()-0.5)
		p.projection = append(p.projection, float32(weight))
		p.rounding = math.Hypot(p.rounding, 0x1p-22*weight*float64(value))
	}
	inputs := make([]*ops.Tensor, len(params))
	for i, param := range params {
		inputs[i] = param.Tensor
	}
	if !output.RequiresGrad() {
		return make([]*ops.Tensor, len(params))
	}
	return ops.Gradients(output.Mul(ops.New(p.projection, len(p.projection)).Reshape(output.Shape()...)).Sum(), inputs...)
}

func (p *prober) check(param Named, grad *ops.Tensor) TensorCheck {
	t := param.Tensor
	grads, largest := make([]float32, t.Len()), 0.0
	if grad != nil {
		grads = grad.Floats()
	}
	for _, g := range grads {
		largest = max(largest, math.Abs(float64(g)))
	}
	worst := TensorCheck{Error: -1}
	for _, flat := range p.random.Perm(t.Len())[:min(t.Len(), gradProbes)] {
		interrupt.Poll()
		if c := p.probe(t, unravel(flat, t.Shape()), float64(grads[flat]), largest); !(c.Error <= worst.Error) && !math.IsNaN(worst.Error) {
			worst = c
		}
	}
	worst.Name, worst.OK = cmp.Or(param.Name, "(tensor)"), worst.Error <= gradTolerance
	return worst
}

// probe tries smaller steps while the two disagree, since a step may straddle a kink.
func (p *prober) probe(t *ops.Tensor, index []int, backward, largest float64) (best TensorCheck) {
	value := t.At(index...)
	defer ops.NoGrad(func() { t.Set(value, index...) })
	at := func(x float64) (sum float64) {
		ops.NoGrad(func() { t.Set(x, index...) })
		for i, y := range p.evaluate().Floats() {
			sum += float64(p.projection[i]) * float64(y)
		}
		return sum
	}
	compare := func(numeric, step float64) TensorCheck {
		excess := max(0, math.Abs(numeric-backward)-p.rounding/step-p.noise)
		return TensorCheck{Index: index, Backward: backward, Numeric: numeric, Error: excess / max(largest, math.Abs(numeric), 1e-30)}
	}
	wide := 0x1p-7 * max(1, math.Abs(value))
	for i, step := range []float64{wide, wide / 8, wide / 64} {
		numeric := (at(value+step) - at(value-step)) / (2 * step)
		c := compare(numeric, step)
		// A smaller step has more rounding error, so its estimate is taken only if it is clearly closer.
		if i == 0 || math.IsNaN(best.Error) || math.Abs(numeric-backward) < math.Abs(best.Numeric-backward)/2 {
			best = c
		}
		if best.Error <= gradTolerance {
			return best
		}
	}
	// If a kink, such as ReLU's, lies within even the smallest step, the one-sided difference on the other side is still right.
	here := at(value)
	for _, step := range []float64{wide / 8, -wide / 8, wide / 64, -wide / 64} {
		if c := compare((at(value+step)-here)/step, wide); c.Error <= gradTolerance {
			return c
		}
	}
	return best
}

func unravel(flat int, shape []int) []int {
	index := make([]int, len(shape))
	for axis, size := range slices.Backward(shape) {
		index[axis], flat = flat%size, flat/size
	}
	return index
}

// OK reports whether all gradients are right.
func (c *GradCheck) OK() bool {
	return !slices.ContainsFunc(c.Tensors, func(t TensorCheck) bool { return !t.OK })
}

// String is a table with the worst element of each tensor.
func (c *GradCheck) String() string {
	rows := [][]string{{"tensor", "worst at", "backward", "numeric", "error", ""}}
	for _, t := range c.Tensors {
		verdict, excess := "ok", fmt.Sprintf("%.1e", t.Error)
		if t.Error == 0 {
			excess = "within rounding"
		}
		if !t.OK {
			verdict = "WRONG"
		}
		rows = append(rows, []string{t.Name, fmt.Sprint(t.Index),
			fmt.Sprintf("%.5g", t.Backward), fmt.Sprintf("%.5g", t.Numeric), excess, verdict})
	}
	return table.Format(2, rows)
}
