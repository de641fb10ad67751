package diffusion

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"kiln/ops"
)

// A Scheduler is one of diffusers' schedulers: a schedule, with a method and a spacing
// to sample it by. Its samplers give diffusers' images from the same noise, where
// those of NewSampler follow the papers. It never changes.
type Scheduler struct {
	class    schedulerClass
	config   schedulerConfig
	schedule *Schedule
	text     []byte // of the whole configuration, since another class reads other fields
}

// NewScheduler reads the text of a scheduler_config.json. A class of "" means the
// one that it names. Any other is a class of diffusers, such as "DDIMScheduler", or
// its method: ddpm, ddim, plms, euler, euler ancestral, heun, lms or dpmsolver.
// A setting that kiln lacks is an error that names it.
func NewScheduler(config []byte, class string) (*Scheduler, error) {
	fields, err := parseFields(config)
	if err != nil {
		return nil, err
	}
	named, _ := fields["_class_name"].(string)
	s := &Scheduler{text: slices.Clone(config)}
	if s.class, err = findSchedulerClass(cmp.Or(class, named)); err != nil {
		return nil, err
	}
	if strings.EqualFold(class, "plms") && fields != nil { // that is PNDM without its Runge-Kutta steps
		fields["skip_prk_steps"] = true
	}
	if s.config, err = s.class.read(fields); err != nil {
		return nil, err
	}
	s.schedule = s.config.schedule()
	return s, nil
}

// As returns the scheduler of another class with the same configuration, as
// diffusers' from_config does. NewScheduler lists the classes.
func (s *Scheduler) As(class string) *Scheduler {
	other, err := NewScheduler(s.text, class)
	if err != nil {
		panic(ops.Errorf("Scheduler.As", "%v", err))
	}
	return other
}

// Schedule returns the schedule, for training the model or for any of kiln's own samplers.
func (s *Scheduler) Schedule() *Schedule { return s.schedule }

// Method returns the name of the scheduler's method, such as "ddim".
func (s *Scheduler) Method() string { return s.class.method }

// String describes the scheduler.
func (s *Scheduler) String() string {
	return fmt.Sprintf("%s with %s spacing, on the %v", s.class.name, s.config.Spacing, s.schedule)
}

// NewSampler returns a sampler that keeps its trajectory, as the function NewSampler
// does. Options that clip or that space the timesteps override the configuration.
func (s *Scheduler) NewSampler(model Model, noise *ops.Tensor, steps int, options ...Option) *Sampler {
	sampler := s.newSampler("Scheduler.NewSampler", model, noise, steps, options)
	sampler.trajectory = &Trajectory{Codec: sampler.codec}
	return sampler
}

// Sample turns standard normal noise into images, and keeps no trajectory.
func (s *Scheduler) Sample(model Model, noise *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	return s.newSampler("Scheduler.Sample", model, noise, steps, options).Run()
}

// Invert is the function Invert at the timesteps that the scheduler visits. Sampling
// from its noise comes back close to images, if the method adds no fresh noise.
func (s *Scheduler) Invert(model Model, images *ops.Tensor, steps int, options ...Option) *ops.Tensor {
	const op = "Scheduler.Invert"
	s.schedule.requireStepCount(op, steps)
	levels := s.levels(op, steps)
	timesteps := slices.Compact(spaced(steps, func(i int) float64 { return levels[i].t }))
	inverted := Invert(model, s.schedule, images, len(timesteps), append([]Option{Timesteps(timesteps...)}, options...)...)
	return inverted.Scale(1 / s.noiseScale(levels[0]))
}

func (s *Scheduler) newSampler(op string, model Model, noise *ops.Tensor, steps int, options []Option) *Sampler {
	sampler := &Sampler{name: s.class.method, model: model, schedule: s.schedule, asDiffusers: true}
	sampler.largeVariance = s.class.method == "ddpm" && s.config.Variance == "fixed_large"
	sampler.configure(op, steps, append([]Option{Clip(s.config.clipLimit())}, options...))
	switch {
	case s.class.method == "euler ancestral":
		sampler.eta = 1
	case s.class.method == "dpmsolver" && s.config.Order == 1:
		sampler.name = "euler"
	}
	if sampler.timesteps != nil {
		sampler.plan(op, steps)
	} else {
		s.plan(op, sampler, steps)
	}
	edits := sampler.source != nil
	if sampler.start(op, noise); !edits {
		sampler.x = sampler.x.Scale(s.noiseScale(sampler.levels[0]))
	}
	return sampler
}

// inRatios reports whether the class is one of k-diffusion's, which work on x/α.
func (s *Scheduler) inRatios() bool {
	return slices.Contains([]string{"euler", "euler ancestral", "heun", "lms"}, s.class.method)
}

// noiseScale multiplies the first noise. k-diffusion's classes start from x/α = ratio·noise, which is x = σ·noise,
// unless the spacing is leading. All others start from x = noise.
func (s *Scheduler) noiseScale(first level) float64 {
	if s.inRatios() && s.config.Spacing != "leading" {
		return first.sigma
	}
	return 1
}

// plan gives a sampler the levels that diffusers visits.
func (s *Scheduler) plan(op string, sampler *Sampler, steps int) {
	sampler.levels = append(s.levels(op, steps), clean)
	sampler.fractional = slices.ContainsFunc(sampler.levels, func(l level) bool { return l.t != math.Floor(l.t) }) || sampler.churn > 0
	if s.class.method != "ddim" && s.class.method != "plms" {
		return
	}
	// In diffusers these two end each step Steps/steps timesteps on, even if the next step starts elsewhere.
	end := clean
	if !s.config.EndClean {
		end = s.schedule.levelAt(0)
	}
	for _, from := range sampler.levels[:steps] {
		to := end
		if t := from.t - float64(s.config.Steps/steps); t >= 0 {
			to = s.schedule.levelAt(t)
		}
		sampler.landings = append(sampler.landings, to)
	}
}

// timesteps returns those of the configuration's spacing.
func (s *Scheduler) timesteps(op string, n int) (timesteps []float64) {
	total, spare := s.config.Steps, 0
	// diffusers' DPM-Solver spaces n+1 timesteps, and leaves out the last.
	if s.class.method == "dpmsolver" {
		spare = 1
	}
	switch {
	case s.config.Spacing == "trailing":
		timesteps = trailing(total, n)
	case s.config.Spacing == "leading":
		timesteps = leading(total, n+spare, s.config.Offset)[:n]
	case n+spare == 1: // as NumPy's linspace
		timesteps = []float64{0}
	case s.inRatios():
		timesteps = spaced(n, func(i int) float64 { return float64((total-1)*(n-1-i)) / float64(n-1) })
	default:
		timesteps = linspace(total, n+spare)[:n]
	}
	if timesteps[0] >= float64(total) || len(slices.Compact(slices.Clone(timesteps))) < n {
		panic(ops.Errorf(op, "cannot fit %d steps into %d timesteps with %s spacing; take fewer", n, total, s.config.Spacing))
	}
	return timesteps
}

// levels returns where each of n steps starts.
func (s *Scheduler) levels(op string, n int) (levels []level) {
	timesteps := s.timesteps(op, n)
	if !s.inRatios() && s.class.method != "dpmsolver" {
		for _, t := range timesteps {
			levels = append(levels, s.schedule.levelAt(t))
		}
		return levels
	}
	table := s.schedule.Sigmas()
	if last := len(table) - 1; math.IsInf(table[last], 1) {
		table[last] = math.Sqrt(1<<24 - 1) // these classes keep an ᾱ of 2⁻²⁴
	}
	ratios := spaced(n, func(i int) float64 {
		t := timesteps[i]
		return lerp(table[int(t)], table[int(math.Ceil(t))], t-math.Floor(t))
	})
	if s.config.Karras {
		timesteps, ratios = s.karras(table, ratios)
	}
	for i, ratio := range ratios {
		levels = append(levels, level{timesteps[i], 1 / math.Hypot(1, ratio), ratio / math.Hypot(1, ratio)})
	}
	return levels
}

// karras replaces the usual noise ratios by as many with Karras's spacing, and finds their timesteps
// in table, which has the ratio at each whole timestep.
func (s *Scheduler) karras(table, usual []float64) (timesteps, ratios []float64) {
	n, high, low := len(usual), usual[0], usual[len(usual)-1]
	if s.class.method == "dpmsolver" {
		high, low = table[len(table)-1], table[0]
	}
	ratios = karrasRatios(high, low, n)
	return spaced(n, func(i int) float64 {
		t := timestepIn(table, ratios[i])
		switch {
		case s.class.method != "dpmsolver":
			return t
		case s.config.BetaShape == "squaredcos_cap_v2":
			// The first timestep is an integer but for rounding, and must not fall to the one below.
			return math.Floor(t + 1e-6)
		}
		return math.RoundToEven(t)
	}), ratios
}
