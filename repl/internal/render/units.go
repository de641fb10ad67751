package render

import (
	"github.com/dustin/go-humanize"

	"kiln/ops"
	"kiln/repl/internal/chart"
)

// Bytes writes a size, as in "1.5 MiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Count writes a number with its thousands marked, as in "20,494,211".
func Count(n int64) string { return humanize.Comma(n) }

// Statistics writes a tensor's min, max, mean and std, with enough digits to tell its ends apart.
func Statistics(t *ops.Tensor, s ops.Stats) []string {
	if s.NaNs+s.Infs == t.Len() {
		return make([]string, 4)
	}
	place := func(x float64) string { return chart.NumberWithin(x, s.Min, s.Max) }
	return []string{place(s.Min), place(s.Max), place(s.Mean), chart.Number(s.Std)}
}
