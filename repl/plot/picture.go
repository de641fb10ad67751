package plot

import (
	"fmt"
	"slices"

	"kiln/ops"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// maxImages is the most images that a picture shows.
const maxImages = 256

// A Picture is a grid of images or heat maps, in one or more rows. It never changes.
type Picture struct {
	grid chart.Grid
	// unshown has, for each band, a copy of the images that only a file has room for. It is nil if all are shown.
	unshown  []*ops.Tensor
	captions []string // of all the images, the unshown ones too
}

// Images draws images in [-1, 1], or integers from 0 to 255. Each argument is a batch (N, C, H, W) or
// (N, H, W), or one image (C, H, W) or (H, W), with 1 or 3 channels, first or last; in a batch a fourth is
// opacity. Each batch begins a row, so that several can be compared.
func Images(batches ...*ops.Tensor) *Picture {
	if len(batches) > maxImages {
		panic(ops.Errorf("plot.Images", "takes at most %d batches, got %d", maxImages, len(batches)))
	}
	p := &Picture{grid: chart.Grid{Min: -1, Max: 1}}
	var shown, unshown []*ops.Tensor
	count, total := 0, 0
	for _, batch := range batches {
		images := asImages("plot.Images", batch)
		first := render.Head(images, 0, maxImages/len(batches))
		shown, count, total = append(shown, first), count+first.Dim(0), total+images.Dim(0)
		unshown = append(unshown, images.Slice(0, first.Dim(0), images.Dim(0)))
	}
	mixed := slices.ContainsFunc(shown, func(t *ops.Tensor) bool { return t.DType() != shown[0].DType() })
	singles := !slices.ContainsFunc(shown, func(t *ops.Tensor) bool { return t.Dim(0) != 1 })
	for i, images := range shown {
		if mixed {
			images, unshown[i] = signed(images), signed(unshown[i])
		} else { // so that Range is in the units of the data
			p.grid.Min, p.grid.Max = blackAndWhite(images)
		}
		if i == 0 || !singles {
			p.grid.Bands = append(p.grid.Bands, chart.Band{})
		}
		band := &p.grid.Bands[len(p.grid.Bands)-1]
		band.Tiles = append(band.Tiles, render.ImageTiles(images, render.MaxSide(count))...)
	}
	if p = newPicture(p.grid); count < total {
		p.grid.Notes = []string{fmt.Sprintf("the first %d of %d", count, total)}
		if !singles {
			p.keepUnshown(unshown)
		}
	}
	return p
}

// blackAndWhite returns the usual range of images of this type.
func blackAndWhite(images *ops.Tensor) (black, white float64) {
	switch images.DType() {
	case ops.Int64:
		return 0, 255
	case ops.Bool:
		return 0, 1
	}
	return -1, 1
}

// signed converts images of any type to float32 in [-1, 1].
func signed(images *ops.Tensor) *ops.Tensor {
	floats := images.To(ops.Float32)
	if black, white := blackAndWhite(images); black == 0 {
		return floats.Scale(2 / white).AddScalar(-1)
	}
	return floats
}

func asImages(op string, t *ops.Tensor) *ops.Tensor {
	if t == nil {
		panic(ops.Errorf(op, "got a nil tensor"))
	}
	images := render.AsImages(t)
	if images == nil {
		panic(ops.Errorf(op, "needs images (N, C, H, W), (C, H, W) or (H, W) with 1, 3 or 4 channels, got shape %v; "+
			"plot.FeatureMaps draws any number of channels", t.Shape()))
	}
	return images
}

// Heatmap draws a matrix (H, W), or several (N, H, W), in colours with a key.
func Heatmap(t *ops.Tensor) *Picture {
	if t == nil || t.Rank() != 2 && t.Rank() != 3 {
		panic(ops.Errorf("plot.Heatmap", "needs a matrix (H, W) or several (N, H, W), got %s", render.Brief(t)))
	}
	var p Picture
	if t = t.Detach(); t.Rank() == 3 {
		p.grid = render.Maps(t, maxMaps, mapSide(t))
	} else {
		p.grid = render.Maps(t.Unsqueeze(0), 1, 360)
		p.grid.TileSize = 360
	}
	if tiles := p.grid.Bands[0].Tiles; len(tiles) > 0 && len(tiles)*len(tiles[0].Values) < t.Len() {
		p.describeWhole(t.Stats())
	}
	return newPicture(p.grid)
}

// describeWhole tells of outliers and flaws, which may lie in the part of a tensor that is not drawn.
func (p *Picture) describeWhole(s ops.Stats) {
	if s.Min <= s.Max {
		lo, hi := chart.Ends(s.Min, s.Max)
		p.grid.Notes = append(p.grid.Notes, "the whole goes from "+lo+" to "+hi)
	}
	if s.NaNs+s.Infs > 0 {
		p.grid.Warnings = []string{fmt.Sprintf("the whole has %d NaN or Inf", s.NaNs+s.Infs)}
	}
}

// maxMaps is the most heat maps that a picture shows of one tensor.
const maxMaps = 64

// mapSide is the most rows and columns that are drawn of each matrix in (N, H, W).
func mapSide(t *ops.Tensor) int { return min(render.MaxSide(2*min(t.Dim(0), maxMaps)), 192) }

// Display returns what is shown for the picture.
func (p *Picture) Display() any { return render.Grid(p.grid) }

// String describes the picture.
func (p *Picture) String() string { return p.grid.Text() }

// edit returns a changed copy.
func (p *Picture) edit(change func(g *chart.Grid)) *Picture {
	edited := *p
	edited.grid.Bands = slices.Clone(p.grid.Bands)
	change(&edited.grid)
	return &edited
}

// Title puts a heading above the picture.
func (p *Picture) Title(title string) *Picture {
	return p.edit(func(g *chart.Grid) { g.Title = title })
}

// Names labels the rows, one for each batch.
func (p *Picture) Names(names ...string) *Picture {
	if len(names) > len(p.grid.Bands) {
		panic(ops.Errorf("plot.Names", "got %d names for %d rows; Captions labels single images", len(names), len(p.grid.Bands)))
	}
	return p.edit(func(g *chart.Grid) {
		for i, name := range names {
			g.Bands[i].Label = name
		}
	})
}

// Captions labels the images, in order.
func (p *Picture) Captions(captions ...string) *Picture {
	edited := p.edit(func(g *chart.Grid) {
		left := captions
		for i := range g.Bands {
			tiles := slices.Clone(g.Bands[i].Tiles)
			for j := 0; j < len(tiles) && len(left) > 0; j++ {
				tiles[j].Caption, left = left[0], left[1:]
			}
			if g.Bands[i].Tiles = tiles; p.unshown != nil {
				left = left[min(len(left), p.unshown[i].Dim(0)):]
			}
		}
	})
	edited.captions = slices.Clone(captions)
	return edited
}

// Columns sets how many images go in a row.
func (p *Picture) Columns(n int) *Picture {
	if n < 1 {
		panic(ops.Errorf("plot.Columns", "needs at least 1, got %d", n))
	}
	return p.edit(func(g *chart.Grid) { g.Columns = n })
}

// Size sets the longer side of each image, in pixels, as far as the page's width allows.
func (p *Picture) Size(side int) *Picture {
	if side < 1 || side > 4000 {
		panic(ops.Errorf("plot.Size", "needs a size from 1 to 4000, got %d", side))
	}
	return p.edit(func(g *chart.Grid) { g.TileSize = float64(side) })
}

// Range sets the values at the ends of the colours: black and white in an image.
func (p *Picture) Range(lo, hi float64) *Picture {
	checkRange("plot.Range", lo, hi)
	return p.edit(func(g *chart.Grid) { g.Min, g.Max, g.PerTile = lo, hi, false })
}

// Normalize stretches the colours over each image's own range.
func (p *Picture) Normalize() *Picture { return p.edit(func(g *chart.Grid) { g.PerTile = true }) }
