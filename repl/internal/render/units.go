package render

import (
	"strings"

	"github.com/dustin/go-humanize"
)

// Bytes writes a size, as in "1.5 MiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Count writes a number with its thousands marked, as in "20,494,211".
func Count(n int64) string { return humanize.Comma(n) }

// large writes a number with a prefix, as in "1.5 G".
func large(n int64) string { return strings.TrimSpace(humanize.SIWithDigits(float64(n), 1, "")) }
