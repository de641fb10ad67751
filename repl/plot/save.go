package plot

import (
	"fmt"
	"image/color"
	"path/filepath"
	"slices"
	"strings"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/repl/internal/canvas"
	"kiln/repl/internal/chart"
	"kiln/repl/internal/render"
)

// maxKeptValues is the most values that a picture keeps for a file, of heat maps or of images that it
// does not show. Beyond it the file has what the display has, with the same note.
const maxKeptValues = 1 << 24

// newPicture makes a picture of a grid that nothing else uses. It copies, on the device, the
// tensors that the grid's tiles were reduced from, since their owner may change them before Save.
func newPicture(grid chart.Grid) *Picture {
	values := 0
	eachTile(grid, func(t *chart.Tile) { values += t.Full.X * t.Full.Y })
	eachTile(grid, func(t *chart.Tile) {
		if original, ok := t.Original.(*ops.Tensor); !ok || grid.Heat && values > maxKeptValues {
			t.Original = nil
		} else {
			t.Original = original.Clone()
		}
	})
	return &Picture{grid: grid}
}

// keepUnshown copies, on the device, the images of each band that the display has no room for.
func (p *Picture) keepUnshown(bands []*ops.Tensor) {
	values := 0
	for _, images := range bands {
		values += images.Len()
	}
	for i := 0; i < len(bands) && values <= maxKeptValues; i++ {
		p.unshown = append(p.unshown, bands[i].Clone())
	}
}

// withUnshown returns the picture with the images that its display leaves out.
func (p *Picture) withUnshown() *Picture {
	if p.unshown == nil {
		return p
	}
	whole := p.edit(func(g *chart.Grid) {
		// The note that some images are left out no longer applies.
		g.Notes = nil
		for i, images := range p.unshown {
			g.Bands[i].Tiles = slices.Concat(g.Bands[i].Tiles, render.ImageTiles(images, max(images.Dim(2), images.Dim(3))))
		}
	})
	whole.unshown = nil
	return whole.Captions(p.captions...)
}

func eachTile(grid chart.Grid, visit func(*chart.Tile)) {
	for _, band := range grid.Bands {
		for i := range band.Tiles {
			visit(&band.Tiles[i])
		}
	}
}

// Save writes the picture to a .png or .svg file, with every pixel of its images, however few the display has room for.
func (p *Picture) Save(path string) error {
	return save(path, withEveryPixel(p.withUnshown().grid).Canvas())
}

// withEveryPixel returns a copy of grid whose tiles are no longer reduced.
func withEveryPixel(grid chart.Grid) chart.Grid {
	grid.Bands = slices.Clone(grid.Bands)
	for i := range grid.Bands {
		grid.Bands[i].Tiles = slices.Clone(grid.Bands[i].Tiles)
	}
	eachTile(grid, func(t *chart.Tile) {
		if original, ok := t.Original.(*ops.Tensor); ok {
			t.H, t.W, t.Values = t.Full.Y, t.Full.X, original.Floats()
			grid.Notes = slices.DeleteFunc(slices.Clone(grid.Notes), func(note string) bool { return strings.HasSuffix(note, render.SampledNote) })
		}
	})
	grid.EveryPixel = true
	return grid
}

// Save writes the figure to a .png or .svg file.
func (f *Figure) Save(path string) error { return save(path, f.chart.Canvas()) }

func save(path string, c *canvas.Canvas) error {
	const density = 2
	var data []byte
	switch strings.ToLower(filepath.Ext(path)) {
	case ".svg":
		data = c.SVG()
	case ".png":
		if pixels := c.Width * c.Height * density * density; pixels > 1<<29 {
			return fmt.Errorf("saving %s: the picture has %.0f million pixels, and the limit is %d million: save fewer images at a time", path, pixels/1e6, 1<<29/1_000_000)
		}
		data = canvas.PNG(c.Raster(density, color.Transparent))
	default:
		return fmt.Errorf("saving %s: the name must end in .png or .svg", path)
	}
	return atomicfile.SaveBytes(path, data)
}
