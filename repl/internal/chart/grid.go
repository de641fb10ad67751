package chart

import (
	"cmp"
	"fmt"
	"image"
	"image/color"
	"math"
	"slices"
	"strings"

	"kiln/repl/internal/canvas"
)

// A Tile is an image of 1, 3 or 4 planes: values for a colour map, or red, green, blue and opacity.
// It is not empty, and nothing changes its values.
type Tile struct {
	C, H, W  int
	Values   []float32
	Caption  string
	Full     image.Point // the size of what it stands for, which may be larger
	Original any         // what it was reduced from, for the package that made it; nil if it has every pixel
}

// A Band is tiles that belong together. It begins a new row.
type Band struct {
	Label string
	Tiles []Tile
}

// A Grid is bands of tiles.
type Grid struct {
	Title      string
	Bands      []Band
	Columns    int     // 0 means as many as suit
	TileSize   float64 // the longer side of a tile; 0 means a size that suits
	Gap        float64 // between tiles; 0 means a narrow one
	Root       bool    // colours follow the square root, so that small values show
	Heat       bool    // colour, with a key, in place of grey
	Min, Max   float64 // the ends of the colours; if they are equal, the data's
	PerTile    bool    // each tile has ends of its own
	EveryPixel bool    // it grows past the page, so that at double density no tile is shrunk
	Notes      []string
	Warnings   []string
	// Cells names the rows and columns of each tile, or is nil.
	Cells *Cells
}

// maxGridWidth fits a notebook's column.
const maxGridWidth = 840

// A key maps values to colours.
type key struct {
	lo, hi float64
	colors colorMap
	root   bool
}

// extentOf is the range of the tiles' finite values.
func extentOf(tiles []Tile) (values extent) {
	for _, t := range tiles {
		for _, v := range t.Values {
			if finite(float64(v)) {
				values.add(float64(v))
			}
		}
	}
	return values
}

// keyFor covers the values of tiles. A heat map of both signs has zero in the middle.
func (g Grid) keyFor(tiles ...Tile) key {
	values := extent{lo: g.Min, hi: g.Max}
	if g.PerTile || g.Min == g.Max {
		values = extentOf(tiles)
	}
	switch reach := max(-values.lo, values.hi); {
	case !g.Heat:
		return key{lo: values.lo, hi: values.hi, colors: grey}
	case g.PerTile: // one map for all, or they could not be compared
	case min(-values.lo, values.hi) > reach/4 && values.seen:
		return key{lo: -reach, hi: reach, colors: diverging}
	case values.lo < 0 && values.lo == -values.hi:
		return key{lo: values.lo, hi: values.hi, colors: diverging}
	}
	return key{values.lo, values.hi, sequential, g.Root}
}

func (k key) share(v float64) float64 {
	if k.hi <= k.lo {
		return 0
	}
	share := min(max((v/2-k.lo/2)/(k.hi/2-k.lo/2), 0), 1)
	if k.root {
		return math.Sqrt(share)
	}
	return share
}

// notFinite marks a pixel that holds NaN or Inf, in a colour that no map has.
var notFinite = color.NRGBA{0x00, 0xff, 0x40, 0xff}

// Photo returns the tile as an image, with -1 as black and 1 as white.
func (t Tile) Photo() image.Image { return t.image(key{lo: -1, hi: 1, colors: grey}) }

func (t Tile) image(k key) image.Image {
	img, plane := image.NewNRGBA(image.Rect(0, 0, t.W, t.H)), t.H*t.W
	for i := range plane {
		levels, sum := [4]uint8{3: 255}, 0.0
		for c := range t.C {
			sum += float64(t.Values[c*plane+i])
			levels[c] = uint8(255*k.share(float64(t.Values[c*plane+i])) + 0.5)
		}
		pixel := color.NRGBA{levels[0], levels[1], levels[2], levels[3]}
		if !finite(sum) {
			pixel = notFinite
		} else if t.C == 1 {
			pixel = k.colors.at(float64(levels[0]) / 255)
		}
		img.SetNRGBA(i%t.W, i/t.W, pixel)
	}
	return img
}

func (g Grid) tiles() (all []Tile) {
	for _, band := range g.Bands {
		all = append(all, band.Tiles...)
	}
	return all
}

// A gridLayout is the sizes that all cells of a grid share.
type gridLayout struct {
	columns                int
	w, h                   float64 // of a cell's picture
	gutter, gap, captioned float64
}

func (g Grid) layout(tiles []Tile) gridLayout {
	l := gridLayout{gap: cmp.Or(g.Gap, 4)}
	longest, w, h := 1, 1.0, 1.0
	for _, band := range g.Bands {
		longest = max(longest, len(band.Tiles))
		if band.Label != "" {
			l.gutter = max(l.gutter, math.Round(min(canvas.TextWidth(band.Label, textSize), 150)*1.1+10))
		}
	}
	for _, t := range tiles {
		w, h = max(w, float64(t.W)), max(h, float64(t.H))
		if t.Caption != "" {
			l.captioned = 16
		}
	}
	if l.columns = min(g.Columns, longest); l.columns == 0 {
		if l.columns = longest; longest > 12 {
			l.columns = min(max(int(math.Ceil(math.Sqrt(float64(longest))/8))*8, 8), 16)
		}
	}
	side := cmp.Or(g.TileSize, max(w, h, 96))
	if len(tiles) == 1 && g.TileSize == 0 {
		side = max(side, 192)
	}
	zoom := min(side/max(w, h), ((maxGridWidth-l.gutter)/float64(l.columns)-l.gap)/w)
	if zoom >= 1 || g.EveryPixel {
		zoom = max(math.Floor(2*zoom), 1) / 2 // whole pixels in a picture of double density
	}
	l.w, l.h = max(w*zoom, 1), max(h*zoom, 1)
	if g.Heat { // a thin matrix is stretched until it can be seen
		l.w, l.h = max(l.w, min(24, l.h)), max(l.h, min(24, l.w))
	}
	return l
}

// Canvas lays the grid out.
func (g Grid) Canvas() *canvas.Canvas {
	tiles := g.tiles()
	if g.Cells != nil && len(tiles) > 0 {
		return g.matrices(tiles)
	}
	l := g.layout(tiles)
	c := &canvas.Canvas{Width: l.gutter + float64(l.columns)*(l.w+l.gap) - l.gap}
	notes := g.notes()
	g.widenForText(c, slices.Concat(notes, g.warnings()))
	addTitle(c, g.Title)
	shared := g.keyFor(tiles...)
	for _, band := range g.Bands {
		if band.Label != "" {
			c.Add(label(l.gutter-8, c.Height+l.h/2+4, canvas.Fit(band.Label, textSize, 151), textSize, canvas.End))
		}
		for row := range slices.Chunk(band.Tiles, l.columns) {
			g.addRow(c, row, l, shared)
		}
	}
	g.finish(c, tiles, l.gutter, notes)
	return c
}

// widenForText makes room for the title and for lines of small print.
func (g Grid) widenForText(c *canvas.Canvas, lines []string) {
	for _, line := range lines {
		c.Width = max(c.Width, min(1.1*canvas.TextWidth(line, smallSize), maxGridWidth))
	}
	c.Width = math.Ceil(max(c.Width, min(1.15*canvas.TextWidth(g.Title, titleSize)+8, maxGridWidth)))
}

// finish draws what goes under the tiles: the key, from x on, and the small print.
func (g Grid) finish(c *canvas.Canvas, tiles []Tile, x float64, notes []string) {
	if g.hasKey(tiles) {
		addKey(c, g.keyFor(tiles...), x)
	}
	addNotes(c, notes, ink)
	addNotes(c, g.warnings(), alarm)
	c.Height = max(math.Ceil(c.Height), 1)
}

func (g Grid) addRow(c *canvas.Canvas, row []Tile, l gridLayout, k key) {
	captioned := 0.0
	for i, t := range row {
		box := canvas.Box{X: l.gutter + float64(i)*(l.w+l.gap), Y: c.Height, W: l.w, H: l.h}
		if t.Caption != "" {
			c.Add(label(box.X+l.w/2, box.Bottom()+12, canvas.Fit(t.Caption, smallSize, (l.w+l.gap)*1.1), smallSize, canvas.Middle))
			captioned = l.captioned
		}
		if !g.Heat { // a photograph keeps its shape
			zoom := min(l.w/float64(t.W), l.h/float64(t.H))
			box.W, box.H = zoom*float64(t.W), zoom*float64(t.H)
		}
		if g.PerTile {
			k = g.keyFor(t)
		}
		c.Add(canvas.Bitmap{Box: box, Image: t.image(k)})
	}
	c.Height += l.h + l.gap + captioned
}

func (g Grid) hasKey(tiles []Tile) bool { return g.Heat && !g.PerTile && extentOf(tiles).seen }

// addKey draws the colours, between the values of their ends.
func addKey(c *canvas.Canvas, k key, x float64) {
	const width = 96
	ramp := Tile{C: 1, H: 1, W: width}
	for i := range width {
		ramp.Values = append(ramp.Values, float32(i))
	}
	lo, hi := Ends(k.lo, k.hi)
	start := x + math.Round(1.15*canvas.TextWidth(lo, smallSize)) + 6
	c.Add(label(start-5, c.Height+11, lo, smallSize, canvas.End),
		canvas.Bitmap{Box: canvas.Box{X: start, Y: c.Height + 3, W: width, H: 8}, Image: ramp.image(key{0, width - 1, k.colors, k.root})},
		label(start+width+5, c.Height+11, hi, smallSize, canvas.Start))
	c.Width = max(c.Width, math.Ceil(start+width+10+1.15*canvas.TextWidth(hi, smallSize)))
	c.Height += 16
}

func (g Grid) warnings() []string {
	for _, t := range g.tiles() {
		if slices.ContainsFunc(t.Values, func(v float32) bool { return !finite(float64(v)) }) {
			return append(slices.Clip(g.Warnings), "green marks NaN or Inf")
		}
	}
	return g.Warnings
}

// notes adds advice if images that are drawn in one of the usual ranges seem to have another.
func (g Grid) notes() []string {
	if g.Heat || g.PerTile {
		return g.Notes
	}
	values, misfit := extentOf(g.tiles()), false
	switch {
	case g.Min == -1 && g.Max == 1:
		// The values may be meant as 0 to 1, or as 0 to 255.
		misfit = values.lo >= 0 && (values.lo <= 0.05 || values.hi >= 2)
	case g.Min == 0 && g.Max == 255:
		// The integers may be class numbers, or have more than 8 bits.
		misfit = values.lo < 0 || values.hi < 32 || values.hi > 255
	}
	if !misfit || values.lo == values.hi {
		return g.Notes
	}
	return append(slices.Clip(g.Notes), fmt.Sprintf("black is %v and white is %v, but these go from %s to %s",
		g.Min, g.Max, Number(values.lo), Number(values.hi)))
}

// Text describes the grid.
func (g Grid) Text() string {
	var lines []string
	if g.Title != "" {
		lines = append(lines, g.Title)
	}
	for _, band := range g.Bands {
		line := fmt.Sprintf("%d images", len(band.Tiles))
		if len(band.Tiles) == 1 {
			line = "1 image"
		}
		if len(band.Tiles) > 0 {
			line += fmt.Sprintf(" of %d × %d", band.Tiles[0].Full.Y, band.Tiles[0].Full.X)
		}
		var captions []string
		for _, t := range band.Tiles {
			if t.Caption != "" {
				captions = append(captions, t.Caption)
			}
		}
		if captions != nil {
			line += ": " + strings.Join(captions, ", ")
		}
		lines = append(lines, strings.TrimPrefix(band.Label+": "+line, ": "))
	}
	if tiles := g.tiles(); g.hasKey(tiles) {
		k := g.keyFor(tiles...)
		lo, hi := Ends(k.lo, k.hi)
		lines = append(lines, "the colours go from "+lo+" to "+hi)
	}
	lines = slices.Concat(lines, g.cellText(), g.notes(), g.warnings())
	for i, line := range lines {
		lines[i] = canvas.FitCells(line, 160)
	}
	return cmp.Or(strings.Join(lines, "\n"), "no images")
}
