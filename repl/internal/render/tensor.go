package render

import (
	"fmt"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
)

// How a tensor is shown depends on how many values it has.
const (
	MaxBriefValues = 8   // inside another value, it shows them; alone, it needs no statistics
	maxShownValues = 100 // beyond this it shows a picture
	maxLineValues  = 4096
	maxAlikeLines  = 30 // of values that are all the same
	sparkBins      = 24
)

// BriefTensor gives a small tensor's values, and a larger one's shape and type.
func BriefTensor(t *ops.Tensor) string {
	if t.Len() <= MaxBriefValues {
		return strings.ReplaceAll(strings.Join(strings.Fields(t.String()), " "), "[ ", "[")
	}
	return fmt.Sprintf("Tensor %v %v", t.Shape(), t.DType())
}

func tensorCard(t *ops.Tensor) Form {
	traits := fmt.Sprintf("%v · %s", t.DType(), ops.Device())
	if t.Len() > MaxBriefValues {
		traits += " · " + Bytes(int64(t.Len())*int64(t.DType().Size()))
	}
	if t.RequiresGrad() {
		traits += " · requires grad"
	}
	t = t.Detach()
	if t.Rank() == 0 {
		value := t.String()
		return Card{Text: value + "  " + traits, Markup: Line(Span("font-weight:600", value), Span(Muted, traits))}
	}
	name := fmt.Sprint("Tensor ", t.Shape())
	c := Card{Text: name + " " + traits, Markup: Line(Span("font-weight:600", name), Span(Muted, traits))}
	c.Caption = []string{c.Text}
	stats := t.Stats()
	if t.Len() > MaxBriefValues || stats.NaNs+stats.Infs > 0 {
		c.addStats(t, stats)
	}
	flawed := stats.NaNs + stats.Infs
	if uniform := flawed == t.Len() || flawed == 0 && stats.Min == stats.Max; t.Len() > maxShownValues && !uniform {
		c.Picture = tensorPicture(t, stats)
	}
	if t.Len() > 0 && c.Picture == nil {
		if values := t.String(); t.Len() <= maxShownValues || strings.Count(values, "\n") < maxAlikeLines {
			c.Text, c.Markup = c.Text+"\n"+values, c.Markup+Preformatted(values)
		}
	}
	return c
}

// spread counts a tensor's finite values in bins between its least and its greatest.
func spread(t *ops.Tensor, stats ops.Stats, bins int) []int {
	if stats.Min < stats.Max {
		return t.Histogram(stats.Min, stats.Max, bins)
	}
	counts := make([]int, bins)
	counts[bins/2] = t.Len() - stats.NaNs - stats.Infs
	return counts
}

// Sparkline is a tensor's histogram, for a table.
func Sparkline(t *ops.Tensor, stats ops.Stats) string { return chart.Sparkline(spread(t, stats, 14)) }

func (c *Card) addStats(t *ops.Tensor, stats ops.Stats) {
	var words, parts []string
	spark := ""
	if stats.NaNs+stats.Infs < t.Len() {
		counts := spread(t, stats, sparkBins)
		spark = "  " + chart.Sparkline(counts)
		parts = append(parts, imageTag(chart.SmallHistogram(counts), MaxBytes))
		for i, value := range Statistics(t, stats) {
			name := []string{"min", "max", "mean", "std"}[i]
			words, parts = append(words, name+" "+value), append(parts, Span(Muted, name)+" "+value)
		}
	}
	if flags := Flaws(stats); flags != "" {
		words = append(words, flags)
		parts = append(parts, Span("color:#fff;padding:1px 6px;border-radius:4px;background:"+Alarm, flags))
	}
	summary := strings.Join(words, "  ")
	c.Text, c.Markup, c.Caption = c.Text+"\n"+summary+spark, c.Markup+Line(parts...), append(c.Caption, summary)
}

// Flaws counts the values that are not finite, as in "2 NaN, 1 Inf". It is empty if there are none.
func Flaws(stats ops.Stats) string {
	var flags []string
	if stats.NaNs > 0 {
		flags = append(flags, Count(int64(stats.NaNs))+" NaN")
	}
	if stats.Infs > 0 {
		flags = append(flags, Count(int64(stats.Infs))+" Inf")
	}
	return strings.Join(flags, ", ")
}

// tensorPicture draws as much of a tensor as suits its shape, or returns nil.
func tensorPicture(t *ops.Tensor, stats ops.Stats) *canvas.Canvas {
	const most, leastSide = 8, 8
	if t.Len() == slices.Max(t.Shape()) {
		return vectorPicture(t)
	}
	if images := AsImages(t); t.Rank() > 2 && images != nil && (t.Rank() == 4 || images.Dim(0) == 1) &&
		images.Dim(1) != 4 && min(images.Dim(2), images.Dim(3)) >= leastSide {
		grid := Photos(images, most)
		if stats.Min < -1 || stats.Max > 1 || !t.DType().IsFloat() {
			grid.Min, grid.Max = stats.Min, stats.Max
			grid.Notes = append(grid.Notes, "black is the min, and white the max")
		}
		return grid.Canvas()
	}
	if t.Rank() == 4 && t.Dim(2) == t.Dim(3) && (t.Dim(2) == 3 || t.Dim(2) == 5 || t.Dim(2) == 7 && t.Dim(1) <= 3) { // other sizes are more often activations
		return Filters(t, 3, 16).Canvas()
	}
	index := ""
	for t.Rank() > 2 && t.Dim(-1) == 1 {
		t = t.Squeeze(-1)
	}
	for ; t.Rank() > 3; t = t.Select(0, 0) {
		index += "0, "
	}
	if t.Rank() == 2 {
		grid := Maps(t.Unsqueeze(0), 1, 256)
		grid.TileSize = 256
		return grid.Canvas()
	}
	grid := Maps(t, most, 96)
	for i := range grid.Bands[0].Tiles {
		grid.Bands[0].Tiles[i].Caption = fmt.Sprintf("[%s%d]", index, i)
	}
	return grid.Canvas()
}

func vectorPicture(t *ops.Tensor) *canvas.Canvas {
	if t.Len() > maxLineValues {
		return nil
	}
	panel := chart.Panel{Series: []chart.Series{{Y: Floats(t)}}}
	return chart.Figure{Panels: []chart.Panel{panel}, Width: 480, Height: 130}.Canvas()
}

// Floats copies out a tensor's values.
func Floats(t *ops.Tensor) []float64 {
	if t.DType() == ops.Int64 {
		return Widen(t.Ints())
	}
	return Widen(t.Floats())
}

// Widen converts numbers to float64.
func Widen[T float32 | int](values []T) []float64 {
	wide := make([]float64, len(values))
	for i, value := range values {
		wide[i] = float64(value)
	}
	return wide
}
