package diffusion

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
)

// A Sampler turns noise into images a step at a time. An interrupted step
// changes nothing, so the sampler can go on.
type Sampler struct {
	settings
	name       string
	model      Model
	schedule   *Schedule
	levels     []level // where each step starts, then where the last one ends
	fractional bool    // the model gets timesteps as floats

	// These are set by a Scheduler, to follow diffusers.
	asDiffusers   bool    // leave out kiln's own safeguards
	largeVariance bool    // DDPM adds noise of variance β
	landings      []level // where each step ends, if not where the next starts

	done         int
	x, predicted *ops.Tensor
	earlier      []*ops.Tensor // what a multistep method keeps of its last steps, the latest first
	firstNoise   *ops.Tensor   // kept for Inpaint
	trajectory   *Trajectory   // nil if none is kept

	// captured is set while Run takes the steps, each of which then calls the model inside ops.Capture.
	captured bool
}

// NewSampler returns a sampler that keeps its trajectory. The method is one of
// Methods, and the other arguments are those of DDIM.
func NewSampler(method string, model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *Sampler {
	const op = "diffusion.NewSampler"
	if method = strings.ToLower(method); !slices.Contains(Methods(), method) {
		panic(ops.Errorf(op, "needs one of the methods %s, got %q", strings.Join(Methods(), ", "), method))
	}
	s := newSampler(op, method, model, schedule, noise, steps, options)
	s.trajectory = &Trajectory{Codec: s.codec}
	return s
}

func newSampler(op, name string, model Model, schedule *Schedule, noise *ops.Tensor, steps int, options []Option) *Sampler {
	s := &Sampler{name: name, model: model, schedule: schedule}
	s.configure(op, steps, options)
	s.plan(op, steps)
	s.start(op, noise)
	return s
}

// configure applies the options, and refuses those that mean nothing to the method.
func (s *Sampler) configure(op string, steps int, options []Option) {
	if s.schedule == nil {
		panic(ops.Errorf(op, "needs a schedule, got nil"))
	}
	s.schedule.requireInformative(op)
	s.schedule.requireStepCount(op, steps)
	for _, option := range options {
		if option == nil {
			panic(ops.Errorf(op, "an option is nil; for the defaults, pass none"))
		}
		option(&s.settings)
	}
	if s.etaGiven && s.name != "ddim" {
		panic(ops.Errorf(op, "the option Eta is only for DDIM"))
	}
	if s.churn > 0 && s.name != "euler" && s.name != "heun" {
		panic(ops.Errorf(op, "the option Churn is only for Euler and Heun"))
	}
	if s.name == "ddpm" {
		s.eta = 1
	}
	// The option gives the churn of the whole run. From here on, s.churn is that of one step.
	s.churn = min(s.churn/float64(steps), math.Sqrt2-1)
	s.fractional = s.schedule.family != discrete || s.churn > 0
}

// plan chooses the levels to visit.
func (s *Sampler) plan(op string, steps int) {
	timesteps := s.schedule.usualTimesteps(steps)
	if s.timesteps != nil {
		timesteps, s.timesteps = s.timesteps(op, s.schedule, steps), nil
	}
	for _, t := range timesteps {
		s.levels, s.fractional = append(s.levels, s.schedule.levelAt(t)), s.fractional || t != math.Floor(t)
	}
	s.levels = append(s.levels, clean)
}

// start sets the images that the first step begins with.
func (s *Sampler) start(op string, noise *ops.Tensor) {
	if n := batchSize(op, noise); s.seeds != nil && len(s.seeds) != n {
		panic(ops.Errorf(op, "needs one of Seeds for each of %d images, got %d", n, len(s.seeds)))
	}
	if s.clip == 0 {
		s.clip = math.Inf(1)
		if isImage := noise.Rank() == 4 && (noise.Dim(1) == 1 || noise.Dim(1) == 3); isImage && s.codec == nil {
			s.clip = 1
		}
	}
	layer.Infer(func() {
		s.x = noise.To(ops.Float32).Clone()
		if s.mask != nil {
			s.prepareInpainting(op, s.x.Clone())
		}
		if s.source != nil {
			s.x = s.startFrom(op, s.x)
		}
	})
}

// Step takes one step, and reports whether there was one left to take.
func (s *Sampler) Step() bool {
	if s.Done() {
		return false
	}
	interrupt.Poll()
	var taken step
	var next *ops.Tensor
	layer.Infer(func() {
		defer layer.AtStep(s.done)()
		taken, next = s.advance()
	})
	if t := s.trajectory; t != nil {
		t.Timesteps, t.Noisy, t.Predicted = append(t.Timesteps, taken.from.t), append(t.Noisy, taken.x.Detach()), append(t.Predicted, taken.x0.Detach())
	}
	s.x, s.predicted, s.earlier = next, taken.x0, taken.earlier
	s.done++
	if s.onStep != nil {
		s.onStep(s)
	}
	return true
}

// advance works out the next step, and changes nothing in the sampler.
func (s *Sampler) advance() (st step, next *ops.Tensor) {
	st = step{x: s.x, from: s.levels[s.done], to: s.levels[s.done+1]}
	if s.name == inversion {
		next, st.x0 = s.invert(st.from, st.to)
		return st, next
	}
	if s.landings != nil {
		st.to = s.landings[s.done]
	}
	st.x, st.from = s.churned(st.x, st.from)
	st.output, st.x0 = s.denoise(st.x, s.levelToAsk(st.from, st.to))
	if st.to.sigma == 0 && s.name != "lms" && s.name != "plms" {
		next = st.x0.Scale(st.to.alpha)
	} else {
		next = methods[s.name](s, &st)
	}
	if s.done < len(s.levels)-2 {
		st.x0 = s.keepKnown(st.x0, clean)
		return st, s.keepKnown(next, s.levels[s.done+1])
	}
	st.x0 = s.keepKnown(next, clean)
	return st, st.x0.Detach()
}

// levelToAsk returns the level at which the model is asked about a step's images:
// the one that they are at, with one exception. The image that follows from predicted
// noise holds that prediction's error over α. Where α all but vanishes, as at the cosine
// schedule's last timestep, and nothing clips the image, that error would swamp the sample.
// The model is then asked as if at the step's end, where x is still mostly noise.
func (s *Sampler) levelToAsk(from, to level) level {
	const faint, steep = 1000, 10
	vanishes := from.ratio() > faint || s.schedule.levelAt(max(from.t-1, 0)).alpha > steep*from.alpha
	magnifies := vanishes && to.alpha > steep*from.alpha && to.sigma > 0
	if magnifies && s.schedule.prediction == Noise && math.IsInf(s.clip, 1) && !s.asDiffusers {
		return to
	}
	return from
}

// Run takes the steps that are left and returns the images.
func (s *Sampler) Run() *ops.Tensor {
	s.finish()
	return s.Images()
}

func (s *Sampler) finish() {
	defer func(was bool) { s.captured = was }(s.captured)
	s.captured = true
	for s.Step() {
	}
}

// Trajectory takes the steps that are left and returns all that were taken.
func (s *Sampler) Trajectory() Trajectory {
	if s.trajectory == nil {
		panic(ops.Errorf("Sampler.Trajectory", "only a sampler from NewSampler keeps its trajectory"))
	}
	s.finish()
	return *s.trajectory
}

// Done reports whether the images are clean.
func (s *Sampler) Done() bool { return s.done == len(s.levels)-1 }

// Progress returns the number of steps taken, and of all.
func (s *Sampler) Progress() (done, total int) { return s.done, len(s.levels) - 1 }

// Timesteps returns the timestep at which each step starts.
func (s *Sampler) Timesteps() []float64 {
	return spaced(len(s.levels)-1, func(i int) float64 { return s.levels[i].t })
}

// Images returns the images as they are now: noise at first, and clean at the end.
func (s *Sampler) Images() *ops.Tensor { return decode(s.codec, s.x) }

// Latents returns Images before they are decoded. The two differ only with the option Latent.
func (s *Sampler) Latents() *ops.Tensor { return s.x.Detach() }

// Predicted returns the clean images that the last step aimed at, or nil before the first.
func (s *Sampler) Predicted() *ops.Tensor {
	if s.predicted == nil {
		return nil
	}
	return decode(s.codec, s.predicted)
}

// String describes the sampler and how far it is.
func (s *Sampler) String() string {
	done, total := s.Progress()
	return fmt.Sprintf("%s sampler of %v: %d of %d steps taken", s.name, s.x.Shape(), done, total)
}

// denoise returns the model's output for x, and the clean images that it stands for.
func (s *Sampler) denoise(x *ops.Tensor, at level) (output, x0 *ops.Tensor) {
	output = s.output(x, at)
	x0 = s.schedule.targetAt(at).image(x, output)
	if !math.IsInf(s.clip, 1) {
		x0 = x0.Clamp(-s.clip, s.clip)
	}
	return output, x0
}

// output is callModel, as a captured step during Run.
func (s *Sampler) output(x *ops.Tensor, at level) *ops.Tensor {
	if !s.captured {
		return s.callModel(x, at)
	}
	return ops.Capture(func() *ops.Tensor { return s.callModel(x, at) }).Run()
}

// callModel returns the model's output in memory of its own, steered if that was asked for.
func (s *Sampler) callModel(x *ops.Tensor, at level) (output *ops.Tensor) {
	timesteps := func() *ops.Tensor {
		if s.fractional {
			return ops.Full(at.t, x.Dim(0))
		}
		return ops.Full(at.t, x.Dim(0)).To(ops.Int64) // as in training, so that a model may look them up
	}
	// The model gets tensors of its own, which it may keep or change.
	call := func() *ops.Tensor { return forward(s.model, x.Clone(), timesteps()).To(ops.Float32) }
	const faint = 1000 // at a higher noise ratio, the gradient is only the model's error, magnified
	if s.steer == nil || at.ratio() > faint {
		return call().Clone()
	}
	var gradient *ops.Tensor
	target := s.schedule.targetAt(at)
	ops.EnableGrad(func() {
		x = x.Detach().RequireGrad()
		output = call()
		loss := s.steer(x, target.image(x, output), timesteps())
		if loss == nil || !loss.RequiresGrad() {
			panic(ops.Errorf("diffusion.Steer", "needs a loss that is computed by ops from x or predicted"))
		}
		gradient = ops.Gradients(loss.Sum(), x)[0]
	})
	// Adding -gradient to the score moves the predicted image by -σ²/α·gradient (Tweedie's formula).
	return combine(1, output, s.steerScale*target.determinant()*at.ratio(), gradient)
}
