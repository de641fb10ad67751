package plot

import (
	"fmt"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// editCells returns a copy of a heat map with what is written around it changed.
func (p *Picture) editCells(op string, change func(cells *chart.Cells, first chart.Tile)) *Picture {
	if !p.grid.Heat || len(p.grid.Bands) != 1 {
		panic(ops.Errorf(op, "needs a picture from Heatmap, Attention or FeatureMaps"))
	}
	return p.edit(func(g *chart.Grid) {
		var cells chart.Cells
		if g.Cells != nil {
			cells = *g.Cells
		}
		if g.Cells = &cells; len(g.Bands[0].Tiles) > 0 {
			change(&cells, g.Bands[0].Tiles[0])
		}
	})
}

// Ticks names the rows and the columns of a heat map. Nil leaves the names that there are, or numbers.
func (p *Picture) Ticks(rows, columns []string) *Picture {
	return p.editCells("plot.Ticks", func(cells *chart.Cells, t chart.Tile) {
		if rows != nil && len(rows) != t.Full.Y || columns != nil && len(columns) != t.Full.X {
			panic(ops.Errorf("plot.Ticks", "got %d and %d names for %d rows and %d columns", len(rows), len(columns), t.Full.Y, t.Full.X))
		}
		if rows != nil {
			cells.Rows = allVisible(rows)
		}
		if columns != nil {
			cells.Columns = allVisible(columns)
		}
	})
}

// visible spells out the white space that a token may consist of.
var visible = strings.NewReplacer("\n", `\n`, "\t", `\t`).Replace

func allVisible(names []string) (shown []string) {
	for _, name := range names {
		shown = append(shown, visible(name))
	}
	return shown
}

// Labels says what the columns (x) and the rows (y) of a heat map are.
func (p *Picture) Labels(x, y string) *Picture {
	return p.editCells("plot.Labels", func(cells *chart.Cells, _ chart.Tile) { cells.X, cells.Y = x, y })
}

// Values writes its value in each cell of a heat map, if there is room.
func (p *Picture) Values() *Picture {
	return p.editCells("plot.Values", func(cells *chart.Cells, _ chart.Tile) { cells.Values = true })
}

// Confusion counts how often each class of labels (N) was taken for each class. predictions are
// classes (N), or scores (N, classes) of which the highest counts. The classes' names are optional.
func Confusion(labels, predictions *ops.Tensor, classes ...string) *Picture {
	const op, maxClasses = "plot.Confusion", 4096
	count := len(classes)
	if labels != nil && predictions != nil && predictions.DType().IsFloat() && predictions.Rank() == labels.Rank()+1 && predictions.Dim(-1) > 1 {
		count, predictions = max(count, predictions.Dim(-1)), predictions.ArgMax(-1)
	}
	if labels == nil || predictions == nil || labels.DType().IsFloat() || predictions.DType().IsFloat() || labels.Len() != predictions.Len() || labels.Len() == 0 {
		panic(ops.Errorf(op, "needs integer labels (N), and integer predictions (N) or scores (N, classes), got %s and %s",
			render.Brief(labels), render.Brief(predictions)))
	}
	truth, guess := labels.To(ops.Int64).Ints(), predictions.To(ops.Int64).Ints()
	least, most := min(slices.Min(truth), slices.Min(guess)), max(slices.Max(truth), slices.Max(guess), count-1)
	if count = most + 1; least < 0 || count > maxClasses || len(classes) > 0 && count > len(classes) {
		panic(ops.Errorf(op, "needs classes from 0 to at most %d, and a name for each or none; got classes from %d to %d and %d names",
			maxClasses-1, least, most, len(classes)))
	}
	counts, right := make([]int, count*count), 0
	for i, label := range truth {
		if counts[label*count+guess[i]]++; label == guess[i] {
			right++
		}
	}
	if len(classes) == 0 {
		classes = nil
	}
	p := Heatmap(ops.NewInts(counts, count, count)).Ticks(classes, classes).Labels("predicted", "true").Values()
	p.grid.Notes = append(p.grid.Notes, fmt.Sprintf("%d of %d right: %.1f%%", right, len(truth), 100*float64(right)/float64(len(truth))))
	return p
}

// Predictions writes the likeliest token of each row and position of logits (rows, T, vocabulary),
// over its probability. Of (rows, B, T, vocabulary), as nn.LogitLens gives, it takes the first
// example. decode turns tokens into text.
//
//	plot.Predictions(lens, tokenizer.Decode).Ticks(nil, words)
func Predictions(logits *ops.Tensor, decode func(tokens []int) string) *Picture {
	const op = "plot.Predictions"
	if logits == nil || logits.Len() == 0 || logits.Rank() != 3 && logits.Rank() != 4 || decode == nil {
		panic(ops.Errorf(op, "needs logits (rows, T, vocabulary) or (rows, B, T, vocabulary) and a function, got %s", render.Brief(logits)))
	}
	if logits = logits.Detach(); logits.Rank() == 4 {
		logits = logits.Select(1, 0)
	}
	p := Heatmap(logits.Max(2).Sub(logits.LogSumExp(2)).Exp()).Range(0, 1).Labels("position", "layer")
	for _, token := range logits.ArgMax(2).Ints() {
		p.grid.Cells.Texts = append(p.grid.Cells.Texts, visible(decode([]int{token})))
	}
	return p
}

// Overlay draws maps over images, such as nn.Saliency's or nn.GradCAM's. images are as for [Images],
// in any range. maps are (N, h, w), or (N, C, h, w) whose channels are summed, and are stretched
// to the images' size. One image may go with any number of maps. Each map has a scale of its own;
// if any value is negative, positive values are red and negative ones blue.
func Overlay(images, maps *ops.Tensor) *Picture {
	const op, shades = "plot.Overlay", 255
	images = asImages(op, images)
	if maps == nil || maps.Len() == 0 || images.Len() == 0 || maps.Rank() < 2 || maps.Rank() > 4 {
		panic(ops.Errorf(op, "needs images and maps (N, h, w) or (N, C, h, w), got %s and %s", render.Brief(images), render.Brief(maps)))
	}
	if maps = maps.Detach().To(ops.Float32); maps.Rank() == 4 {
		maps = maps.Sum(1)
	}
	maps = maps.Reshape(-1, 1, maps.Dim(-2), maps.Dim(-1))
	if images.Dim(0) != 1 && images.Dim(0) != maps.Dim(0) {
		panic(ops.Errorf(op, "needs one image, or one for each of %d maps, got %d", maps.Dim(0), images.Dim(0)))
	}
	signed := maps.Stats().Min < 0
	heat := ops.ResizeBilinear(withinOne(maps), images.Dim(2), images.Dim(3))
	shade, opacity := heat, heat.Abs().Scale(0.4).AddScalar(0.45)
	if signed {
		shade, opacity = heat.AddScalar(1).Scale(0.5), heat.Abs().Scale(0.7).AddScalar(0.3)
	}
	known := shade.IsFinite()
	shade = ops.Where(known, shade.Scale(shades-1).Round(), ops.Scalar(0)).Squeeze(1).To(ops.Int64)
	colors := ops.Embedding(ops.New(chart.Ramp(shades, signed), shades, 3), shade).Permute(0, 3, 1, 2)

	grey := render.Head(images, 1, 3).To(ops.Float32).Mean(1).Unsqueeze(1)
	grey = grey.Sub(grey.Min(1, 2, 3).Reshape(-1, 1, 1, 1))
	grey = grey.Div(grey.Max(1, 2, 3).Clamp(1e-30, 1e38).Reshape(-1, 1, 1, 1))
	return Images(grey.Add(colors.Sub(grey).Mul(opacity))).Range(0, 1)
}

// withinOne scales each map to [-1, 1]. The largest half percent of its values are
// clipped, as a few of a gradient's would otherwise leave all the rest dark.
func withinOne(maps *ops.Tensor) *ops.Tensor {
	sizes := ops.Where(maps.IsFinite(), maps.Abs(), ops.Scalar(0)).Flatten(1)
	largest, _ := sizes.TopK(sizes.Dim(1)/200+1, 1)
	reach := largest.Select(1, -1)
	reach = ops.Where(reach.Gt(ops.Scalar(0)), reach, largest.Select(1, 0)).Clamp(1e-37, 1e38)
	return maps.Div(reach.Reshape(-1, 1, 1, 1)).Clamp(-1, 1)
}
