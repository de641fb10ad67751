package nn

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// A Recording holds what each layer of a model computed.
type Recording struct {
	// Layers are in the order of their calls. Parts that were asked for by name are among them.
	Layers []*Recorded

	// withParts is Layers with all the parts of their attentions, or nil in a saved session of format 1.
	withParts []*Recorded
}

func (r *Recording) entries() []*Recorded {
	if r.withParts == nil {
		return r.Layers
	}
	return r.withParts
}

// Recorded is one call of a layer, or one part of a call.
type Recorded struct {
	// Name is the layer's field path, with "#2" for its second call, and so on,
	// and then the part, as in ":heads". The model itself is named by its type.
	Name, Type string
	// Output is a copy of the layer's output, and Grad of that output's gradient,
	// once a Backward has reached it.
	Output, Grad *ops.Tensor

	attention *attended
}

// Record runs f, which calls model, and keeps the output of each layer and the parts of
// its attention. A Backward, in f or later, adds their gradients. Fused layers run
// unfused meanwhile.
//
// Given names or patterns, as for [Intervene], it keeps only those layers and the ones
// inside them. A name with a part, such as "blocks.*:output" or "fc:input", keeps only that.
func Record(model any, f func(), names ...string) *Recording {
	const op = "nn.Record"
	requireFunction(op, f != nil)
	root := walkOptional(op, model)
	r := recorder{Recording: &Recording{}, calls: map[*call]*Recorded{}, extras: map[string]int{}}
	for _, name := range names {
		r.only = append(r.only, newSelector(op, root, name, withInner))
	}
	t := tracer{enter: r.enter, edit: r.separate, see: r.see, needsWeights: r.asksFor, attended: r.attended}
	defer layer.Unfuse()()
	t.trace(root, f)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Layers = slices.DeleteFunc(r.Layers, func(l *Recorded) bool { return l.Output == nil })
	r.withParts = slices.DeleteFunc(r.withParts, func(l *Recorded) bool { return l.Output == nil && !strings.HasPrefix(l.Type, "weights") })
	return r.Recording
}

type recorder struct {
	*Recording
	only []*selector // none means all

	mu     sync.Mutex
	calls  map[*call]*Recorded
	extras map[string]int // counts the entries that attentions have to themselves, by name
}

// keepsWhole reports whether c is recorded with its output and its attention.
func (r *recorder) keepsWhole(c *call) bool {
	return len(r.only) == 0 || slices.ContainsFunc(r.only, func(s *selector) bool { return s.part == nil && s.matchesCall(c) })
}

// asksFor reports whether a name was given with this site's part.
func (r *recorder) asksFor(at site) bool {
	return slices.ContainsFunc(r.only, func(s *selector) bool { return s.part != nil && s.matches(at) })
}

func (r *recorder) keepsPart(at site) bool {
	return r.asksFor(at) || isAttentionPart(at.part) && r.keepsWhole(at.call)
}

// add makes an entry. One that is not listed can be found by name, but is not among Layers.
func (r *recorder) add(name address, kind string, listed bool) *Recorded {
	r.mu.Lock()
	defer r.mu.Unlock()
	entry := &Recorded{Name: name.String(), Type: kind}
	if r.withParts = append(r.withParts, entry); listed {
		r.Layers = append(r.Layers, entry)
	}
	return entry
}

// enter gives a call its place in the list before those of the layers inside it.
func (r *recorder) enter(c *call) {
	if output := (site{c, "output"}); r.keepsWhole(c) || r.asksFor(output) {
		entry := r.add(output.address(), label(c.node.Value), true)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.calls[c] = entry
	}
}

func (r *recorder) entryOf(c *call) *Recorded {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.calls[c]
}

// separate gives a part a view of its own, whose gradient has nothing from the tensor's other uses.
func (r *recorder) separate(at site, x *ops.Tensor) *ops.Tensor {
	if at.part != "output" && r.keepsPart(at) {
		return x.To(x.DType())
	}
	return x
}

func (r *recorder) see(at site, x *ops.Tensor) {
	if at.part == "output" {
		if entry := r.entryOf(at.call); entry != nil {
			entry.keep(x)
		}
	} else if r.keepsPart(at) {
		r.add(at.address(), at.part, r.asksFor(at)).keep(x)
	}
}

func (l *Recorded) keep(output *ops.Tensor) {
	l.Output = snapshot(output)
	if output.RequiresGrad() && !output.IsParameter() {
		output.OnGrad(func(g *ops.Tensor) { l.Grad = g })
	}
}

// attended gives an attention to the layer that ran it, or if that has one already,
// or there is none, to an entry of its own.
func (r *recorder) attended(weights site, a attended, heads *ops.Tensor) {
	if !r.keepsWhole(weights.call) {
		return
	}
	kept := func(part string) *ops.Tensor {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.find(site{weights.call, strings.Replace(weights.part, "weights", part, 1)}.address().String()).Output
	}
	if a.q, a.k = kept("queries"), kept("keys"); a.options.Mask != nil {
		a.options.Mask = snapshot(a.options.Mask)
	}
	if a.weights != nil {
		a.weights = kept("weights")
	} else {
		r.add(weights.address(), weights.part, false).attention = &a
	}
	entry := r.entryOf(weights.call)
	if entry == nil || entry.attention != nil {
		name := fields.Join(weights.node.Path, "attention")
		r.mu.Lock()
		r.extras[name]++
		number := r.extras[name]
		r.mu.Unlock()
		entry = r.add(address{name, number, "output"}, "Attention", true)
		entry.keep(heads)
	}
	entry.attention = &a
}

func snapshot(t *ops.Tensor) *ops.Tensor { return t.Detach().Clone() }

// Attention returns the layer's attention weights, (B, heads, queries, keys),
// or nil if it ran no attention.
func (l *Recorded) Attention() *ops.Tensor {
	switch a := l.attention; {
	case a == nil:
		return nil
	case a.weights != nil:
		return a.weights
	default:
		return ops.AttentionWeights(a.q, a.k, a.options)
	}
}

// HasAttention reports whether the layer ran an attention.
func (l *Recorded) HasAttention() bool { return l.attention != nil }

// Names returns the name of each of Layers.
func (r *Recording) Names() []string { return namesOf(r.Layers) }

func namesOf(entries []*Recorded) []string {
	names := make([]string, len(entries))
	for i, l := range entries {
		names[i] = l.Name
	}
	return names
}

// find returns nil if nothing has the name. The latest entries are the likeliest.
func (r *Recording) find(name string) *Recorded {
	for _, l := range slices.Backward(r.entries()) {
		if l.Name == name {
			return l
		}
	}
	return nil
}

// lacks is the error for a name that the recording does not hold.
func (r *Recording) lacks(op, name string) *ops.Error {
	err := unknownName(op, "the recording holds no", name, namesOf(r.entries()))
	if part := parseAddress(name).part; partKind(part) == "input" {
		err.Message += fmt.Sprintf("; Record keeps an input only if it is given a name such as \"**:%s\"", part)
	}
	return err
}

// Layer returns the call, or the part of one, with the given name.
func (r *Recording) Layer(name string) *Recorded {
	l := r.find(parseAddress(name).String())
	switch {
	case l == nil:
		panic(r.lacks("nn.Recording", name))
	case l.Output == nil: // weights, which are computed when they are wanted
		return &Recorded{Name: l.Name, Type: l.Type, Output: l.Attention()}
	}
	return l
}

// Activation returns the output of the named layer, or the named part, such as "blocks.3:heads".
func (r *Recording) Activation(name string) *ops.Tensor { return r.Layer(name).Output }

// Gradient returns the gradient of the named layer's output, or of the named part.
func (r *Recording) Gradient(name string) *ops.Tensor {
	l := r.Layer(name)
	switch {
	case l.Grad != nil:
		return l.Grad
	case r.find(l.Name) != l:
		panic(ops.Errorf("nn.Recording", "%s has no gradient: give Record that name, so that the weights are computed in the run", name))
	}
	panic(ops.Errorf("nn.Recording", "%s has no gradient: no Backward has reached its output", name))
}

// Attention returns the named layer's attention weights, (B, heads, queries, keys).
func (r *Recording) Attention(name string) *ops.Tensor {
	if weights := name + ":weights"; r.find(parseAddress(weights).String()) != nil {
		return r.Activation(weights)
	}
	if l := r.Layer(name); l.HasAttention() {
		return l.Attention()
	}
	others := slices.DeleteFunc(slices.Clone(r.Layers), func(l *Recorded) bool { return !l.HasAttention() })
	panic(ops.Errorf("nn.Recording", "%s ran no attention; the layers that did are %q", name, namesOf(others)))
}

// Stack returns the activations that a pattern matches, in the order of their calls,
// along a new first axis. "blocks.*:weights" gives (layers, B, heads, queries, keys).
func (r *Recording) Stack(pattern string) *ops.Tensor {
	const op = "nn.Recording"
	s := newSelector(op, nil, pattern, layersOnly)
	var found []*ops.Tensor
	for _, name := range namesOf(r.entries()) {
		if at := parseAddress(name); s.matches(site{&call{node: &fields.Node{Path: at.layer}, number: at.number}, at.part}) {
			if found = append(found, r.Activation(name)); !slices.Equal(found[0].Shape(), found[len(found)-1].Shape()) {
				panic(ops.Errorf(op, "cannot stack %q: %s has shape %v, and the first %v", pattern, name, found[len(found)-1].Shape(), found[0].Shape()))
			}
		}
	}
	if found == nil {
		panic(r.lacks(op, pattern))
	}
	return ops.Stack(0, found...)
}

// String is a table of the statistics of each output and gradient.
func (r *Recording) String() string {
	rows := [][]string{{"layer", "type", "output", "mean", "std", "min", "max", "grad std", ""}}
	for _, l := range r.Layers {
		s, grad, flag := l.Output.Stats(), "", ""
		if l.Grad != nil {
			grad = fmt.Sprintf("%.3g", l.Grad.Stats().Std)
		}
		if s.NaNs+s.Infs > 0 {
			flag = fmt.Sprintf("%d NaN, %d Inf", s.NaNs, s.Infs)
		}
		row := []string{l.Name, l.Type, fmt.Sprint(l.Output.Shape())}
		for _, value := range []float64{s.Mean, s.Std, s.Min, s.Max} {
			row = append(row, fmt.Sprintf("%.3g", value))
		}
		rows = append(rows, append(row, grad, flag))
	}
	return table.Format(3, rows)
}
