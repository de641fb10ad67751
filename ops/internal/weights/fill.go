package weights

import (
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strings"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/fields"
)

// Mismatch is nn.Mismatch, which documents it.
type Mismatch struct{ Missing, Extra, Misfits []string }

// A value is a tensor on its way into a model, from a file or from memory.
type value struct {
	shape []int
	dtype ops.DType
	// pieces and check are as in array.Stored.
	pieces func(use func(first int, piece *ops.Tensor)) error
	check  func() error
}

func inMemory(t *ops.Tensor) value {
	whole := func(use func(int, *ops.Tensor)) error {
		use(0, t)
		return nil
	}
	return value{t.Shape(), t.DType(), whole, func() error { return nil }}
}

// Fill streams the files' tensors into a model, in the naming that matches most of them, and
// remembers their names for [Named]. It reports whether it changed the model: not if nothing
// matches, nor, when strict, if anything does not. If model is no model, it panics with an error that names op.
func Fill(op string, model any, files *Files, strict bool) (m Mismatch, filled bool, err error) {
	state := map[string]value{}
	for name, stored := range files.Arrays {
		state[name] = value{stored.Shape, stored.DType(), stored.Pieces, stored.Check}
	}
	nodes := stateOf(op, model)
	p := bestPlan(model, nodes, state)
	if filled, err = p.run(strict); filled {
		remember(model, nodes, p.naming, p.names)
	}
	return p.Mismatch, filled, err
}

// FillFromMemory is a strict [Fill] from tensors, whose names it does not remember.
func FillFromMemory(op string, model any, tensors map[string]*ops.Tensor) (m Mismatch, filled bool) {
	state := map[string]value{}
	for name, t := range tensors {
		if t != nil {
			state[name] = inMemory(t)
		}
	}
	p := bestPlan(model, stateOf(op, model), state)
	// Only reading a file can fail, and these tensors are in memory.
	filled, _ = p.run(true)
	return p.Mismatch, filled
}

// A plan pairs the slots of a model, in one naming, with the values of a state.
type plan struct {
	Mismatch
	naming int
	slots  []*slot
	state  map[string]value
	names  map[string][]string // the state's names of each slot that it has, by the slot's first
}

func bestPlan(model any, nodes []*fields.Node, state map[string]value) (best *plan) {
	find := finder(state)
	for i, naming := range namingsOf(model) {
		p := &plan{naming: i, slots: naming.slots(nodes), state: state, names: map[string][]string{}}
		if p.pair(find, naming); best == nil || len(p.Extra) < len(best.Extra) {
			best = p
		}
	}
	return best
}

func (p *plan) pair(find func(string) string, naming Naming) {
	unused := maps.Clone(p.state)
	for _, s := range p.slots {
		for _, name := range s.Names {
			if _, ok := unused[find(name)]; ok {
				p.names[s.Names[0]] = append(p.names[s.Names[0]], find(name))
				delete(unused, find(name))
			}
		}
		// Batch norms had no such counter before PyTorch 0.4.1, and nothing computes with it.
		if p.names[s.Names[0]] == nil && !strings.HasSuffix(s.Names[0], "num_batches_tracked") {
			p.Missing = append(p.Missing, s.Names[0])
		}
	}
	p.Extra = slices.Sorted(maps.Keys(unused))
	if naming.Ignored != nil {
		p.Extra = slices.DeleteFunc(p.Extra, naming.Ignored.MatchString)
	}
}

// run finds every fault before it writes anything, so that a failure leaves the model as it was.
func (p *plan) run(strict bool) (filled bool, err error) {
	var fitting []*slot
	for _, s := range p.slots {
		interrupt.Poll()
		misfit, err := p.misfit(s)
		switch {
		case err != nil:
			return false, err
		case misfit != "":
			p.Misfits = append(p.Misfits, misfit)
		case p.names[s.Names[0]] != nil:
			fitting = append(fitting, s)
		}
	}
	if len(p.Missing)+len(p.Extra)+len(p.Misfits) > 0 && (strict || len(fitting) == 0) {
		return false, nil
	}
	// Expanded views cannot be written to. They need not be, since misfit has checked that they equal the file's values.
	fitting = slices.DeleteFunc(fitting, func(s *slot) bool { return isExpanded(s.View) })
	for _, s := range fitting {
		interrupt.Poll()
		if err := p.state[p.names[s.Names[0]][0]].check(); err != nil {
			return false, err
		}
	}
	for _, s := range fitting {
		if isBlank() { // only a loader's new model may be interrupted half filled, as it is then thrown away
			interrupt.Poll()
		}
		if err := p.state[p.names[s.Names[0]][0]].copyTo(s.View); err != nil {
			return false, fmt.Errorf("%w; the model is only partly loaded", err)
		}
	}
	return true, nil
}

// misfit says why the state's values cannot go into a slot, or returns "".
func (p *plan) misfit(s *slot) (string, error) {
	names := p.names[s.Names[0]]
	for i, name := range names {
		var rival value
		var complaint string
		switch v := p.state[name]; {
		case !slices.Equal(v.shape, s.View.Shape()):
			return fmt.Sprintf("%s is %v, not %v", name, v.shape, s.View.Shape()), nil
		case v.dtype.IsFloat() != s.View.DType().IsFloat():
			return fmt.Sprintf("%s is %v, not %v", name, v.dtype, s.View.DType()), nil
		case isExpanded(s.View):
			rival, complaint = inMemory(s.View), name+" differs, and is an expanded tensor in the model, which must Clone it"
		case i > 0:
			rival, complaint = p.state[names[0]], fmt.Sprintf("%s differs from %s, which the model ties it to", name, names[0])
		default:
			continue
		}
		if same, err := sameValues(p.state[name], rival, s.View.DType()); !same {
			return complaint, err
		}
	}
	return "", nil
}

// sameValues compares hashes, so that neither value has to be whole in memory.
func sameValues(a, b value, dtype ops.DType) (bool, error) {
	var hashes [2]maphash.Hash
	hashes[1].SetSeed(hashes[0].Seed())
	for i, v := range []value{a, b} {
		if err := v.pieces(func(_ int, piece *ops.Tensor) { hashes[i].Write(piece.Detach().To(dtype).Bytes()) }); err != nil {
			return false, err
		}
	}
	return hashes[0].Sum64() == hashes[1].Sum64(), nil
}

func (v value) copyTo(target *ops.Tensor) error {
	return v.pieces(func(first int, piece *ops.Tensor) {
		rows := target
		if piece.Len() < target.Len() {
			rows = target.Slice(0, first, first+piece.Dim(0))
		}
		ops.NoGrad(func() { rows.CopyFrom(piece) })
	})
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
