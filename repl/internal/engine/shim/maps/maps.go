// Package maps stands for part of the standard one in cells.
package maps

import "maps"

// Clone is [maps.Clone].
func Clone[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return nil
	}
	clone := make(M, len(m))
	maps.Copy(clone, m)
	return clone
}
