package nn

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/checkpoint"
	"kiln/ops/internal/fields"
)

// Save writes a model's parameters and buffers to a safetensors file that
// PyTorch opens, with its field Config if it has one. The file is replaced
// whole or not at all.
func Save(path string, model any) error { return checkpoint.Write(path, model, State(model), nil) }

// SaveBFloat16 is Save with the parameters rounded to bfloat16, for a file of half the size.
func SaveBFloat16(path string, model any) error {
	state := State(model)
	for name, t := range state {
		if t.IsParameter() {
			state[name] = t.Detach().To(ops.BFloat16)
		}
	}
	return checkpoint.Write(path, model, state, nil)
}

// Load is LoadState from a safetensors file: one of kiln's checkpoints, or a
// PyTorch state dict.
func Load(path string, model any) error {
	_, err := loadFile(path, model, true)
	return err
}

// LoadPartial is like Load, but loads what fits and returns what did not.
func LoadPartial(path string, model any) (*Mismatch, error) { return loadFile(path, model, false) }

func loadFile(path string, model any, strict bool) (*Mismatch, error) {
	tensors, _, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	mismatch, err := load(model, checkpoint.Weights(tensors), strict)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return mismatch, nil
}

// LoadState copies state into a model by name. If any name or shape does not
// match it returns a *Mismatch and changes nothing. Names match whatever their
// case and underscores, a shared tensor under any of its names, and the prefixes
// that torch.compile and DataParallel add are ignored.
func LoadState(model any, state map[string]*ops.Tensor) error {
	_, err := load(model, state, true)
	return err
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

func load(model any, state map[string]*ops.Tensor, strict bool) (*Mismatch, error) {
	sources, m := match(fields.Walk("nn.LoadState", model).Tensors(), state)
	if len(m.Missing)+len(m.Extra)+len(m.Misfits) > 0 && (strict || len(sources) == 0) {
		return nil, m
	}
	ops.NoGrad(func() {
		for target, source := range sources {
			if !isExpanded(target) { // which match has found equal
				target.CopyFrom(source)
			}
		}
	})
	return m, nil
}

// match pairs each tensor of a model with the one of state that it takes.
func match(nodes []*fields.Node, state map[string]*ops.Tensor) (map[*ops.Tensor]*ops.Tensor, *Mismatch) {
	nodes = slices.DeleteFunc(nodes, func(n *fields.Node) bool { return !isState(n.Tensor) })
	unused, loose := maps.Clone(state), map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(state)) {
		loose[looseName(name)] = name
	}
	sources, found, m := map[*ops.Tensor]*ops.Tensor{}, map[*ops.Tensor]bool{}, &Mismatch{}
	for _, node := range nodes {
		name := node.Path
		if state[name] == nil {
			name = loose[looseName(name)]
		}
		source, target := unused[name], node.Tensor
		if source == nil {
			continue
		}
		delete(unused, name)
		found[target] = true
		switch earlier := sources[target]; {
		case !slices.Equal(source.Shape(), target.Shape()):
			m.Misfits = append(m.Misfits, fmt.Sprintf("%s is %v, not %v", name, source.Shape(), target.Shape()))
		case source.DType().IsFloat() != target.DType().IsFloat():
			m.Misfits = append(m.Misfits, fmt.Sprintf("%s is %v, not %v", name, source.DType(), target.DType()))
		case isExpanded(target) && !slices.Equal(source.To(target.DType()).Bytes(), target.Bytes()):
			m.Misfits = append(m.Misfits, name+" differs, and is an expanded tensor in the model, which must Clone it")
		case earlier != nil && !slices.Equal(earlier.Bytes(), source.Bytes()):
			m.Misfits = append(m.Misfits, fmt.Sprintf("%s differs from %s, which the model ties it to", name, node.First.Path))
		default:
			sources[target] = source
		}
	}
	for _, node := range nodes {
		if node.First == nil && !found[node.Tensor] {
			m.Missing = append(m.Missing, node.Path)
		}
	}
	m.Extra = slices.Sorted(maps.Keys(unused))
	return sources, m
}

// isExpanded reports whether elements of t share memory, so that it cannot be written.
func isExpanded(t *ops.Tensor) bool {
	for axis, stride := range t.Strides() {
		if stride == 0 && t.Dim(axis) > 1 {
			return true
		}
	}
	return false
}

func looseName(name string) string {
	name = strings.TrimPrefix(strings.ReplaceAll(name, "_orig_mod.", ""), "module.")
	return strings.ToLower(strings.ReplaceAll(name, "_", ""))
}
