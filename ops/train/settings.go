package train

import (
	"fmt"
	"maps"
	"slices"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

// optimizerSettings are an optimizer's type, and the settings of its parameters. They are
// empty for an optimizer that is not Configurable, and in format 1.
type optimizerSettings struct {
	Type   string
	Groups []settingsGroup
}

type settingsGroup struct {
	Params   []string
	Settings map[string]float64
}

func (t *Trainer) settings() (s optimizerSettings) {
	optimizer, ok := t.config.Optimizer.(optim.Configurable)
	if !ok {
		return s
	}
	s.Type = fields.TypeName(optimizer)
	for _, p := range nn.NamedParams(t.config.Model) {
		values := optimizer.Settings(p.Tensor)
		if values == nil {
			continue
		}
		at := slices.IndexFunc(s.Groups, func(g settingsGroup) bool { return maps.Equal(g.Settings, values) })
		if at < 0 {
			at, s.Groups = len(s.Groups), append(s.Groups, settingsGroup{Settings: maps.Clone(values)})
		}
		s.Groups[at].Params = append(s.Groups[at].Params, p.Name)
	}
	return s
}

func (t *Trainer) applySettings(s optimizerSettings) error {
	if s.Type == "" {
		return nil
	}
	optimizer, ok := t.config.Optimizer.(optim.Configurable)
	if own := fields.TypeName(t.config.Optimizer); !ok || own != s.Type {
		return fmt.Errorf("holds the state of the optimizer %s, not %s; nn.Load reads the weights alone", s.Type, own)
	}
	params, settings := nn.State(t.config.Model), map[*ops.Tensor]map[string]float64{}
	for _, g := range s.Groups {
		for _, name := range g.Params {
			if p := params[name]; p != nil {
				settings[p] = g.Settings
			}
		}
	}
	return optimizer.SetSettings(settings)
}
