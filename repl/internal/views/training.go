package views

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/train"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

func init() {
	register(func(h train.History) render.Form { return render.Figure(Losses(h)) })
	register(trainerFigure)
	register(func(l LiveLosses) render.Form { return render.Figure(Losses(l.Trainer.History())) })
	register(reportCard)
}

func trainerFigure(t *train.Trainer) render.Form {
	figure := Losses(t.History())
	if figure.Title = t.String(); len(figure.Panels[0].Series) == 0 {
		return render.Text(figure.Title)
	}
	return render.Figure(figure)
}

// LiveLosses shows a trainer's history as it is when it is drawn. Since it has a method, a slot that is
// resting holds it without drawing, so that a step costs the same however long the history is.
type LiveLosses struct{ Trainer *train.Trainer }

// String describes the history.
func (l LiveLosses) String() string { return l.Trainer.History().String() }

// Losses draws each branch of a history, with a panel for the loss and one for each metric.
func Losses(h train.History) chart.Figure {
	figure := chart.Figure{Height: 260}
	var stops []train.Point
	var metrics []string
	for _, b := range h.Branches {
		stops = append(stops, b.Stops...)
		metrics = slices.AppendSeq(slices.AppendSeq(metrics, maps.Keys(b.Metrics)), maps.Keys(b.ValidationMetrics))
		if len(b.Validation) > 0 && len(h.Branches) > 1 {
			figure.Notes = []string{"dots are from validation"}
		}
	}
	losses := curves(h, "loss", func(b train.Branch) (training, validation chart.Series) {
		training = chart.Series{Y: b.Losses, X: make([]float64, len(b.Losses))}
		for step := range training.X {
			training.X[step] = float64(b.Start + step + 1)
		}
		return training, through(b.Validation)
	})
	if marks := through(stops); len(stops) > 0 {
		marks.Name, marks.Mark, marks.Color = "stopped", chart.Points, max(len(h.Branches), 2)
		losses.Series = append(losses.Series, marks)
	}
	losses.Y.Log = spansWidely(losses.Series)
	figure.Panels = append(figure.Panels, losses)
	slices.Sort(metrics)
	for _, name := range slices.Compact(metrics) {
		figure.Panels = append(figure.Panels, curves(h, name, func(b train.Branch) (training, validation chart.Series) {
			return measured(b.Metrics[name]), measured(b.ValidationMetrics[name])
		}))
	}
	return figure
}

// curves draws one quantity for each branch, in training and in validation.
func curves(h train.History, name string, of func(train.Branch) (training, validation chart.Series)) chart.Panel {
	panel := chart.Panel{X: chart.Axis{Label: "step"}, Y: chart.Axis{Label: name}}
	longest := 0
	for _, b := range h.Branches {
		longest = max(longest, len(b.Losses))
	}
	for i, b := range h.Branches {
		line, checks := of(b)
		if line.Name, line.Color, line.Mark = b.Name, i, chart.DottedLine; len(line.Y) >= len(b.Losses) { // one for each step
			line.Mark, line.Smooth = chart.Line, longest/15
		}
		checks.Name, checks.Mark, checks.Color = "validation", chart.DottedLine, 1
		if len(h.Branches) > 1 { // a second line for each would bury the branches
			checks.Name, checks.Mark, checks.Color = "", chart.Points, i
		}
		for _, s := range []chart.Series{line, checks} {
			if len(s.Y) > 0 {
				panel.Series = append(panel.Series, s)
			}
		}
	}
	return panel
}

func through(points []train.Point) (s chart.Series) {
	for _, p := range points {
		s.X, s.Y = append(s.X, float64(p.Step)), append(s.Y, p.Loss)
	}
	return s
}

func measured(curve []train.Measurement) (s chart.Series) {
	for _, m := range curve {
		s.X, s.Y = append(s.X, float64(m.Step)), append(s.Y, m.Value)
	}
	return s
}

// spansWidely reports whether the finite values are all positive, and the highest over 8 times the lowest.
func spansWidely(series []chart.Series) bool {
	lowest, highest := math.Inf(1), math.Inf(-1)
	for _, s := range series {
		for _, y := range s.Y {
			if !math.IsNaN(y) && !math.IsInf(y, 0) {
				lowest, highest = min(lowest, y), max(highest, y)
			}
		}
	}
	return lowest > 0 && highest > 8*lowest
}

// fewLayers is the most layers that a report lists unfolded, and without charts.
const fewLayers = 12

// reportCard shows a step as far as it has come: its batch at first or if it stopped the run, and later its layers.
func reportCard(r train.Report) render.Form {
	c := render.Card{Text: render.Shorten(r.String(), render.MaxBytes/5), Markup: reportHeadline(r)}
	if r.Inputs != nil && (r.Layers == nil || r.Stopped != "") {
		if addBatch(&c, r.Inputs, r.Labels); c.Picture != nil {
			c.Caption = []string{r.Headline()}
		}
	}
	if r.Layers == nil {
		return c
	}
	var gradients, ratios []float64
	for _, l := range r.Layers {
		gradients, ratios = append(gradients, l.GradNorm), append(ratios, l.UpdateRatio)
	}
	table, panels := layerTable(r.Layers, gradients), []chart.Panel{byLayer("gradient norm", gradients, 1)}
	if r.Phase == train.Update {
		addColumn(&table, "update / weight", ratios)
		panels = append(panels, byLayer("update / weight", ratios, 2))
	}
	c.Below += render.Folded(fmt.Sprintf("%d layers", len(r.Layers)), table.Within(render.MaxBytes/2).Markup, len(r.Layers) <= fewLayers)
	if c.Picture == nil && len(r.Layers) > fewLayers {
		c.Picture = chart.Figure{Panels: panels, Height: 190}.Canvas()
	}
	return c
}

func layerTable(layers []train.LayerReport, gradients []float64) render.Table {
	table := render.Table{Header: []string{"layer", "weight norm"}}
	for _, l := range layers {
		table.Rows = append(table.Rows, []string{l.Name, chart.Number(l.WeightNorm)})
	}
	if len(layers) > fewLayers { // the charts go by number
		table.Header = slices.Insert(table.Header, 0, "#")
		for i, row := range table.Rows {
			table.Rows[i] = slices.Insert(row, 0, fmt.Sprint(i))
		}
	}
	addColumn(&table, "gradient norm", gradients)
	return table
}

// addColumn adds a value to each row, and makes the bars show it.
func addColumn(t *render.Table, name string, values []float64) {
	t.Header, t.Shares = append(t.Header, name), nil
	most := 0.0
	for _, value := range values {
		if value > most && !math.IsInf(value, 0) {
			most = value
		}
	}
	for i, value := range values {
		t.Rows[i], t.Shares = append(t.Rows[i], chart.Number(value)), append(t.Shares, value/most)
	}
}

func reportHeadline(r train.Report) string {
	var phases []string
	for phase := train.Batch; phase <= train.Update; phase++ {
		style := render.Muted
		if phase == r.Phase {
			style = "color:#fff;padding:2px 8px;border-radius:10px;background:" + render.Accent
		}
		phases = append(phases, render.Span(style, phase.String()))
	}
	parts := []string{render.Span("font-weight:600", "step "+render.Count(int64(r.Step))), strings.Join(phases, render.Span(render.Muted, " › "))}
	figure := func(name string, value float64) {
		parts = append(parts, render.Span(render.Muted, name)+" "+chart.Number(value))
	}
	if r.Phase >= train.Forward {
		figure("loss", r.Loss)
	}
	if r.Layers != nil {
		figure("gradient norm", r.GradNorm)
	}
	if r.Phase == train.Update {
		figure("rate", r.Rate)
	}
	if r.Stopped != "" {
		return render.Line(parts...) + render.Line(render.Span("font-weight:600;color:"+render.Alarm, "stopped because "+render.Shorten(r.Stopped, 500)))
	}
	return render.Line(parts...)
}

func addBatch(c *render.Card, inputs, labels *ops.Tensor) {
	const most = 16
	text := "batch: " + render.BriefTensor(inputs)
	if inputs.Len() > 0 && inputs.DType().IsFloat() {
		text = strings.TrimSpace(text + " " + render.Flaws(inputs.Stats()))
	}
	if inputs.Rank() != 4 || inputs.Len() == 0 || render.AsImages(inputs) == nil {
		c.Markup += render.Line(render.Span(render.Muted, text))
		if inputs.Len() > render.MaxBriefValues && inputs.Rank() <= 2 {
			c.Markup += render.Preformatted(inputs.String())
		}
		return
	}
	grid := render.Photos(render.AsImages(inputs), most)
	grid.TileSize, grid.Columns = 64, 8
	if labels != nil && labels.Rank() == 1 && labels.Len() == inputs.Dim(0) {
		for i, label := range render.Floats(render.Head(labels.Detach(), 0, most)) {
			grid.Bands[0].Tiles[i].Caption = chart.Number(label)
		}
	}
	c.Picture, c.Below = grid.Canvas(), render.Line(render.Span(render.Muted, text))
}
