package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"kiln/kernels"
)

// OutOfMemory says what was asked for and what holds the memory.
type OutOfMemory struct{ message string }

func (e *OutOfMemory) Error() string { return e.message }

// Unwrap returns kernels.ErrOutOfMemory.
func (e *OutOfMemory) Unwrap() error { return kernels.ErrOutOfMemory }

func (p *Pool) outOfMemory(asked int) error {
	type group struct {
		label string
		count int
		bytes int64
	}
	groups := map[string]group{}
	for _, l := range p.leases {
		if b := l.owner.Value(); b != nil {
			label := fmt.Sprintf("%v from %s", b.Shape, b.Op)
			groups[label] = group{label, groups[label].count + 1, groups[label].bytes + int64(l.bytes)}
		}
	}
	largest := slices.SortedFunc(maps.Values(groups), func(a, b group) int {
		return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.label, b.label))
	})

	var text strings.Builder
	fmt.Fprintf(&text, "out of memory on %s: asked for %s, with %s of %s in use",
		p.device.Name(), byteSize(int64(asked)), byteSize(p.inUse), byteSize(p.device.Capacity()))
	if len(largest) > 0 {
		text.WriteString("; the largest holders:")
	}
	for _, g := range largest[:min(5, len(largest))] {
		fmt.Fprintf(&text, "\n  %10s  %d × %s", byteSize(g.bytes), g.count, g.label)
	}
	return &OutOfMemory{text.String()}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
