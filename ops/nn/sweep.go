package nn

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/fields"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/table"
)

// Effects is what an edit does to a metric at each place of a sweep. It shows as a heat map.
type Effects struct {
	// Values is the metric under each edit: (names, size of the first swept axis, ...).
	// It is NaN beyond the size of a layer that is smaller than the others.
	Values *ops.Tensor
	// Baseline is the metric with no edit.
	Baseline float64
	// Names are the layers or parts, in the order in which they ran. Axes says what each swept axis is.
	Names, Axes []string
}

// Sweep tries an edit on each layer that its name matches, one at a time, and within a
// layer at each position along the given axes. metric runs the model and returns one number.
// It runs in evaluation mode, without gradients, and with the same random numbers each time.
// Only the numbers are kept, so a sweep needs the memory of one run.
//
//	nn.Sweep(gpt, logitDifference, nn.Patch("blocks.*:heads", clean), 1)     // layers by heads
//	nn.Sweep(gpt, logitDifference, nn.Patch("blocks.*", clean), 1)           // layers by positions
func Sweep(model any, metric func() *ops.Tensor, edit Edit, axes ...int) *Effects {
	const op = "nn.Sweep"
	requireFunction(op, metric != nil)
	root, run := fields.Walk(op, model), repeatable(metric)
	measure := func() float64 {
		y := run()
		if y == nil || y.Len() != 1 {
			panic(ops.Errorf(op, "the metric must return one number, got %v", shapeOrNil(y)))
		}
		return y.Item()
	}
	effects := &Effects{}
	sites := survey(op, root, edit, func() { effects.Baseline = measure() })
	shape := make([]int, len(axes))
	for _, s := range sites {
		effects.Names = append(effects.Names, s.String())
		for i, axis := range axes {
			if axis < -len(s.shape) || axis >= len(s.shape) {
				panic(ops.Errorf(op, "%s has shape %v, with no axis %d", s.address, s.shape, axis))
			}
			shape[i] = max(shape[i], s.size(axis))
		}
	}
	for _, axis := range axes {
		effects.Axes = append(effects.Axes, sites[0].axisName(axis))
	}
	var values []float32
	var try func(s surveyed, e Edit, depth int, exists bool)
	try = func(s surveyed, e Edit, depth int, exists bool) {
		if depth < len(axes) {
			for i := range shape[depth] {
				try(s, e.At(axes[depth], i), depth+1, exists && i < s.size(axes[depth]))
			}
			return
		}
		value := math.NaN()
		if interrupt.Poll(); exists {
			intervene(op, root, func() { value = measure() }, e)
		}
		values = append(values, float32(value))
	}
	for _, s := range sites {
		edit.name = s.exact()
		try(s, edit, 0, true)
	}
	effects.Values = ops.New(values, append([]int{len(sites)}, shape...)...)
	return effects
}

func shapeOrNil(t *ops.Tensor) any {
	if t == nil {
		return "nil"
	}
	return t.Shape()
}

// repeatable returns f as inference that draws the same random numbers each time.
func repeatable(f func() *ops.Tensor) func() *ops.Tensor {
	modes := ops.CurrentModes()
	return func() (y *ops.Tensor) {
		ops.WithModes(modes, func() { layer.Infer(func() { y = f() }) })
		return y
	}
}

// surveyed is a site that an edit matches, in whichever call it first applies.
type surveyed struct {
	address
	shape []int
}

// survey runs f, and returns the sites where edit would have applied.
func survey(op string, root *fields.Node, edit Edit, f func()) (sites []surveyed) {
	if edit.kind == editsMode {
		panic(ops.Errorf(op, "needs an edit of values or gradients, got %s", edit.op))
	}
	var mu sync.Mutex
	number := parseAddress(edit.name).number
	intervene(op, root, f, Edit{op: edit.op, name: edit.name, steps: edit.steps, kind: looks, look: func(at address, x *ops.Tensor) {
		mu.Lock()
		defer mu.Unlock()
		at.number = number
		if !slices.ContainsFunc(sites, func(s surveyed) bool { return s.address == at }) {
			sites = append(sites, surveyed{at, x.Shape()})
		}
	}})
	if sites == nil {
		panic(ops.Errorf(op, "%q did not run at any of the edit's steps", edit.name))
	}
	return sites
}

func (s surveyed) size(axis int) int { return s.shape[(axis+len(s.shape))%len(s.shape)] }

func (s surveyed) axisName(axis int) string {
	names := []string{"example", "head", "position", "feature"}
	if partKind(s.part) == "weights" {
		names = []string{"example", "head", "query", "key"}
	}
	if isAttentionPart(s.part) && len(s.shape) == len(names) {
		return names[(axis+len(names))%len(names)]
	}
	return fmt.Sprint("axis ", axis)
}

// Changes returns Values minus the Baseline as a matrix, and the name of each row. The last swept axis runs across.
func (e *Effects) Changes() (changes *ops.Tensor, rows []string) {
	rows, columns := e.Names, 1
	for axis := 1; axis < e.Values.Rank(); axis++ {
		if columns = e.Values.Dim(axis); axis == e.Values.Rank()-1 {
			break
		}
		var finer []string
		for _, row := range rows {
			for i := range columns {
				finer = append(finer, fmt.Sprintf("%s %d", row, i))
			}
		}
		rows = finer
	}
	return e.Values.AddScalar(-e.Baseline).Reshape(len(rows), columns), rows
}

// String lists the places with the largest effects.
func (e *Effects) String() string {
	const shown = 10
	values := e.Values.Floats()
	size := func(i int) float64 { return math.Abs(float64(values[i]) - e.Baseline) }
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(size(b), size(a)) })
	rows := [][]string{slices.Concat([]string{"layer"}, e.Axes, []string{"metric", "change"})}
	for _, i := range order[:min(len(order), shown)] {
		row, rest := []string{fmt.Sprintf("%.4g", values[i]), fmt.Sprintf("%+.4g", float64(values[i])-e.Baseline)}, i
		for axis := len(e.Axes); axis > 0; axis-- {
			row, rest = slices.Insert(row, 0, fmt.Sprint(rest%e.Values.Dim(axis))), rest/e.Values.Dim(axis)
		}
		rows = append(rows, slices.Insert(row, 0, e.Names[rest]))
	}
	return fmt.Sprintf("%s\n\nthe largest of %d effects on a metric of %.4g", table.Format(1, rows), len(values), e.Baseline)
}

// LogitLens returns what the model would predict if it stopped after each layer that name
// matches: forward's results along a new first axis, with that layer's output in the
// place of the last one's. It runs as a [Sweep] does. plot.Predictions draws the result.
//
//	nn.LogitLens(gpt, func() *ops.Tensor { return gpt.Forward(tokens) }, "blocks.*")
func LogitLens(model any, forward func() *ops.Tensor, name string) *ops.Tensor {
	const op = "nn.LogitLens"
	requireFunction(op, forward != nil)
	root, run := fields.Walk(op, model), repeatable(forward)
	var last address
	var outputs, results []*ops.Tensor
	var final *ops.Tensor
	intervene(op, root, func() { final = run() }, Edit{op: op, name: name, kind: looks, look: func(at address, x *ops.Tensor) {
		last, outputs = at, append(outputs, snapshot(x))
	}})
	for _, output := range outputs[:len(outputs)-1] {
		interrupt.Poll()
		intervene(op, root, func() { results = append(results, run()) },
			newEdit(op, last.exact(), editsValue, func(*ops.Tensor) *ops.Tensor { return output }))
	}
	return ops.Stack(0, append(results, final)...)
}
