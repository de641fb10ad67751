package render

import (
	"fmt"
	"image"
	"math"

	"kiln/ops"
	"kiln/repl/internal/chart"
)

// maxPixels bounds what a grid reads from the device. A display has no room for more.
const maxPixels = 400_000

// MaxSide returns the longest side that each of n tiles may have.
func MaxSide(n int) int { return int(math.Sqrt(maxPixels / float64(max(n, 1)))) }

// AsImages views a tensor as (N, C, H, W) with 1, 3 or 4 channels, or returns nil if it is no image.
// Channels may come last, and a stack (N, H, W) is grey.
func AsImages(t *ops.Tensor) *ops.Tensor {
	channels := func(axis int) bool { return t.Dim(axis) == 1 || t.Dim(axis) == 3 || t.Dim(axis) == 4 }
	t = t.Detach()
	switch {
	case t.Rank() == 2:
		return t.Unsqueeze(0).Unsqueeze(0)
	case t.Rank() == 3 && (t.Dim(0) == 3 || channels(2) && t.Dim(0) > 4 && t.Dim(1) > 4):
		return AsImages(t.Unsqueeze(0))
	case t.Rank() == 3:
		return t.Unsqueeze(1)
	case t.Rank() == 4 && channels(1):
		return t
	case t.Rank() == 4 && channels(3):
		return t.Permute(0, 3, 1, 2)
	}
	return nil
}

// Head returns at most the first n entries along an axis.
func Head(t *ops.Tensor, axis, n int) *ops.Tensor { return t.Slice(axis, 0, min(n, t.Dim(axis))) }

// ImageTiles copies out images (N, C, H, W), averaged down on the device to at most side pixels a side.
// A tile that was reduced has a view of its image (C, H, W) as its Original.
func ImageTiles(t *ops.Tensor, side int) []chart.Tile {
	factor := (max(t.Dim(2), t.Dim(3)) + side - 1) / side
	if factor <= 1 || factor > min(t.Dim(2), t.Dim(3)) {
		return mapTiles(t, side)
	}
	tiles := mapTiles(ops.AvgPool2D(t.Detach().To(ops.Float32), factor), side)
	for i := range tiles {
		tiles[i].Full, tiles[i].Original = image.Pt(t.Dim(3), t.Dim(2)), t.Detach().Select(0, i)
	}
	return tiles
}

// mapTiles is like [ImageTiles], but skips rows and columns, so that every value shown is one of t's.
func mapTiles(t *ops.Tensor, side int) []chart.Tile {
	if t.Len() == 0 {
		return nil
	}
	t = t.Detach()
	whole, full := t, image.Pt(t.Dim(3), t.Dim(2))
	for _, axis := range []int{2, 3} {
		t = t.SliceStep(axis, 0, t.Dim(axis), (t.Dim(axis)+side-1)/side)
	}
	values, tiles := t.Floats(), make([]chart.Tile, t.Dim(0))
	size := len(values) / len(tiles)
	for i := range tiles {
		tiles[i] = chart.Tile{C: t.Dim(1), H: t.Dim(2), W: t.Dim(3), Values: values[i*size:][:size], Full: full}
		if t.Len() < whole.Len() {
			tiles[i].Original = whole.Select(0, i)
		}
	}
	return tiles
}

// SampledNote ends the note on heat maps that show only some of their values.
const SampledNote = "evenly spaced"

// Maps draws the first few of the matrices in t, which is (N, H, W), numbered, in colours with a key.
func Maps(t *ops.Tensor, most, side int) chart.Grid {
	tiles := numbered(mapTiles(Head(t, 0, most).Unsqueeze(1), side))
	grid := chart.Grid{Bands: []chart.Band{{Tiles: tiles}}, Heat: true}
	if most < t.Dim(0) {
		grid.Notes = append(grid.Notes, fmt.Sprintf("the first %d of %d", most, t.Dim(0)))
	}
	if len(tiles) > 0 && max(t.Dim(1), t.Dim(2)) > side {
		grid.Notes = append(grid.Notes, fmt.Sprintf("%d × %d of the %d × %d values, "+SampledNote, tiles[0].H, tiles[0].W, t.Dim(1), t.Dim(2)))
	}
	return grid
}

// numbered captions each of several tiles with its index.
func numbered(tiles []chart.Tile) []chart.Tile {
	for i := 0; i < len(tiles) && len(tiles) > 1; i++ {
		tiles[i].Caption = fmt.Sprint(i)
	}
	return tiles
}

// Filters draws the first kernels of a convolution's weight (O, I, H, W): in colour if it takes three
// channels, and otherwise in a row for each output.
func Filters(weight *ops.Tensor, outputs, inputs int) chart.Grid {
	weight = weight.Detach()
	o, i := weight.Dim(0), weight.Dim(1)
	grid := chart.Grid{Heat: true, TileSize: 36, Gap: 12, Columns: inputs}
	if i == 1 || i == 3 {
		first := Head(weight, 0, outputs*inputs)
		if i == 3 {
			stats := first.Stats()
			grid.Heat, grid.Max = false, max(-stats.Min, stats.Max)
			grid.Min = -grid.Max
		}
		grid.Bands = []chart.Band{{Tiles: numbered(mapTiles(first, 32))}}
		if first.Dim(0) < o {
			grid.Notes = []string{fmt.Sprintf("the first %d of %d", first.Dim(0), o)}
		}
		return grid
	}
	for out := range min(o, outputs) {
		row := Head(weight.Select(0, out), 0, inputs).Unsqueeze(1)
		grid.Bands = append(grid.Bands, chart.Band{Label: fmt.Sprint(out), Tiles: mapTiles(row, 32)})
	}
	grid.Notes = []string{fmt.Sprintf("%d of %d outputs down, %d of %d inputs across", min(o, outputs), o, min(i, inputs), i)}
	return grid
}

// Photos draws the first few images of t, which is (N, C, H, W) in [-1, 1].
func Photos(t *ops.Tensor, most int) chart.Grid {
	first := Head(t, 0, most)
	grid := chart.Grid{Bands: []chart.Band{{Tiles: ImageTiles(first, MaxSide(first.Dim(0)))}}, Min: -1, Max: 1}
	if most < t.Dim(0) {
		grid.Notes = []string{fmt.Sprintf("the first %d of %d", most, t.Dim(0))}
	}
	return grid
}
