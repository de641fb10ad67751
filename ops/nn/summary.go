package nn

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// A ModelSummary is what one forward pass of a model does, layer by layer.
type ModelSummary struct {
	// Layers are in the order of their calls, the model itself first.
	Layers []LayerSummary
	// Params counts the values in all parameters, and Trainable in those not frozen.
	Params, Trainable int
	FLOPs             int64
	// ParamBytes is the memory of the parameters, and ActivationBytes of the
	// outputs of the innermost layers.
	ParamBytes, ActivationBytes int64
}

// A LayerSummary is one call of a layer. Its counts include the layers inside it.
// A parameter that lies beside layers, such as GPT-2's token table, has one for
// each op that reads it, with the op as its Type, and is counted at the first.
type LayerSummary struct {
	Name, Type string
	// Depth is 0 for the model, 1 for a layer that it calls, and so on.
	Depth int
	// Shape and Bytes are those of the output.
	Shape  []int
	Bytes  int64
	Params int
	FLOPs  int64
}

// Summary runs model.Forward(inputs...) and reports each layer's output shape,
// parameters, FLOPs and memory. It changes neither the model nor the random stream.
func Summary(model any, inputs ...any) *ModelSummary {
	const op = "nn.Summary"
	forward := bindForward(op, model, inputs)
	s := summarizer{rows: map[*call]int{}, counted: map[*ops.Tensor]bool{}}
	t := tracer{enter: s.enter, op: s.op}
	t.see = func(at site, x *ops.Tensor) {
		t.mu.Lock()
		defer t.mu.Unlock()
		if at.part == "output" {
			s.layers[s.rows[at.call]].setOutput(x)
		}
	}
	defer layer.Unfuse()()
	t.trace(fields.Walk(op, model), func() {
		ops.WithModes(ops.CurrentModes(), func() { layer.Infer(func() { layer.Call(model, forward) }) })
	})
	summary := &ModelSummary{Layers: s.layers}
	summary.total(Params(model))
	return summary
}

// A summarizer makes a summary's rows as the model runs.
type summarizer struct {
	layers  []LayerSummary
	rows    map[*call]int
	counted map[*ops.Tensor]bool // the parameters beside layers that have had a row
}

func (s *summarizer) enter(c *call) {
	s.rows[c] = len(s.layers)
	s.layers = append(s.layers, LayerSummary{Name: c.name, Type: label(c.node.Value), Depth: c.depth, Params: countParams(c.node)})
}

func (s *summarizer) op(c *call, event ops.OpEvent) {
	if c == nil {
		return
	}
	for outer := c; outer != nil; outer = outer.parent {
		s.layers[s.rows[outer]].FLOPs += event.FLOPs
	}
	row := LayerSummary{Type: event.Op, Depth: c.depth + 1, FLOPs: event.FLOPs}
	for _, p := range paramsBesideLayers(c.node) {
		if slices.ContainsFunc(event.Inputs, func(x *ops.Tensor) bool { return sameMemory(x, p.Tensor) }) {
			row.Name = cmp.Or(row.Name, p.Path)
			if !s.counted[p.Tensor] {
				row.Params += countParams(p)
				s.counted[p.Tensor] = p.First == nil
			}
		}
	}
	if row.Name != "" && len(event.Outputs) > 0 {
		row.setOutput(event.Outputs[0])
		s.layers = append(s.layers, row)
	}
}

// paramsBesideLayers returns the parameters that a layer holds beside other layers, and not in them.
func paramsBesideLayers(parent *fields.Node) (beside []*fields.Node) {
	hasLayers := false
	for pending := slices.Clone(parent.Children); len(pending) > 0; pending = pending[1:] {
		switch n := pending[0]; {
		case n.Tensor != nil && n.Tensor.IsParameter():
			beside = append(beside, n)
		case n.IsLayer():
			hasLayers = true
		default:
			pending = append(pending, n.Children...)
		}
	}
	if !hasLayers {
		return nil
	}
	return beside
}

func sameMemory(a, b *ops.Tensor) bool {
	first, _ := a.Storage()
	second, _ := b.Storage()
	return first == second
}

func (l *LayerSummary) setOutput(y *ops.Tensor) { l.Shape, l.Bytes = y.Shape(), byteCount(y) }

func (s *ModelSummary) total(params []*ops.Tensor) {
	for _, p := range params {
		s.Params += p.Len()
		s.ParamBytes += byteCount(p)
		if p.RequiresGrad() {
			s.Trainable += p.Len()
		}
	}
	s.FLOPs = s.Layers[0].FLOPs
	for i, l := range s.Layers {
		if i+1 == len(s.Layers) || s.Layers[i+1].Depth <= l.Depth {
			s.ActivationBytes += l.Bytes
		}
	}
}

func byteCount(t *ops.Tensor) int64 {
	return int64(t.Len() * t.DType().Size())
}

// bindForward returns a call of model.Forward on inputs, which gives its first tensor.
func bindForward(op string, model any, inputs []any) func() *ops.Tensor {
	if !fields.Walk(op, model).IsLayer() || !reflect.ValueOf(model).MethodByName("Forward").IsValid() {
		panic(ops.Errorf(op, "needs a model with a Forward method, got %T; if the method has a pointer receiver, pass a pointer", model))
	}
	method := reflect.ValueOf(model).MethodByName("Forward")
	signature := method.Type()
	fixed := signature.NumIn()
	if signature.IsVariadic() {
		fixed--
	}
	if len(inputs) < fixed || len(inputs) > fixed && !signature.IsVariadic() {
		panic(ops.Errorf(op, "Forward is a %v, got %d inputs", signature, len(inputs)))
	}
	args := make([]reflect.Value, len(inputs))
	for i, input := range inputs {
		want := signature.In(min(i, signature.NumIn()-1))
		if i >= fixed {
			want = want.Elem()
		}
		if args[i] = reflect.ValueOf(input); input == nil {
			args[i] = reflect.Zero(want)
		} else if !args[i].Type().AssignableTo(want) {
			panic(ops.Errorf(op, "Forward needs a %v as input %d, got %T", want, i, input))
		}
	}
	return func() *ops.Tensor {
		var outputs []any
		for _, v := range method.Call(args) {
			outputs = append(outputs, v.Interface())
		}
		return firstTensor(outputs)
	}
}

// String is the table of layers, and the totals.
func (s *ModelSummary) String() string {
	rows := [][]string{{"layer", "type", "output", "parameters", "FLOPs", "memory"}}
	for _, l := range s.Layers {
		rows = append(rows, []string{strings.Repeat("  ", l.Depth) + l.Name, l.Type, fmt.Sprint(l.Shape),
			table.Count(l.Params), table.FLOPs(l.FLOPs), table.Bytes(l.Bytes)})
	}
	return fmt.Sprintf("%s\n\n%s parameters (%s trainable, %s), %s FLOPs, %s of activations", table.Format(3, rows),
		table.Count(s.Params), table.Count(s.Trainable), table.Bytes(s.ParamBytes), table.FLOPs(s.FLOPs), table.Bytes(s.ActivationBytes))
}
