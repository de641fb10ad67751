package render

import (
	"fmt"
	"html"
	"strings"

	"github.com/rivo/uniseg"

	"kiln/repl/internal/canvas"
)

// Limits that keep a table under MaxBytes.
const (
	maxTableCells = 2400
	maxCellBytes  = 200
)

// Inline styles: a notebook that is not trusted loses its style sheets and variables. The greys suit light and dark themes.
const (
	monospace = "font-family:Menlo,Consolas,monospace;"
	Muted     = "color:#868c96;"
	hairline  = "1px solid rgba(134,140,150,.35)"
	Accent    = "#3d8bfd"
	Alarm     = "#e5484d"
)

// A Table is rows of text. A column of numbers is aligned right.
type Table struct {
	Title  string
	Header []string
	Rows   [][]string
	Footer []string
	Shares []float64 // if set, a bar from 0 to 1 after each row
}

// Draw implements [Form].
func (t Table) Draw(target Target) Output { return t.Within(MaxBytes).Draw(target) }

// Within makes a card of as many rows as fit in size bytes.
func (t Table) Within(size int) Card {
	right := t.numericColumns()
	for rows := max(maxTableCells/max(len(right), 1), 1); ; rows = rows * 3 / 4 {
		part := t.head(rows)
		if c := (Card{Text: part.text(right), Markup: part.html(right)}); c.size() <= size || rows == 0 {
			return c
		}
	}
}

// head keeps the first n rows, and says how many it left out.
func (t Table) head(n int) Table {
	if len(t.Rows) > n {
		t.Rows = append(t.Rows[:n:n], []string{"… " + Count(int64(len(t.Rows)-n)) + " more"})
		t.Shares = t.Shares[:min(n, len(t.Shares))]
	}
	return t
}

func (t Table) numericColumns() []bool {
	columns := max(len(t.Header), len(t.Footer))
	for _, row := range t.Rows {
		columns = max(columns, len(row))
	}
	right := make([]bool, columns)
	for column := range right {
		votes := 0
		for _, row := range t.Rows {
			if text := cell(row, column); text != "" && strings.ContainsAny(text[:1], "0123456789+-") {
				votes++
			} else if text != "" {
				votes--
			}
		}
		right[column] = votes > 0 && column > 0
	}
	return right
}

func cell(row []string, column int) string {
	if column >= len(row) {
		return ""
	}
	return cellText(row[column])
}

func cellText(text string) string { return canvas.OneLine(Shorten(text, maxCellBytes)) }

func (t Table) text(right []bool) string {
	rows := append(append([][]string{t.Header}, t.Rows...), t.Footer)
	widths := make([]int, len(right))
	for _, row := range rows {
		for column := range widths {
			widths[column] = max(widths[column], uniseg.StringWidth(cell(row, column)))
		}
	}
	var lines []string
	if t.Title != "" {
		lines = append(lines, t.Title)
	}
	for i, row := range rows {
		if len(row) == 0 {
			continue
		}
		var line strings.Builder
		for column, width := range widths {
			text := cell(row, column)
			padding := strings.Repeat(" ", width-uniseg.StringWidth(text))
			if right[column] {
				line.WriteString(padding + text + "  ")
			} else {
				line.WriteString(text + padding + "  ")
			}
		}
		if i > 0 && i <= len(t.Shares) {
			line.WriteString(textBar(t.Shares[i-1], 10))
		}
		lines = append(lines, strings.TrimRight(line.String(), " "))
	}
	return strings.Join(lines, "\n")
}

// textBar fills a share of width characters, to an eighth of one.
func textBar(share float64, width int) string {
	eighths := int(unit(share)*float64(8*width) + 0.5)
	return strings.Repeat("█", eighths/8) + []string{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"}[eighths%8]
}

// unit clamps x to [0, 1], with NaN as 0.
func unit(x float64) float64 {
	if x > 0 {
		return min(x, 1)
	}
	return 0
}

func (t Table) html(right []bool) string {
	var b strings.Builder
	if t.Title != "" {
		fmt.Fprintf(&b, `<div style="font-weight:600;margin:4px 0">%s</div>`, html.EscapeString(t.Title))
	}
	fmt.Fprintf(&b, `<div style="max-height:520px;overflow:auto"><table style="%smargin:0;table-layout:auto">`, monospace)
	row := func(tag string, cells []string, last string) {
		b.WriteString("<tr>")
		for column := range right {
			text, style := cell(cells, column), "left"
			if right[column] {
				style = "right"
			} else if strings.Contains(text, "█") { // a sparkline, whose empty bins are spaces
				style += ";white-space:pre;color:" + Accent
			}
			if column == len(right)-1 && (strings.Contains(text, " NaN") || strings.Contains(text, " Inf")) { // a count of flaws
				style += ";white-space:pre;font-weight:600;color:" + Alarm
			}
			fmt.Fprintf(&b, `<%s style="text-align:%s;padding:2px 9px">%s</%[1]s>`, tag, style, html.EscapeString(text))
		}
		if t.Shares != nil {
			fmt.Fprintf(&b, `<%s style="padding:2px 9px">%s</%[1]s>`, tag, last)
		}
		b.WriteString("</tr>")
	}
	if len(t.Header) > 0 {
		b.WriteString("<thead>")
		row("th", t.Header, "")
		b.WriteString("</thead>")
	}
	for i, cells := range t.Rows {
		bar := ""
		if i < len(t.Shares) {
			bar = fmt.Sprintf(`<div style="width:%.0fpx;height:8px;border-radius:2px;background:%s"></div>`, 90*unit(t.Shares[i]), Accent)
		}
		row("td", cells, bar)
	}
	if len(t.Footer) > 0 {
		fmt.Fprintf(&b, `<tfoot style="border-top:%s">`, hairline)
		row("th", t.Footer, "")
		b.WriteString("</tfoot>")
	}
	b.WriteString("</table></div>")
	return b.String()
}
