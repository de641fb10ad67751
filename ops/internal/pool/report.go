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

// OutOfMemory returns the error for a request of so many bytes, or if that is 0, for a kernel's working memory.
func (p *Pool) OutOfMemory(asked int) error {
	type group struct {
		label string
		count int
		bytes int64
	}
	groups := map[string]group{}
	for _, e := range p.entries {
		if b := e.weak.Value(); b != nil && e.addr != 0 {
			label := fmt.Sprintf("%v from %s", b.Shape, b.Op)
			groups[label] = group{label, groups[label].count + 1, groups[label].bytes + int64(e.Bytes)}
		}
	}
	largest := slices.SortedFunc(maps.Values(groups), func(a, b group) int {
		return cmp.Or(cmp.Compare(b.bytes, a.bytes), cmp.Compare(a.label, b.label))
	})

	var text strings.Builder
	request := "a kernel's working memory"
	if asked > 0 {
		request = byteSize(int64(asked))
	}
	fmt.Fprintf(&text, "out of memory on %s: asked for %s, with %s of %s in use",
		p.device.Name(), request, byteSize(p.inUse), byteSize(p.device.Capacity()))
	if len(largest) > 0 {
		text.WriteString("; the largest holders:")
	}
	for _, g := range largest[:min(5, len(largest))] {
		fmt.Fprintf(&text, "\n  %10s  %d × %s", byteSize(g.bytes), g.count, g.label)
	}
	return &OutOfMemory{text.String()}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
