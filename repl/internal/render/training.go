package render

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/ops/train"
	"kiln/repl/internal/chart"
)

func trainingForm(value any) Form {
	switch v := value.(type) {
	case train.History:
		return Figure(Losses(v))
	case *train.Trainer:
		figure := Losses(v.History())
		if figure.Title = v.String(); len(figure.Panels[0].Series) == 0 {
			return Text(figure.Title)
		}
		return Figure(figure)
	case train.Report:
		return reportCard(v)
	}
	return nil
}

// Losses draws each branch of a history. The axis is logarithmic where the losses span a wide range.
func Losses(h train.History) chart.Figure {
	panel := chart.Panel{X: chart.Axis{Label: "step"}, Y: chart.Axis{Label: "loss"}}
	var stops []train.Point
	var notes []string
	longest := 0
	for _, b := range h.Branches {
		longest = max(longest, len(b.Losses))
	}
	for i, b := range h.Branches {
		if len(b.Losses) == 0 {
			continue
		}
		line := chart.Series{Name: b.Name, Y: b.Losses, X: make([]float64, len(b.Losses)), Color: i, Smooth: longest / 15}
		for step := range line.X {
			line.X[step] = float64(b.Start + step + 1)
		}
		panel.Series = append(panel.Series, line)
		if len(b.Validation) > 0 {
			checks := chart.Series{Name: "validation", Mark: chart.DottedLine, Color: 1}
			if len(h.Branches) > 1 { // a second line for each would bury the branches
				checks, notes = chart.Series{Mark: chart.Points, Color: i}, []string{"dots are validation losses"}
			}
			panel.Series = append(panel.Series, through(checks, b.Validation))
		}
		stops = append(stops, b.Stops...)
	}
	if len(stops) > 0 {
		panel.Series = append(panel.Series, through(chart.Series{Name: "stopped", Mark: chart.Points, Color: max(len(h.Branches), 2)}, stops))
	}
	panel.Y.Log = spansWidely(panel.Series)
	return chart.Figure{Panels: []chart.Panel{panel}, Height: 260, Notes: notes}
}

func through(s chart.Series, points []train.Point) chart.Series {
	for _, p := range points {
		s.X, s.Y = append(s.X, float64(p.Step)), append(s.Y, p.Loss)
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
func reportCard(r train.Report) Form {
	c := card{text: shorten(r.String(), MaxBytes/5), markup: reportHeadline(r)}
	if r.Inputs != nil && (r.Layers == nil || r.Stopped != "") {
		if c.addBatch(r.Inputs, r.Labels); c.picture != nil {
			c.caption = []string{r.Headline()}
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
		table.addColumn("update / weight", ratios)
		panels = append(panels, byLayer("update / weight", ratios, 2))
	}
	c.below += folded(fmt.Sprintf("%d layers", len(r.Layers)), table.within(MaxBytes/2).markup, len(r.Layers) <= fewLayers)
	if c.picture == nil && len(r.Layers) > fewLayers {
		c.picture = chart.Figure{Panels: panels, Height: 190}.Canvas()
	}
	return c
}

func layerTable(layers []train.LayerReport, gradients []float64) Table {
	table := Table{Header: []string{"layer", "weight norm"}}
	for _, l := range layers {
		table.Rows = append(table.Rows, []string{l.Name, chart.Number(l.WeightNorm)})
	}
	if len(layers) > fewLayers { // the charts go by number
		table.Header = slices.Insert(table.Header, 0, "#")
		for i, row := range table.Rows {
			table.Rows[i] = slices.Insert(row, 0, fmt.Sprint(i))
		}
	}
	table.addColumn("gradient norm", gradients)
	return table
}

// addColumn adds a value to each row, and makes the bars show it.
func (t *Table) addColumn(name string, values []float64) {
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
		style := muted
		if phase == r.Phase {
			style = "color:#fff;padding:2px 8px;border-radius:10px;background:" + accent
		}
		phases = append(phases, span(style, phase.String()))
	}
	parts := []string{span("font-weight:600", "step "+Count(int64(r.Step))), strings.Join(phases, span(muted, " › "))}
	figure := func(name string, value float64) { parts = append(parts, span(muted, name)+" "+chart.Number(value)) }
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
		return line(parts...) + line(span("font-weight:600;color:"+alarm, "stopped because "+shorten(r.Stopped, 500)))
	}
	return line(parts...)
}

func (c *card) addBatch(inputs, labels *ops.Tensor) {
	const most = 16
	text := "batch: " + briefTensor(inputs)
	if inputs.Len() > 0 && inputs.DType().IsFloat() {
		text = strings.TrimSpace(text + " " + flaws(inputs.Stats()))
	}
	if inputs.Rank() != 4 || inputs.Len() == 0 || AsImages(inputs) == nil {
		c.markup += line(span(muted, text))
		if inputs.Len() > maxBriefValues && inputs.Rank() <= 2 {
			c.markup += preformatted(inputs.String())
		}
		return
	}
	grid := Photos(AsImages(inputs), most)
	grid.TileSize, grid.Columns = 64, 8
	if labels != nil && labels.Rank() == 1 && labels.Len() == inputs.Dim(0) {
		for i, label := range Floats(Head(labels.Detach(), 0, most)) {
			grid.Bands[0].Tiles[i].Caption = chart.Number(label)
		}
	}
	c.picture, c.below = grid.Canvas(), line(span(muted, text))
}
