package nn

import (
	"fmt"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/hub"
	"kiln/ops/internal/weights"
)

// Save writes a model's parameters and buffers to a safetensors file that PyTorch opens,
// with its field Config if it has one. Tensors have the names and shapes that they were last
// loaded with, or else their field paths. The file is replaced whole or not at all.
func Save(path string, model any) error {
	return checkpoint.Write(path, model, weights.Named("nn.Save", model, (*ops.Tensor).Detach), nil)
}

// SaveBFloat16 is Save with the parameters rounded to bfloat16, for a file of half the size.
func SaveBFloat16(path string, model any) error {
	round := func(t *ops.Tensor) *ops.Tensor { return t.To(ops.BFloat16) }
	return checkpoint.Write(path, model, weights.Named("nn.SaveBFloat16", model, round), nil)
}

// Load is LoadState from a source: a file, a folder that save_pretrained wrote, or
// "hf://org/name[@revision][/path]". It reads safetensors and PyTorch's state dicts
// (.pt, .pth, .bin), whole or in shards, a few megabytes at a time.
func Load(source string, model any) error {
	_, err := load("nn.Load", source, model, true)
	return err
}

// LoadPartial is like Load, but loads what fits and returns what did not.
func LoadPartial(source string, model any) (*Mismatch, error) {
	return load("nn.LoadPartial", source, model, false)
}

func load(op, source string, model any, strict bool) (*Mismatch, error) {
	s, err := hub.Open(source)
	if err != nil {
		return nil, err
	}
	files, err := weights.Open(s)
	if err != nil {
		return nil, err
	}
	defer files.Close()
	mismatch, filled, err := weights.Fill(op, model, files, strict)
	switch {
	case err != nil:
		return nil, err
	case !filled:
		return nil, fmt.Errorf("%s: %w", source, (*Mismatch)(&mismatch))
	}
	return (*Mismatch)(&mismatch), nil
}

// LoadState copies state into a model by name. If any name or shape does not
// match it returns a *Mismatch and changes nothing. Names match whatever their
// case and underscores, a shared tensor under any of its names, and the prefixes
// that torch.compile and DataParallel add are ignored.
func LoadState(model any, state map[string]*ops.Tensor) error {
	if mismatch, filled := weights.FillFromMemory("nn.LoadState", model, state); !filled {
		return (*Mismatch)(&mismatch)
	}
	return nil
}

// A Mismatch lists the differences between a model and the state given to it.
type Mismatch struct {
	// Missing are in the model only, and Extra in the state only.
	Missing, Extra []string
	// Misfits are in both, with different shapes or types. Each says how.
	Misfits []string
}

// Error lists the names, the first few of each kind.
func (m *Mismatch) Error() string {
	const shown = 8
	var parts []string
	for i, names := range [][]string{m.Missing, m.Extra, m.Misfits} {
		if len(names) == 0 {
			continue
		}
		list := strings.Join(names[:min(len(names), shown)], ", ")
		if len(names) > shown {
			list += ", ..."
		}
		parts = append(parts, fmt.Sprintf("%d %s (%s)", len(names), []string{"missing", "extra", "misfitting"}[i], list))
	}
	if parts == nil {
		return "all tensors match the model"
	}
	return "the tensors do not match the model: " + strings.Join(parts, "; ")
}
