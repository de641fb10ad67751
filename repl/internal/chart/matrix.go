package chart

import (
	"cmp"
	"fmt"
	"image/color"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"kiln/repl/internal/canvas"
)

// Cells says what is written around and in the tiles of a grid, which are matrices of one size.
type Cells struct {
	// Rows and Columns name those of the whole matrix, of which a tile may be a sample. Nil means numbers.
	Rows, Columns []string
	X, Y          string // what the columns and the rows are
	// Values writes its value in each cell, and Texts has other words for them, row by row.
	Values bool
	Texts  []string
}

// lineHeight is the room that a line of small text needs.
const lineHeight = 13

// A nameRow is names under evenly spaced columns. They stand upright if they do not
// fit side by side, and some are skipped if they do not fit then.
type nameRow struct {
	names  []string
	stride int
	upward bool
	height float64
}

func layOutNames(names []string, spacing, maxHeight float64) nameRow {
	if len(names) == 0 {
		return nameRow{}
	}
	width := widest(names) + 4
	if width <= spacing || width <= 2.5*lineHeight && spacing < lineHeight {
		return nameRow{names, int(math.Ceil(width / spacing)), false, 16}
	}
	return nameRow{names, int(math.Ceil(lineHeight / spacing)), true, math.Round(min(width, maxHeight)) + 8}
}

// draw writes the names under a box, the i-th at x(i).
func (r nameRow) draw(c *canvas.Canvas, box canvas.Box, x func(i int) float64) {
	for i := 0; i < len(r.names); i += r.stride {
		l := label(x(i), box.Bottom()+14, canvas.OneLine(r.names[i]), smallSize, canvas.Middle)
		if r.upward {
			l = label(x(i)+4, box.Bottom()+5, canvas.Fit(r.names[i], smallSize, r.height-6), smallSize, canvas.End)
			l.Upward = true
		}
		if x(i) >= box.X && x(i) <= box.Right() {
			c.Add(l)
		}
	}
}

func widest(texts []string) (width float64) {
	for _, text := range texts {
		width = max(width, 1.05*canvas.TextWidth(text, smallSize))
	}
	return width
}

// sampledNames returns the names that a tile shows when it samples count rows or columns out of all.
func sampledNames(names []string, count, all int) []string {
	sampled, stride := make([]string, count), (all+count-1)/count
	for i := range sampled {
		if at := min(i*stride, all-1); names == nil {
			sampled[i] = fmt.Sprint(at)
		} else {
			sampled[i] = names[at]
		}
	}
	return sampled
}

// texts returns what is written in each cell of t, or nil.
func (cells *Cells) texts(t Tile) []string {
	if len(cells.Texts) == len(t.Values) {
		return cells.Texts
	}
	if !cells.Values {
		return nil
	}
	// All have the decimals that show two or three digits of the largest, or none if all are whole.
	values, decimals := extentOf([]Tile{t}), 0
	size := max(-values.lo, values.hi)
	if values.fractions {
		power := int(math.Floor(math.Log10(size)))
		decimals = max(min(2-power, 2), 1-power, 0)
	}
	texts := make([]string, len(t.Values))
	for i, v := range t.Values {
		if texts[i] = fmt.Sprintf("%.*f", decimals, v); decimals > 4 || size >= 1e7 {
			texts[i] = significant(float64(v), 2)
		} else if strings.Trim(texts[i], "-0.") == "" {
			texts[i] = "0"
		}
	}
	return texts
}

// A matrixLayout is the sizes that the labelled matrices of a grid share.
type matrixLayout struct {
	perRow       int
	cellW, cellH float64
	gutter       float64 // for the names of the rows
	rows         []string
	columns      nameRow
}

const (
	matrixGap = 14
	// maxCellTexts is the most cells of a picture that have text.
	maxCellTexts = 2500
)

func (g Grid) matrixLayout(tiles []Tile) matrixLayout {
	t := tiles[0]
	l := matrixLayout{perRow: min(cmp.Or(g.Columns, 4), len(tiles)), rows: sampledNames(g.Cells.Rows, t.H, t.Full.Y)}
	l.gutter = math.Round(min(widest(l.rows), 180)) + 8
	// Cells grow until each has a name and its text, as far as the page allows.
	w := max(min(cmp.Or(g.TileSize, 192)/float64(max(t.W, t.H)), 48), lineHeight)
	h := w
	for _, tile := range tiles {
		if texts := g.Cells.texts(tile); texts != nil {
			w, h = max(w, min(widest(texts)+6, 90)), max(h, lineHeight+5)
		}
	}
	room := maxGridWidth - l.gutter
	l.perRow = max(min(l.perRow, int((room+matrixGap)/(w*float64(t.W)+matrixGap))), min(l.perRow, (len(tiles)+5)/6))
	l.cellW = max(min(w, ((room+matrixGap)/float64(l.perRow)-matrixGap)/float64(t.W)), 1/float64(t.W))
	l.cellH = min(h, max(l.cellW, lineHeight+5), 2000/float64(t.H))
	if l.cellW < lineHeight && t.H > 32 {
		l.cellH = min(l.cellH, l.cellW)
	}
	l.columns = layOutNames(sampledNames(g.Cells.Columns, t.W, t.Full.X), l.cellW, 110)
	return l
}

// matrices lays out a grid that has Cells.
func (g Grid) matrices(tiles []Tile) *canvas.Canvas {
	l, k, notes := g.matrixLayout(tiles), g.keyFor(tiles...), g.Notes
	w, h := l.cellW*float64(tiles[0].W), l.cellH*float64(tiles[0].H)
	c := &canvas.Canvas{Width: l.gutter + float64(l.perRow)*(w+matrixGap) - matrixGap}
	written := l.cellW >= 2*smallSize && l.cellH >= lineHeight && len(tiles)*len(tiles[0].Values) <= maxCellTexts
	if !written && (g.Cells.Values || g.Cells.Texts != nil) {
		notes = append(slices.Clip(notes), "the cells are too many to write in")
	}
	g.widenForText(c, slices.Concat(notes, g.warnings(), []string{g.Cells.Y}))
	addTitle(c, g.Title)
	if g.Cells.Y != "" {
		c.Add(label(2, c.Height+12, canvas.Fit(g.Cells.Y, textSize, c.Width), textSize, canvas.Start))
		c.Height += 18
	}
	c.Height += 4 // the first row's name may be taller than the row
	for row := range slices.Chunk(tiles, l.perRow) {
		if slices.ContainsFunc(row, func(t Tile) bool { return t.Caption != "" }) {
			c.Height += 16
		}
		for i := 0; i < len(l.rows); i += int(math.Ceil(lineHeight/l.cellH - 0.01)) {
			c.Add(label(l.gutter-5, c.Height+(float64(i)+0.5)*l.cellH+4, canvas.Fit(l.rows[i], smallSize, l.gutter), smallSize, canvas.End))
		}
		for i, t := range row {
			box := canvas.Box{X: l.gutter + float64(i)*(w+matrixGap), Y: c.Height, W: w, H: h}
			if g.PerTile {
				k = g.keyFor(t)
			}
			c.Add(canvas.Bitmap{Box: box, Image: t.image(k)}, label(box.X+w/2, box.Y-4, canvas.Fit(t.Caption, smallSize, w), smallSize, canvas.Middle))
			l.columns.draw(c, box, func(i int) float64 { return box.X + (float64(i)+0.5)*l.cellW })
			if written {
				l.writeCells(c, box, t, g.Cells.texts(t), k)
			}
		}
		c.Height += h + l.columns.height + 4
	}
	if g.Cells.X != "" {
		c.Add(label(l.gutter+float64(l.perRow)*(w+matrixGap)/2-matrixGap/2, c.Height+11, canvas.Fit(g.Cells.X, textSize, c.Width), textSize, canvas.Middle))
		c.Height += 18
	}
	g.finish(c, tiles, l.gutter, notes)
	return c
}

// writeCells writes in black or white, whichever reads on the cell's colour.
func (l matrixLayout) writeCells(c *canvas.Canvas, box canvas.Box, t Tile, texts []string, k key) {
	colors := t.image(k)
	for i, text := range texts {
		x, y := i%t.W, i/t.W
		written := label(box.X+(float64(x)+0.5)*l.cellW, box.Y+(float64(y)+0.5)*l.cellH+4, canvas.Fit(text, smallSize, l.cellW), smallSize, canvas.Middle)
		if written.Color = grey[0]; color.GrayModel.Convert(colors.At(x, y)).(color.Gray).Y < 140 {
			written.Color = grey[1]
		}
		c.Add(written)
	}
}

// cellText is one small labelled matrix as a table.
func (g Grid) cellText() []string {
	const maxRows, maxColumns, nameWidth = 40, 16, 24
	tiles := g.tiles()
	if g.Cells == nil || len(tiles) != 1 || tiles[0].H > maxRows || tiles[0].W > maxColumns {
		return nil
	}
	t, cells := tiles[0], *g.Cells
	cells.Values = true
	var table strings.Builder
	writer := tabwriter.NewWriter(&table, 0, 0, 1, ' ', tabwriter.AlignRight)
	line := func(name string, texts []string) {
		fmt.Fprint(writer, canvas.FitCells(name, nameWidth), "\t")
		for _, text := range texts {
			fmt.Fprint(writer, canvas.FitCells(text, 120/t.W), "\t")
		}
		fmt.Fprintln(writer)
	}
	line(strings.Trim(cells.Y+` \ `+cells.X, ` \`), sampledNames(cells.Columns, t.W, t.Full.X))
	texts := cells.texts(t)
	for i, name := range sampledNames(cells.Rows, t.H, t.Full.Y) {
		line(name, texts[i*t.W:][:t.W])
	}
	_ = writer.Flush() // a Builder does not fail
	return strings.Split(strings.TrimSuffix(table.String(), "\n"), "\n")
}

// Ramp returns the red, green and blue, from 0 to 1, of n evenly spaced colours of a
// heat map: of one for values of either sign, or of one for magnitudes.
func Ramp(n int, signed bool) (levels []float32) {
	colors := sequential
	if signed {
		colors = diverging
	}
	for i := range n {
		c := colors.at(float64(i) / float64(n-1))
		levels = append(levels, float32(c.R)/255, float32(c.G)/255, float32(c.B)/255)
	}
	return levels
}
