package plot

import (
	"fmt"
	"image"
	"math"
	"slices"

	"kiln/ops"
	"kiln/ops/nn"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
	"kiln/repl/internal/views"
)

// FeatureMaps draws each channel of activations (C, H, W), or of the first example of (N, C, H, W).
//
//	plot.FeatureMaps(recording.Activation("conv1"))
func FeatureMaps(activations *ops.Tensor) *Picture {
	p := Heatmap(firstExample("plot.FeatureMaps", "C, H, W", activations))
	if len(p.grid.Bands[0].Tiles) > 32 {
		p.grid.Columns = 16
	}
	return p
}

// Attention draws the weights of each head, with a row for each query and a column for each key, of
// (queries, keys), (heads, queries, keys) or the first example of (N, heads, queries, keys).
//
//	plot.Attention(recording.Attention("blocks.0")).Ticks(tokens, tokens)
func Attention(weights *ops.Tensor) *Picture {
	if weights != nil && weights.Rank() == 2 {
		return Attention(weights.Detach().Unsqueeze(0)).Captions("").Size(360)
	}
	weights = firstExample("plot.Attention", "heads, queries, keys", weights)
	side := mapSide(weights)
	queries, keys := weights.Dim(1), weights.Dim(2)
	down, across := (queries+side-1)/side, (keys+side-1)/side
	if down*across > 1 { // skipping rows and columns would lose a thin line of attention
		weights = largestOfBlocks(weights, down, across)
	}
	p := Heatmap(weights)
	if down*across > 1 {
		p.grid.Notes = append(p.grid.Notes, fmt.Sprintf("each cell is the largest of %d × %d weights", down, across))
	}
	tiles := p.grid.Bands[0].Tiles
	for head := range tiles {
		tiles[head].Caption, tiles[head].Full = fmt.Sprint("head ", head), image.Pt(keys, queries)
	}
	p.grid.Root = true
	p.grid.TileSize, p.grid.Columns = 192, min(max(len(tiles)/2, 4), 8)
	p.grid.Notes = append(p.grid.Notes, "queries down, keys across")
	return p
}

// largestOfBlocks shrinks matrices (N, H, W). The blocks at their far edges may be smaller.
func largestOfBlocks(t *ops.Tensor, down, across int) *ops.Tensor {
	h, w := (t.Dim(1)+down-1)/down, (t.Dim(2)+across-1)/across
	padded := ops.Pad(t.Detach().To(ops.Float32), math.Inf(-1), 0, w*across-t.Dim(2), 0, h*down-t.Dim(1))
	return padded.Reshape(t.Dim(0), h, down, w, across).Max(2, 4)
}

func firstExample(op, axes string, t *ops.Tensor) *ops.Tensor {
	if t == nil || t.Len() == 0 || t.Rank() != 3 && t.Rank() != 4 {
		panic(ops.Errorf(op, "needs (N, %s) or (%[1]s), got %s", axes, render.Brief(t)))
	}
	if t.Rank() == 4 {
		return t.Detach().Select(0, 0)
	}
	return t
}

// Filters draws the kernels of a convolution, given as an *nn.Conv2D or as its weight (O, I, H, W).
// Kernels over three channels are drawn in colour.
func Filters(convolution any) *Picture {
	weight, _ := convolution.(*ops.Tensor)
	if layer, _ := convolution.(*nn.Conv2D); layer != nil {
		weight = layer.Weight
	}
	if weight == nil || weight.Rank() != 4 || weight.Len() == 0 {
		panic(ops.Errorf("plot.Filters", "needs an *nn.Conv2D or a weight (O, I, H, W), got %s", render.Brief(convolution)))
	}
	return newPicture(render.Filters(weight, 8, 16))
}

// Effects draws what nn.Sweep found, as it shows by itself, in a picture to adjust or save.
//
//	plot.Effects(byPosition).Ticks(nil, words)
func Effects(effects *nn.Effects) *Picture {
	if effects == nil || effects.Values == nil {
		panic(ops.Errorf("plot.Effects", "needs the result of nn.Sweep"))
	}
	return &Picture{grid: views.Effects(effects)}
}

// maxHistograms is the most layers that Histograms draws.
const maxHistograms = 48

// Histograms draws the distribution of each named layer's output, over that of its gradient where
// there is one. With no names it picks layers from all along the model.
func Histograms(recording *nn.Recording, names ...string) *Figure {
	const op, columns = "plot.Histograms", 4
	if recording == nil || len(recording.Layers) == 0 {
		panic(ops.Errorf(op, "needs a recording with layers"))
	}
	if len(names) > maxHistograms {
		panic(ops.Errorf(op, "draws at most %d layers, got %d", maxHistograms, len(names)))
	}
	if all := recording.Names(); len(names) == 0 {
		for i := range min(len(all), 2*columns) {
			names = append(names, all[i*len(all)/min(len(all), 2*columns)])
		}
	}
	f := chart.Figure{Columns: min(columns, len(names)), Height: 140}
	for row := range slices.Chunk(names, columns) {
		outputs, gradients := make([]chart.Panel, f.Columns), make([]chart.Panel, f.Columns)
		for i, name := range row {
			layer := recording.Layer(name)
			outputs[i] = histogramPanel(&f, name, "output", layer.Output)
			if layer.Grad != nil {
				gradients[i] = histogramPanel(&f, name, "gradient", layer.Grad)
				gradients[i].Series[0].Color = 1
			}
		}
		f.Panels = append(f.Panels, outputs...)
		if slices.ContainsFunc(gradients, func(p chart.Panel) bool { return p.Series != nil }) {
			f.Panels = append(f.Panels, gradients...)
		}
	}
	return &Figure{f}
}

func histogramPanel(f *chart.Figure, layer, part string, t *ops.Tensor) chart.Panel {
	s := deviceSample(t)
	if s.omitted > 0 {
		f.Warnings = append(f.Warnings, fmt.Sprintf("%s: %d NaN or Inf in the %s", layer, s.omitted, part))
	}
	bars := s.histogram(40)
	bars.Name = part
	return chart.Panel{Title: layer, Series: []chart.Series{bars}}
}
