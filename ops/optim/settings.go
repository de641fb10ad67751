package optim

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/option"
)

// An Option changes a setting of an optimizer or of one of its groups.
type Option struct {
	name  string
	apply func(*settings)
}

type settings struct {
	rateScale, weightDecay      float64
	beta1, beta2, eps, momentum float64
	nesterov, matchAdamW        bool
}

// WeightDecay sets the decay. The default is 0.01 for AdamW, 0 for SGD and 0.1 for Muon.
func WeightDecay(decay float64) Option {
	requireRange("optim.WeightDecay", "a decay", decay, math.Inf(1))
	return Option{"WeightDecay", func(s *settings) { s.weightDecay = decay }}
}

// RateScale makes a group's learning rate this multiple of the optimizer's.
func RateScale(scale float64) Option {
	requireRange("optim.RateScale", "a scale", scale, math.Inf(1))
	return Option{"RateScale", func(s *settings) { s.rateScale = scale }}
}

// Betas sets how slowly AdamW's two moments change. The defaults are 0.9 and 0.999.
func Betas(beta1, beta2 float64) Option {
	requireRange("optim.Betas", "beta1", beta1, 1)
	requireRange("optim.Betas", "beta2", beta2, 1)
	return Option{"Betas", func(s *settings) { s.beta1, s.beta2 = beta1, beta2 }}
}

// Eps sets what AdamW adds to its denominator. The default is 1e-8.
func Eps(eps float64) Option {
	requireRange("optim.Eps", "an epsilon", eps, math.Inf(1))
	return Option{"Eps", func(s *settings) { s.eps = eps }}
}

// Momentum sets the momentum. The default is none for SGD, and 0.95 for Muon.
func Momentum(momentum float64) Option {
	requireRange("optim.Momentum", "a momentum", momentum, 1)
	return Option{"Momentum", func(s *settings) { s.momentum = momentum }}
}

// Nesterov makes SGD's momentum Nesterov's.
func Nesterov() Option { return Option{"Nesterov", func(s *settings) { s.nesterov = true }} }

// MatchAdamW scales Muon's updates to the size of AdamW's, so that rates tuned for AdamW carry over.
// It is PyTorch's adjust_lr_fn="match_rms_adamw".
func MatchAdamW() Option { return Option{"MatchAdamW", func(s *settings) { s.matchAdamW = true }} }

func (s settings) with(op, allowed string, options []Option) settings {
	for _, o := range options {
		option.Require(op, allowed, o.name)
		o.apply(&s)
	}
	return s
}

// set applies options to every group, and to those added later.
func (o *grouped) set(op, allowed string, options []Option) {
	o.defaults = o.defaults.with(op, allowed, options)
	o.regroup(func(_ *ops.Tensor, old settings) settings { return old.with(op, allowed, options) })
}

// regroup gives each parameter new settings, and keeps the state that those still use.
func (o *grouped) regroup(change func(p *ops.Tensor, old settings) settings) {
	var groups []*group
	for _, old := range o.groups {
		first := len(groups)
		for i, p := range old.params {
			s := change(p, old.settings)
			at := slices.IndexFunc(groups[first:], func(g *group) bool { return g.settings == s })
			if at < 0 {
				at, groups = len(groups)-first, append(groups, newGroup(s, old.adam()))
			}
			if o.sharding.dropped[p] {
				groups[first+at].addStateless(p)
			} else {
				groups[first+at].add(p, old.stateOf(i))
			}
		}
	}
	o.groups = groups
}

// Settings returns the settings of param, by name, without those that are 0. A switch that is on is 1.
func (o *grouped) Settings(param *ops.Tensor) map[string]float64 {
	for _, g := range o.groups {
		if slices.Contains(g.params, param) {
			return g.byName()
		}
	}
	return nil
}

// SetSettings gives parameters what Settings once returned. Set is the simpler way to change a setting.
func (o *grouped) SetSettings(named map[*ops.Tensor]map[string]float64) error {
	parsed := map[*ops.Tensor]settings{}
	for p, values := range named {
		s, err := settingsOf(values)
		if err != nil {
			return err
		}
		parsed[p] = s
	}
	o.regroup(func(p *ops.Tensor, old settings) settings {
		if s, ok := parsed[p]; ok {
			return s
		}
		return old
	})
	return nil
}

func (s settings) byName() map[string]float64 {
	on := map[bool]float64{true: 1}
	values := map[string]float64{
		"rate_scale": s.rateScale, "weight_decay": s.weightDecay, "beta1": s.beta1, "beta2": s.beta2, "eps": s.eps,
		"momentum": s.momentum, "nesterov": on[s.nesterov], "match_adamw": on[s.matchAdamW],
	}
	maps.DeleteFunc(values, func(_ string, value float64) bool { return value == 0 })
	return values
}

func settingsOf(v map[string]float64) (settings, error) {
	s := settings{v["rate_scale"], v["weight_decay"], v["beta1"], v["beta2"], v["eps"], v["momentum"], v["nesterov"] == 1, v["match_adamw"] == 1}
	known := s.byName()
	for name, value := range v {
		if value != known[name] || value < 0 || math.IsInf(value, 0) {
			return s, fmt.Errorf("an optimizer cannot have a %q of %v", name, value)
		}
	}
	if max(s.beta1, s.beta2, s.momentum) >= 1 {
		return s, fmt.Errorf("an optimizer's betas and momentum must be below 1, got %v", v)
	}
	return s, nil
}
