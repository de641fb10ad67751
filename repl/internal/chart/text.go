package chart

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"kiln/repl/internal/canvas"
)

// The size of a panel in characters. Each holds 2 by 4 braille dots.
const (
	textColumns = 64
	textRows    = 12
)

// A TextStyle says how much of a figure its text draws.
type TextStyle int

// The styles.
const (
	Words        TextStyle = iota // a line for each series
	Braille                       // and the panels in dots
	ColorBraille                  // with ANSI colours
)

// Text describes or draws the figure in characters.
func (f Figure) Text(style TextStyle) string {
	var lines []string
	add := func(text string) {
		if text != "" {
			lines = append(lines, canvas.FitCells(text, 120))
		}
	}
	add(f.Title)
	rows := max(textRows+2-2*len(f.Panels), 4)
	for i := range f.Panels {
		p := &f.Panels[i]
		if p.Series == nil {
			continue
		}
		add(p.heading())
		frame, left := p.survey()
		if p.X.Names != nil {
			lines = append(lines, p.textBars(style)...)
		} else if style != Words {
			lines = append(lines, frame.braille(rows, style)...)
		}
		for i, s := range p.Series[:min(len(p.Series), maxLegend)] {
			name := canvas.FitCells(cmp.Or(s.Name, fmt.Sprint("series ", i+1)), 40)
			if s.Name == "" && len(p.Series) == 1 {
				lines = append(lines, s.summary())
			} else {
				lines = append(lines, tint(name, s, style)+": "+s.summary())
			}
		}
		if more := len(p.Series) - maxLegend; more > 0 {
			add(fmt.Sprintf("and %d more", more))
		}
		for _, warning := range left.warnings(p) {
			add(warning)
		}
	}
	for _, note := range slices.Concat(f.Notes, f.Warnings) {
		add(note)
	}
	return cmp.Or(strings.Join(lines, "\n"), "no points")
}

// ansiPalette holds the nearest of a terminal's 256 colours to each of the palette's.
var ansiPalette = []int{69, 209, 36, 141, 169, 38, 178, 247, 107, 131, 62, 176, 30, 210, 110, 100}

func tint(text string, s Series, style TextStyle) string {
	if style != ColorBraille {
		return text
	}
	return fmt.Sprintf("\x1b[38;5;%dm%s\x1b[39m", ansiPalette[s.Color%len(ansiPalette)], text)
}

// A dotCell is a braille character, in the colour of the last series to touch it.
type dotCell struct {
	dots   rune
	series int
}

func (f frame) braille(rows int, style TextStyle) []string {
	f.Box = canvas.Box{W: 2*textColumns - 1, H: float64(4*rows - 1)}
	cells := make([][textColumns]dotCell, rows)
	for i, s := range f.panel.Series {
		f.trace(s, func(p canvas.Point) {
			x, y := int(math.Round(p.X)), int(math.Round(p.Y))
			cell := &cells[y/4][x/2]
			*cell = dotCell{cell.dots | [4][2]rune{{1, 8}, {2, 16}, {4, 32}, {64, 128}}[y%4][x%2], i}
		})
	}
	labels, gutter := make([]string, rows), 0
	for _, t := range f.y.ticks(rows / 3) {
		labels[int(math.Round((1-f.y.share(t.value))*f.H))/4] = t.text
		gutter = max(gutter, len(t.text))
	}
	var lines []string
	for row := range cells {
		line := fmt.Sprintf("%*s │", gutter, "")
		if labels[row] != "" {
			line = fmt.Sprintf("%*s ┤", gutter, labels[row])
		}
		for _, cell := range cells[row] {
			if cell.dots == 0 {
				line += " "
			} else {
				line += tint(string(0x2800+cell.dots), f.panel.Series[cell.series], style)
			}
		}
		lines = append(lines, strings.TrimRight(line, " "))
	}
	return append(lines, f.textAxis(gutter)...)
}

// trace calls dot for each dot of a series.
func (f frame) trace(s Series, dot func(canvas.Point)) {
	var paths [][]canvas.Point
	switch {
	case s.Mark == Points:
		for _, p := range f.points(s) {
			dot(p)
		}
	case s.Mark == Bins:
		paths = hatched(f.bins(s))
	case s.Mark == Bars:
		paths = hatched(f.bars(s))
	case s.Mark == Arrows || s.Mark == Contours:
		paths = f.segments(s)
	case s.Smooth > 1:
		paths = f.paths(s.smoothed())
	default:
		paths = f.paths(s)
	}
	for _, path := range paths {
		for i, to := range path {
			from := path[max(i-1, 0)]
			steps := math.Ceil(max(math.Abs(to.X-from.X), math.Abs(to.Y-from.Y), 1))
			for step := 1.0; step <= steps; step++ {
				dot(canvas.Point{X: from.X + (to.X-from.X)*step/steps, Y: from.Y + (to.Y-from.Y)*step/steps})
			}
		}
	}
}

// hatched fills boxes with upright lines.
func hatched(boxes []canvas.Box) (paths [][]canvas.Point) {
	for _, b := range boxes {
		for x := b.X; x < b.Right(); x++ {
			paths = append(paths, []canvas.Point{{X: x, Y: b.Y}, {X: x, Y: b.Bottom()}})
		}
	}
	return paths
}

func (f frame) textAxis(gutter int) []string {
	rule, labels := []rune(strings.Repeat("─", textColumns)), ""
	for _, t := range f.x.ticks(5) {
		column := int(math.Round(f.x.share(t.value)*f.W)) / 2
		if gap := gutter + 2 + column - len(t.text)/2 - len(labels); gap > 0 {
			rule[column], labels = '┬', labels+strings.Repeat(" ", gap)+t.text
		}
	}
	if name := f.panel.X.Label; name != "" {
		labels += "  " + canvas.FitCells(name, max(76-len(labels), 8))
	}
	return []string{fmt.Sprintf("%*s └%s", gutter, "", string(rule)), labels}
}

// Sparkline draws counts as a row of blocks.
func Sparkline(counts []int) string {
	most := 1
	for _, count := range counts {
		most = max(most, count)
	}
	line := make([]rune, len(counts))
	for i, count := range counts {
		line[i] = []rune(" ▁▂▃▄▅▆▇█")[(8*count+most-1)/most]
	}
	return string(line)
}

// SmallHistogram draws counts as bars, with no axes, at the height of a line of text.
func SmallHistogram(counts []int) *canvas.Canvas {
	c := &canvas.Canvas{Width: 4 * float64(len(counts)), Height: 22}
	most := 1
	for _, count := range counts {
		most = max(most, count)
	}
	var outline []canvas.Point
	for i, count := range counts {
		y := c.Height - math.Ceil(c.Height*float64(count)/float64(most))
		outline = append(outline, canvas.Point{X: 4 * float64(i), Y: y}, canvas.Point{X: 4 * float64(i+1), Y: y})
	}
	outline = append(outline, canvas.Point{X: c.Width, Y: c.Height}, canvas.Point{Y: c.Height})
	c.Add(canvas.Fill{Outline: outline, Color: palette[0]})
	return c
}
