package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// A Recording holds what each layer of a model computed.
type Recording struct {
	// Layers are in the order of their calls.
	Layers []*Recorded
}

// Recorded is one call of a layer.
type Recorded struct {
	// Name is the layer's field path, with "#2" for its second call, and so on.
	// The model itself is named by its type.
	Name, Type string
	// Output is a copy of the layer's output, and Grad of that output's gradient,
	// once a Backward has reached it.
	Output, Grad *ops.Tensor

	attention *attended
}

// Record runs f, which calls model, and keeps the output of each layer. A
// Backward, in f or later, adds their gradients. Fused layers run unfused
// meanwhile. Given names, it keeps only those layers and the ones inside them.
func Record(model any, f func(), names ...string) *Recording {
	const op = "nn.Record"
	r := recorder{Recording: &Recording{}, only: names, calls: map[*call]*Recorded{}, counts: map[string]int{}}
	if model != nil {
		requireLayers(op, fields.Walk(op, model), names)
	}
	r.tracer = &tracer{enter: r.enter, exit: r.exit, op: r.op}
	defer layer.Unfuse()()
	r.tracer.trace(op, model, f)
	r.Layers = slices.DeleteFunc(r.Layers, func(l *Recorded) bool { return l.Output == nil })
	return r.Recording
}

func requireLayers(op string, root *fields.Node, names []string) {
	var known []string
	root.Each(func(n *fields.Node) {
		if n.Tensor == nil && n.Path != "" {
			known = append(known, n.Path)
		}
	})
	for _, name := range names {
		if !slices.Contains(known, name) {
			panic(unknownLayer(op, name, known))
		}
	}
}

func unknownLayer(op, name string, known []string) *ops.Error {
	const shown = 6
	shared := func(other string) (n int) {
		for n < min(len(name), len(other)) && name[n] == other[n] {
			n++
		}
		return n
	}
	slices.SortStableFunc(known, func(a, b string) int { return cmp.Compare(shared(b), shared(a)) })
	return ops.Errorf(op, "has no layer %q; the nearest names are %q", name, known[:min(len(known), shown)])
}

type recorder struct {
	*Recording
	tracer *tracer
	only   []string
	calls  map[*call]*Recorded
	counts map[string]int
}

func (r *recorder) add(name, kind string) *Recorded {
	within := func(prefix string) bool { return name == prefix || strings.HasPrefix(name, prefix+".") }
	if len(r.only) > 0 && !slices.ContainsFunc(r.only, within) {
		return nil
	}
	if r.counts[name]++; r.counts[name] > 1 {
		name = fmt.Sprintf("%s#%d", name, r.counts[name])
	}
	r.Layers = append(r.Layers, &Recorded{Name: name, Type: kind})
	return r.Layers[len(r.Layers)-1]
}

func (r *recorder) enter(c *call) { r.calls[c] = r.add(c.name, label(c.node.Value)) }

func (r *recorder) exit(c *call, output *ops.Tensor) {
	r.tracer.mu.Lock()
	entry := r.calls[c]
	r.tracer.mu.Unlock()
	if entry != nil {
		entry.keep(output)
	}
}

func (l *Recorded) keep(output *ops.Tensor) {
	l.Output = snapshot(output)
	if output.RequiresGrad() && !output.IsParameter() {
		output.OnGrad(func(g *ops.Tensor) { l.Grad = g })
	}
}

// op gives an attention to the layer that ran it, or if that has one already,
// or there is none, to an entry of its own.
func (r *recorder) op(c *call, event ops.OpEvent) {
	options, ok := event.Options.(ops.AttentionOptions)
	if !ok || event.Backward {
		return
	}
	entry := r.calls[c]
	if entry == nil || entry.attention != nil {
		name := "attention"
		if c != nil {
			name = fields.Join(c.node.Path, name)
		}
		if entry = r.add(name, event.Op); entry == nil {
			return
		}
		entry.keep(event.Outputs[0])
	}
	q, k := event.Inputs[0].Detach(), (*ops.Tensor)(nil)
	if event.Heads > 0 {
		parts := q.Reshape(q.Dim(0), q.Dim(1), 3, event.Heads, -1).Permute(2, 0, 3, 1, 4)
		q, k = parts.Select(0, 0), parts.Select(0, 1)
	} else {
		k = event.Inputs[1]
	}
	if options.Mask != nil {
		options.Mask = snapshot(options.Mask)
	}
	entry.attention = &attended{snapshot(q), snapshot(k), options}
}

func snapshot(t *ops.Tensor) *ops.Tensor {
	detached := t.Detach()
	defer ops.Discard(detached)
	return detached.Clone()
}

// attended is what an attention map is computed from, which is far smaller than the map.
type attended struct {
	q, k    *ops.Tensor
	options ops.AttentionOptions
}

// Attention returns the layer's attention weights, (B, heads, queries, keys),
// or nil if it ran no attention.
func (l *Recorded) Attention() *ops.Tensor {
	if l.attention == nil {
		return nil
	}
	q, k, o := l.attention.q.To(ops.Float32), l.attention.k.To(ops.Float32), l.attention.options
	var scores *ops.Tensor
	ops.WithModes(ops.Modes{Precision: ops.FP32}, func() { scores = ops.MatMul(q, k.Transpose(-2, -1)) })
	scores = scores.Scale(cmp.Or(o.Scale, 1/math.Sqrt(float64(q.Dim(-1)))))
	hidden := ops.Scalar(math.Inf(-1))
	if o.Mask != nil && o.Mask.DType() == ops.Bool {
		scores = ops.Where(o.Mask, scores, hidden)
	} else if o.Mask != nil {
		scores = scores.Add(o.Mask)
	}
	if o.Causal {
		lastSeen := ops.Arange(q.Dim(-2)).AddScalar(float64(o.Offset)).Unsqueeze(1)
		scores = ops.Where(ops.Arange(k.Dim(-2)).Le(lastSeen), scores, hidden)
	}
	// A query that sees no key has weights of zero.
	return ops.Where(scores.Eq(hidden), ops.Scalar(0), ops.Softmax(scores, -1))
}

// HasAttention reports whether the layer ran an attention.
func (l *Recorded) HasAttention() bool { return l.attention != nil }

// Names returns the name of each recorded call.
func (r *Recording) Names() []string {
	names := make([]string, len(r.Layers))
	for i, l := range r.Layers {
		names[i] = l.Name
	}
	return names
}

// Layer returns the call with the given name.
func (r *Recording) Layer(name string) *Recorded {
	names := r.Names()
	i := slices.Index(names, name)
	if i < 0 {
		panic(unknownLayer("nn.Recording", name, names))
	}
	return r.Layers[i]
}

// Activation returns the output of the named layer.
func (r *Recording) Activation(name string) *ops.Tensor { return r.Layer(name).Output }

// Gradient returns the gradient of the named layer's output.
func (r *Recording) Gradient(name string) *ops.Tensor {
	grad := r.Layer(name).Grad
	if grad == nil {
		panic(ops.Errorf("nn.Recording", "%s has no gradient: no Backward has reached its output", name))
	}
	return grad
}

// Attention returns the named layer's attention weights, (B, heads, queries, keys).
func (r *Recording) Attention(name string) *ops.Tensor {
	if l := r.Layer(name); l.HasAttention() {
		return l.Attention()
	}
	others := Recording{slices.DeleteFunc(slices.Clone(r.Layers), func(l *Recorded) bool { return !l.HasAttention() })}
	panic(ops.Errorf("nn.Recording", "%s ran no attention; the layers that did are %q", name, others.Names()))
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
