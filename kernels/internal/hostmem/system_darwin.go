package hostmem

import (
	"math"

	"golang.org/x/sys/unix"
)

func populate([]byte) bool { return false }

// measure counts only our own blocks, since macOS makes room by compressing and swapping the rest.
func measure(mapped int64) usage {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		total = math.MaxInt64
	}
	return usage{int64(total), int64(total) - mapped}
}
