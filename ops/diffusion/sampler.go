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
	levels     []level // one for each step, then clean
	fractional bool    // some timestep is not whole

	done         int
	x, predicted *ops.Tensor
	trajectory   *Trajectory // nil if none is kept

	// While Run has a graph, it denoises input at the level at.
	graph *ops.Graph
	input *ops.Tensor
	at    level
}

// A Trajectory is the way from noise to images. Entry i is step i: the model saw
// Noisy[i] at Timesteps[i], and took the clean images to be Predicted[i]. The
// last of Predicted is the result.
type Trajectory struct {
	Timesteps        []float64
	Noisy, Predicted []*ops.Tensor
}

// NewSampler returns a sampler that keeps its trajectory. The method is one of
// Methods, and the other arguments are those of DDIM.
func NewSampler(method string, model Model, schedule *Schedule, noise *ops.Tensor, steps int, options ...Option) *Sampler {
	s := newSampler("diffusion.NewSampler", strings.ToLower(method), model, schedule, noise, steps, options)
	s.trajectory = &Trajectory{}
	return s
}

func newSampler(op, name string, model Model, schedule *Schedule, noise *ops.Tensor, steps int, options []Option) *Sampler {
	s := &Sampler{settings: settings{clip: 1}, name: name, model: model, schedule: schedule}
	if methods[name] == nil {
		panic(ops.Errorf(op, "needs one of the methods %s, got %q", strings.Join(Methods(), ", "), name))
	}
	if schedule == nil {
		panic(ops.Errorf(op, "needs a schedule, got nil"))
	}
	batchSize(op, noise)
	schedule.requireInformative(op)
	schedule.requireStepCount(op, steps)
	for _, option := range options {
		option(&s.settings)
	}
	if s.etaGiven && name != "ddim" {
		panic(ops.Errorf(op, "the option Eta is only for DDIM"))
	}
	if name == "ddpm" {
		s.eta = 1
	}
	timesteps := trailing(schedule.Steps(), steps)
	if s.timesteps != nil {
		timesteps, s.timesteps = s.timesteps(op, schedule, steps), nil
	}
	for _, t := range timesteps {
		s.levels, s.fractional = append(s.levels, schedule.levelAt(t)), s.fractional || t != math.Floor(t)
	}
	s.levels = append(s.levels, clean)
	ops.NoGrad(func() { s.x = noise.To(ops.Float32).Clone() })
	return s
}

// Step takes one step, and reports whether there was one left to take.
func (s *Sampler) Step() bool {
	if s.Done() {
		return false
	}
	interrupt.Poll()
	from, to := s.levels[s.done], s.levels[s.done+1]
	var x0, next *ops.Tensor
	layer.Infer(func() {
		if x0 = s.denoise(s.x, from); to == clean {
			next = x0.Detach()
		} else {
			next = methods[s.name](s, x0, from, to)
		}
	})
	if t := s.trajectory; t != nil {
		t.Timesteps, t.Noisy, t.Predicted = append(t.Timesteps, from.t), append(t.Noisy, s.x.Detach()), append(t.Predicted, x0.Detach())
	}
	layer.Replace(&s.x, next)
	layer.Replace(&s.predicted, x0)
	s.done++
	if s.onStep != nil {
		s.onStep(s)
	}
	return true
}

// Run takes the steps that are left and returns the images.
func (s *Sampler) Run() *ops.Tensor {
	if s.graph == nil {
		s.graph = ops.Capture(func() *ops.Tensor { return s.predict(s.input, s.at) })
		defer func() {
			s.graph.Close()
			s.graph, s.input = nil, nil
		}()
	}
	for !s.Done() {
		s.Step()
	}
	return s.Images()
}

// Trajectory takes the steps that are left and returns all that were taken.
func (s *Sampler) Trajectory() Trajectory {
	if s.trajectory == nil {
		panic(ops.Errorf("Sampler.Trajectory", "only a sampler from diffusion.NewSampler keeps its trajectory"))
	}
	s.Run()
	return *s.trajectory
}

// Done reports whether the images are clean.
func (s *Sampler) Done() bool { return s.done == len(s.levels)-1 }

// Progress returns the number of steps taken, and of all.
func (s *Sampler) Progress() (done, total int) { return s.done, len(s.levels) - 1 }

// Timesteps returns the timestep at which each step starts.
func (s *Sampler) Timesteps() []float64 {
	timesteps := make([]float64, len(s.levels)-1)
	for i := range timesteps {
		timesteps[i] = s.levels[i].t
	}
	return timesteps
}

// Images returns the images as they are now: noise at first, and clean at the end.
func (s *Sampler) Images() *ops.Tensor { return s.x.Detach() }

// Predicted returns the clean images that the last step aimed at, or nil before the first.
func (s *Sampler) Predicted() *ops.Tensor {
	if s.predicted == nil {
		return nil
	}
	return s.predicted.Detach()
}

// String describes the sampler and how far it is.
func (s *Sampler) String() string {
	done, total := s.Progress()
	return fmt.Sprintf("%s sampler of %v: %d of %d steps taken", s.name, s.x.Shape(), done, total)
}

// String describes the trajectory.
func (t Trajectory) String() string {
	if len(t.Timesteps) == 0 {
		return "empty trajectory"
	}
	return fmt.Sprintf("trajectory of %v: %d steps, from timestep %.4g to %.4g",
		t.Noisy[0].Shape(), len(t.Timesteps), t.Timesteps[0], slices.Min(t.Timesteps))
}

// denoise returns the clean images that the model sees in x.
func (s *Sampler) denoise(x *ops.Tensor, at level) *ops.Tensor {
	if s.graph == nil {
		return s.predict(x, at)
	}
	s.input, s.at = x, at
	return s.graph.Run()
}

func (s *Sampler) predict(x *ops.Tensor, at level) *ops.Tensor {
	var tmp layer.Temps
	defer tmp.Discard()
	t := ops.Full(at.t, x.Dim(0))
	if !s.fractional {
		t = tmp.Keep(t).To(ops.Int64) // as in training, so that a model may look them up
	}
	// The model gets tensors of its own, which it may keep or change.
	output := tmp.Keep(forward(s.model, x.Clone(), t).To(ops.Float32))
	x0 := output
	switch s.schedule.prediction {
	case Noise:
		x0 = tmp.Keep(tmp.Keep(combine(1, x, -at.sigma, output)).Scale(1 / at.alpha))
	case V:
		x0 = tmp.Keep(combine(at.alpha, x, -at.sigma, output))
	}
	if math.IsInf(s.clip, 1) {
		return x0.Clone()
	}
	return x0.Clamp(-s.clip, s.clip)
}
