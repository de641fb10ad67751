// Package table lays out the text tables that summaries and reports print.
package table

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Format aligns rows in columns: the first left of them to the left, the rest
// to the right. The first row is the heading.
func Format(left int, rows [][]string) string {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	lines := make([]string, len(rows))
	for r, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			width := widths[i]
			if i < left {
				width = -width
			}
			fmt.Fprintf(&line, "%*s  ", width, cell)
		}
		lines[r] = strings.TrimRight(line.String(), " ")
	}
	return strings.Join(lines, "\n")
}

// Count writes 1234567 as "1,234,567".
func Count(n int) string { return humanize.Comma(int64(n)) }

// Bytes writes 1536 as "1.5 KiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(n)) }

// FLOPs writes 1500000 as "1.5 M".
func FLOPs(n int64) string { return strings.TrimSpace(humanize.SIWithDigits(float64(n), 1, "")) }
