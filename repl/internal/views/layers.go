package views

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"kiln/ops/nn"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

func init() {
	register(modelTree)
	register(summaryTree)
	register(profileCard)
	register(recordingCard)
	register(effectsForm)
	register(func(r *nn.Recorded) render.Form { return render.FormOf(r.Output) })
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

func modelTree(model *nn.Tree) render.Form {
	total := float64(model.Params)
	var convert func(t *nn.Tree, parent string) *render.Node
	convert = func(t *nn.Tree, parent string) *render.Node {
		n := &render.Node{Name: local(t.Name, parent), Kind: t.Type, Columns: []string{render.Count(int64(t.Params))}, Share: float64(t.Params) / total}
		if t.Type == "slice" {
			n.Kind = fmt.Sprint("list of ", len(t.Children)+len(t.Tensors))
		}
		for _, named := range t.Tensors {
			leaf := &render.Node{Name: local(named.Name, t.Name), Kind: fmt.Sprint(named.Tensor.Shape()), Columns: []string{""}}
			if named.Tensor.IsParameter() {
				leaf.Columns[0], leaf.Share = render.Count(int64(named.Tensor.Len())), float64(named.Tensor.Len())/total
			}
			if !named.Tensor.RequiresGrad() {
				leaf.Kind += " not trained"
			}
			n.Children = append(n.Children, leaf)
		}
		for _, child := range t.Children {
			n.Children = append(n.Children, convert(child, t.Name))
		}
		return n
	}
	root := convert(model, "")
	if root.Name == "" {
		root.Name, root.Kind = root.Kind, ""
	}
	c := render.Tree{Header: []string{"parameters"}, Root: root, Footer: render.Count(int64(model.Params)) + " parameters"}.Card()
	if len(model.Children) > 0 { // text cannot fold, so it leaves the tensors out
		c.Text = render.Shorten(model.String(), len(c.Text))
	}
	return c
}

func summaryTree(s *nn.ModelSummary) render.Form {
	if len(s.Layers) == 0 {
		return nil
	}
	var path []*render.Node // from the root to the latest layer
	var names []string
	for _, l := range s.Layers {
		n := &render.Node{Name: l.Name, Kind: l.Type, Share: float64(l.FLOPs) / float64(s.FLOPs),
			Columns: []string{fmt.Sprint(l.Shape), render.Count(int64(l.Params)), render.Bytes(l.Bytes), large(l.FLOPs)}}
		depth := min(max(l.Depth, 1), len(path))
		if depth > 0 {
			n.Name = local(l.Name, names[depth-1])
			path[depth-1].Children = append(path[depth-1].Children, n)
		}
		path, names = append(path[:depth], n), append(names[:depth], l.Name)
	}
	if root := path[0]; root.Name == "" || root.Name == root.Kind {
		root.Name, root.Kind = root.Kind, ""
	}
	footer := fmt.Sprintf("%s parameters (%s trainable, %s) · %s FLOPs · %s of activations",
		render.Count(int64(s.Params)), render.Count(int64(s.Trainable)), render.Bytes(s.ParamBytes), large(s.FLOPs), render.Bytes(s.ActivationBytes))
	return render.Tree{Header: []string{"output", "parameters", "memory", "FLOPs"}, Root: path[0], Footer: footer}.Card()
}

func profileCard(p *nn.Timings) render.Form {
	milliseconds := func(d time.Duration) string { return fmt.Sprintf("%.3f", d.Seconds()*1e3) }
	table := func(heading string, timings []nn.Timing) string {
		t := render.Table{Header: []string{heading, "calls", "forward ms", "backward ms", "TFLOP/s", "GB/s", "share"}}
		for _, row := range timings {
			share := float64(row.Time()) / float64(max(p.Total.Time(), 1))
			t.Shares = append(t.Shares, float64(row.Time())/float64(timings[0].Time()))
			t.Rows = append(t.Rows, []string{row.Name, render.Count(int64(row.Calls)), milliseconds(row.Forward), milliseconds(row.Backward),
				fmt.Sprintf("%.4f", row.TFLOPS()), fmt.Sprintf("%.1f", row.GBps()), fmt.Sprintf("%.1f%%", 100*share)})
		}
		return t.Within(render.MaxBytes / 3).Markup
	}
	headline := render.Line(render.Span("font-weight:600", milliseconds(p.Total.Time())+" ms on the device"),
		render.Span(render.Muted, fmt.Sprintf("%s ops · %s ms in all", render.Count(int64(p.Total.Calls)), milliseconds(p.Wall))))
	markup := headline + render.Folded("by op", table("op", p.Ops), true) + render.Folded("by layer", table("layer", p.Layers), false)
	if len(p.Fused) > 0 {
		fused := render.Table{Header: []string{"ops", "launches", "ms"}}
		for _, row := range p.Fused {
			fused.Rows = append(fused.Rows, []string{row.Name, render.Count(int64(row.Calls)), milliseconds(row.Time())})
		}
		markup += render.Folded("fused into one kernel", fused.Within(render.MaxBytes/4).Markup, false)
	}
	return render.Card{Text: p.String(), Markup: markup}
}

// absent stands for the value of a layer that has none. Zero cannot serve, since a zero is a result that the chart must show.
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

func recordingCard(r *nn.Recording) render.Form {
	table := render.Table{Header: []string{"#", "layer", "output", "histogram", "min", "max", "mean", "std", "grad std", ""}}
	var spreads, gradSpreads []float64
	hasGrad := false
	for i, l := range r.Layers {
		s, grad, gradSpread, flags := l.Output.Stats(), "", float64(absent), ""
		if l.Grad != nil {
			g := l.Grad.Stats()
			hasGrad, gradSpread, grad, flags = true, g.Std, chart.Number(g.Std), render.Flaws(g)
		}
		if flags != "" {
			flags, gradSpread = flags+" in the gradient", math.NaN()
		}
		if spreads = append(spreads, s.Std); render.Flaws(s) != "" {
			spreads[i], flags = math.NaN(), render.Flaws(s) // the chart marks the first layer that has any
		}
		gradSpreads = append(gradSpreads, gradSpread)
		row := []string{fmt.Sprint(i), l.Name, fmt.Sprint(l.Output.Shape()), render.Sparkline(l.Output, s)}
		table.Rows = append(table.Rows, slices.Concat(row, render.Statistics(l.Output, s), []string{grad, flags}))
	}
	c := table.Within(render.MaxBytes * 3 / 4)
	if len(r.Layers) > 3 {
		figure := chart.Figure{Panels: []chart.Panel{byLayer("std of the output", spreads, 0)}, Height: 190}
		if hasGrad {
			figure.Panels = append(figure.Panels, byLayer("std of its gradient", gradSpreads, 1))
		}
		c.Markup, c.Below, c.Picture = "", c.Markup, figure.Canvas()
	}
	return c
}

// large writes a number to three digits with a prefix, as in "1.57 G".
func large(n int64) string {
	rounded, _ := strconv.ParseFloat(fmt.Sprintf("%.3g", float64(n)), 64)
	value, prefix := humanize.ComputeSI(rounded)
	return strings.TrimSpace(fmt.Sprintf("%.3g %s", value, prefix))
}
