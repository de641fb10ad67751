package render

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"kiln/ops/nn"
	"kiln/repl/internal/chart"
)

func layerForm(value any) Form {
	switch v := value.(type) {
	case *nn.Tree:
		return modelTree(v)
	case *nn.ModelSummary:
		if len(v.Layers) > 0 {
			return summaryTree(v)
		}
	case *nn.Timings:
		return profileCard(v)
	case *nn.Recording:
		return recordingCard(v)
	case *nn.Recorded:
		return FormOf(v.Output)
	}
	if isModel(value) {
		return modelTree(nn.Describe(value))
	}
	return nil
}

// isModel reports whether a value is a layer with parameters. A user's own String method comes first.
func isModel(value any) bool {
	v := reflect.ValueOf(value)
	if !v.MethodByName("Forward").IsValid() {
		return false
	}
	if _, ok := value.(fmt.Stringer); ok && !strings.HasPrefix(reflect.Indirect(v).Type().PkgPath(), "kiln/ops/") {
		return false
	}
	kind := reflect.Indirect(v).Kind()
	return (kind == reflect.Struct || kind == reflect.Slice) && len(nn.Params(value)) > 0
}

// local returns a field path without that of its parent.
func local(path, parent string) string { return strings.TrimPrefix(path, parent+".") }

func modelTree(model *nn.Tree) Form {
	total := float64(model.Params)
	var convert func(t *nn.Tree, parent string) *node
	convert = func(t *nn.Tree, parent string) *node {
		n := &node{name: local(t.Name, parent), kind: t.Type, columns: []string{Count(int64(t.Params))}, share: float64(t.Params) / total}
		if t.Type == "slice" {
			n.kind = fmt.Sprint("list of ", len(t.Children)+len(t.Tensors))
		}
		for _, named := range t.Tensors {
			leaf := &node{name: local(named.Name, t.Name), kind: fmt.Sprint(named.Tensor.Shape()), columns: []string{""}}
			if named.Tensor.IsParameter() {
				leaf.columns[0], leaf.share = Count(int64(named.Tensor.Len())), float64(named.Tensor.Len())/total
			}
			if !named.Tensor.RequiresGrad() {
				leaf.kind += " not trained"
			}
			n.children = append(n.children, leaf)
		}
		for _, child := range t.Children {
			n.children = append(n.children, convert(child, t.Name))
		}
		return n
	}
	root := convert(model, "")
	if root.name == "" {
		root.name, root.kind = root.kind, ""
	}
	c := tree{[]string{"parameters"}, root, Count(int64(model.Params)) + " parameters"}.card()
	if len(model.Children) > 0 { // text cannot fold, so it leaves the tensors out
		c.text = shorten(model.String(), len(c.text))
	}
	return c
}

func summaryTree(s *nn.ModelSummary) Form {
	var path []*node // from the root to the latest layer
	var names []string
	for _, l := range s.Layers {
		n := &node{name: l.Name, kind: l.Type, share: float64(l.FLOPs) / float64(s.FLOPs),
			columns: []string{fmt.Sprint(l.Shape), Count(int64(l.Params)), Bytes(l.Bytes), large(l.FLOPs)}}
		depth := min(max(l.Depth, 1), len(path))
		if depth > 0 {
			n.name = local(l.Name, names[depth-1])
			path[depth-1].children = append(path[depth-1].children, n)
		}
		path, names = append(path[:depth], n), append(names[:depth], l.Name)
	}
	if root := path[0]; root.name == "" || root.name == root.kind {
		root.name, root.kind = root.kind, ""
	}
	footer := fmt.Sprintf("%s parameters (%s trainable, %s) · %s FLOPs · %s of activations",
		Count(int64(s.Params)), Count(int64(s.Trainable)), Bytes(s.ParamBytes), large(s.FLOPs), Bytes(s.ActivationBytes))
	return tree{[]string{"output", "parameters", "memory", "FLOPs"}, path[0], footer}.card()
}

func profileCard(p *nn.Timings) Form {
	milliseconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()*1e3) }
	table := func(heading string, timings []nn.Timing) string {
		t := Table{Header: []string{heading, "calls", "forward ms", "backward ms", "TFLOP/s", "GB/s", "share"}}
		for _, row := range timings {
			share := float64(row.Time()) / float64(max(p.Total.Time(), 1))
			t.Shares = append(t.Shares, float64(row.Time())/float64(timings[0].Time()))
			t.Rows = append(t.Rows, []string{row.Name, Count(int64(row.Calls)), milliseconds(row.Forward), milliseconds(row.Backward),
				fmt.Sprintf("%.4f", row.TFLOPS()), fmt.Sprintf("%.1f", row.GBps()), fmt.Sprintf("%.1f%%", 100*share)})
		}
		return t.within(MaxBytes / 2).markup
	}
	headline := line(span("font-weight:600", milliseconds(p.Total.Time())+" ms on the device"),
		span(muted, fmt.Sprintf("%s ops · %s ms in all", Count(int64(p.Total.Calls)), milliseconds(p.Wall))))
	return card{text: p.String(), markup: headline + folded("by op", table("op", p.Ops), true) + folded("by layer", table("layer", p.Layers), false)}
}

// absent stands for the value of a layer that has none. A zero is a finding, which the chart must tell of.
const absent = -1

// byLayer is a panel with a norm or a deviation for each layer.
func byLayer(title string, values []float64, color int) chart.Panel {
	s := chart.Series{Mark: chart.DottedLine, Color: color, X: []float64{}}
	for i, value := range values {
		if value != absent {
			s.X, s.Y = append(s.X, float64(i)), append(s.Y, value)
		}
	}
	return chart.Panel{Title: title, X: chart.Axis{Label: "layer"}, Y: chart.Axis{Log: true}, Series: []chart.Series{s}}
}

func recordingCard(r *nn.Recording) Form {
	table := Table{Header: []string{"#", "layer", "output", "histogram", "min", "max", "mean", "std", "grad std", ""}}
	var spreads, gradSpreads []float64
	hasGrad := false
	for i, l := range r.Layers {
		s, grad, gradSpread, flags := l.Output.Stats(), "", float64(absent), ""
		if l.Grad != nil {
			g := l.Grad.Stats()
			hasGrad, gradSpread, grad, flags = true, g.Std, chart.Number(g.Std), flaws(g)
		}
		if flags != "" {
			flags, gradSpread = flags+" in the gradient", math.NaN()
		}
		if spreads = append(spreads, s.Std); flaws(s) != "" {
			spreads[i], flags = math.NaN(), flaws(s) // the chart marks the first layer that has any
		}
		gradSpreads = append(gradSpreads, gradSpread)
		row := []string{fmt.Sprint(i), l.Name, fmt.Sprint(l.Output.Shape()), sparkline(l.Output, s)}
		table.Rows = append(table.Rows, slices.Concat(row, statistics(l.Output, s), []string{grad, flags}))
	}
	c := table.within(MaxBytes * 3 / 4)
	if len(r.Layers) > 3 {
		figure := chart.Figure{Panels: []chart.Panel{byLayer("std of the output", spreads, 0)}, Height: 190}
		if hasGrad {
			figure.Panels = append(figure.Panels, byLayer("std of its gradient", gradSpreads, 1))
		}
		c.markup, c.below, c.picture = "", c.markup, figure.Canvas()
	}
	return c
}
