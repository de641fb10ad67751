// Package temps gives up the temporary tensors of built-in code as soon as they are dead, without waiting for the collector.
package temps

import "kiln/ops"

// A List collects temporaries, to discard them together:
//
//	var tmp temps.List
//	defer tmp.Discard()
//	return tmp.Keep(x.Scale(2)).Add(y)
type List struct{ kept []*ops.Tensor }

// Keep adds t, which may be nil, and returns it.
func (s *List) Keep(t *ops.Tensor) *ops.Tensor {
	s.kept = append(s.kept, t)
	return t
}

// Discard gives up all that was kept.
func (s *List) Discard() {
	ops.Discard(s.kept...)
	s.kept = nil
}

// Replace discards *h, which the caller owns, and stores next there.
func Replace(h **ops.Tensor, next *ops.Tensor) {
	ops.Discard(*h)
	*h = next
}
