package optim

import (
	"fmt"
	"math"
	"slices"

	"kiln/ops"
)

const muonOptions = "Momentum WeightDecay RateScale MatchAdamW Betas Eps"

// Muon moves each matrix along its momentum, made nearly orthogonal (Jordan et al., 2024). A filter
// counts as a matrix with a row for each output. Vectors, such as biases, are updated by AdamW.
type Muon struct{ grouped }

// NewMuon returns an optimizer of params, such as nn.Params(model). It takes the options Momentum (0.95),
// WeightDecay (0.1) and MatchAdamW, and for the vectors Betas (0.9, 0.999) and Eps (1e-8).
//
//	opt := optim.NewMuon(nn.Params(net.Blocks), 0.02).AddAdamW(nn.Params(net.Head), optim.RateScale(0.02))
func NewMuon(params []*ops.Tensor, rate float64, options ...Option) *Muon {
	o := &Muon{}
	o.SetRate(rate)
	o.defaults = settings{rateScale: 1, weightDecay: 0.1, momentum: 0.95, beta1: 0.9, beta2: 0.999, eps: 1e-8}.
		with("optim.NewMuon", muonOptions, options)
	return o.addGroup("optim.NewMuon", params, nil)
}

// AddGroup adds parameters with settings of their own, and returns o. Other settings are the optimizer's.
func (o *Muon) AddGroup(params []*ops.Tensor, options ...Option) *Muon {
	return o.addGroup("Muon.AddGroup", params, options)
}

// AddAdamW adds parameters that AdamW updates whatever their shape, and returns o. Embeddings and
// the output layer usually train better so.
func (o *Muon) AddAdamW(params []*ops.Tensor, options ...Option) *Muon {
	o.add("Muon.AddAdamW", params, o.defaults.with("Muon.AddAdamW", adamWOptions, options), true)
	return o
}

func (o *Muon) addGroup(op string, params []*ops.Tensor, options []Option) *Muon {
	s := o.defaults.with(op, muonOptions, options)
	o.requireNew(op, params)
	for _, vectors := range []bool{false, true} {
		if part := slices.DeleteFunc(slices.Clone(params), func(p *ops.Tensor) bool { return p.Rank() < 2 != vectors }); len(part) > 0 {
			o.add(op, part, s, vectors)
		}
	}
	return o
}

// Set changes settings of every group.
func (o *Muon) Set(options ...Option) { o.set("Muon.Set", muonOptions, options) }

// Step updates each parameter that has a gradient.
func (o *Muon) Step() {
	o.step("Muon.Step", func(g *group, params []*ops.Tensor, rate float64) {
		if g.adam() {
			adamWStep(g, params, rate)
		} else {
			muonStep(g, params, rate)
		}
	})
}

// muonStep writes only at its end, and through LerpAll, which does nothing after a bad index.
func muonStep(g *group, params []*ops.Tensor, rate float64) {
	var targets, values []*ops.Tensor
	for i, p := range params {
		if !p.HasGrad() || p.Len() == 0 {
			continue
		}
		direction := p.Grad()
		if g.momentum > 0 {
			buffer := g.state[momentumBuffer][i]
			average := buffer.Scale(g.momentum).Add(direction.Scale(1 - g.momentum))
			direction = average.Scale(g.momentum).Add(direction.Scale(1 - g.momentum)) // Nesterov's look ahead
			targets, values = append(targets, buffer), append(values, average)
		}
		rows, columns := float64(p.Dim(0)), float64(p.Len()/p.Dim(0))
		scale := math.Sqrt(max(1, rows/columns))
		if g.matchAdamW {
			scale = 0.2 * math.Sqrt(max(rows, columns))
		}
		update := orthogonalize(direction.Reshape(p.Dim(0), -1)).To(ops.Float32).Reshape(p.Shape()...)
		targets, values = append(targets, p), append(values, p.Scale(1-rate*g.weightDecay).Sub(update.Scale(rate*scale)))
	}
	ops.LerpAll(targets, values, 1)
}

// orthogonalize brings the singular values of a matrix near 1, by five Newton-Schulz iterations.
func orthogonalize(x *ops.Tensor) *ops.Tensor {
	const a, b, c, iterations, leastNorm = 3.4445, -4.7750, 2.0315, 5, 1e-7
	if x.Dim(0) > x.Dim(1) {
		return orthogonalize(x.T()).T()
	}
	x = x.Div(ops.Norms([]*ops.Tensor{x}).Clamp(leastNorm, math.Inf(1)))
	for range iterations {
		gram := ops.MatMul(x, x.T())
		x = x.Scale(a).Add(ops.MatMul(gram.Scale(b).Add(ops.MatMul(gram, gram).Scale(c)), x))
	}
	return x
}

// String describes the optimizer.
func (o *Muon) String() string {
	s := o.groups[0].settings
	return fmt.Sprintf("Muon(%d tensors, rate %g, momentum %g, weight decay %g)", len(o.Params()), o.rate, s.momentum, s.weightDecay)
}
