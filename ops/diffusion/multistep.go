package diffusion

import (
	"math"
	"slices"

	"kiln/ops"
)

// multistepOrder is how many predictions PLMS and LMS combine.
const multistepOrder = 4

// remember leaves latest, and all but the oldest of what earlier steps left, for the next step.
func (st *step) remember(latest *ops.Tensor, earlier []*ops.Tensor) {
	st.earlier = slices.Concat([]*ops.Tensor{latest}, earlier[:min(len(earlier), multistepOrder-1)])
}

func weightedSum(weights []float64, terms []*ops.Tensor) *ops.Tensor {
	sum := terms[0].Scale(weights[0])
	for i, term := range terms[1:] {
		sum = sum.Add(term.Scale(weights[i+1]))
	}
	return sum
}

// adamsBashforth weights the last 1 to 4 slopes, the latest first, over equal steps.
var adamsBashforth = [multistepOrder][]float64{
	{1},
	{3.0 / 2, -1.0 / 2},
	{23.0 / 12, -16.0 / 12, 5.0 / 12},
	{55.0 / 24, -59.0 / 24, 37.0 / 24, -9.0 / 24},
}

// plms is the linear multistep method of PNDM (Liu et al., 2022), Stable Diffusion 1's
// own: DDIM on a blend of the last outputs. The first step has none, and calls the model twice.
func plms(s *Sampler, st *step) *ops.Tensor {
	st.remember(st.output, s.earlier)
	along := func(output *ops.Tensor, from, to level) *ops.Tensor {
		target := s.schedule.targetAt(from)
		return combine(to.alpha, target.image(st.x, output), to.sigma, target.noise(st.x, output))
	}
	next := along(weightedSum(adamsBashforth[len(st.earlier)-1], st.earlier), st.from, st.to)
	if _, steps := s.Progress(); s.done > 0 || steps == 1 {
		return next
	}
	// diffusers takes this step again, as one that is as long but ends on the next timestep.
	to := s.levels[1]
	from := s.schedule.levelAt(min(to.t+st.from.t-st.to.t, st.from.t))
	return along(combine(0.5, st.output, 0.5, s.output(next, to)), from, to)
}

// lms is k-diffusion's linear multistep method: it integrates the polynomial, in
// the noise ratio, through the last noises predicted.
func lms(s *Sampler, st *step) *ops.Tensor {
	st.remember(s.schedule.targetAt(st.from).noise(st.x, st.output), s.earlier)
	ratios := spaced(len(st.earlier), func(i int) float64 { return s.levels[s.done-i].ratio() })
	middle, half := (st.to.ratio()+st.from.ratio())/2, (st.to.ratio()-st.from.ratio())/2
	weights := spaced(len(ratios), func(i int) float64 { // Gauss's rule of two points is exact for a cubic
		return half * (lagrange(ratios, i, middle-half/math.Sqrt(3)) + lagrange(ratios, i, middle+half/math.Sqrt(3)))
	})
	return combine(st.to.alpha/st.from.alpha, st.x, st.to.alpha, weightedSum(weights, st.earlier))
}

// lagrange evaluates at x the polynomial that is 1 at nodes[i] and 0 at the others.
func lagrange(nodes []float64, i int, x float64) float64 {
	product := 1.0
	for j, node := range nodes {
		if j != i {
			product *= (x - node) / (nodes[i] - node)
		}
	}
	return product
}
