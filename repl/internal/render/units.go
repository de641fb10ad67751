package render

import "github.com/dustin/go-humanize"

// Bytes writes a size, as in "1.5 MiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Count writes a number with its thousands marked, as in "20,494,211".
func Count(n int64) string { return humanize.Comma(n) }
