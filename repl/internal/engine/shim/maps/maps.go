// Package maps stands for the standard one in cells.
package maps

import "iter"

// All is [maps.All].
func All[M ~map[K]V, K comparable, V any](m M) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		for key, value := range m {
			if !yield(key, value) {
				break
			}
		}
	}
}

// Keys is [maps.Keys].
func Keys[M ~map[K]V, K comparable, V any](m M) iter.Seq[K] {
	return func(yield func(K) bool) { All(m)(func(key K, _ V) bool { return yield(key) }) }
}

// Values is [maps.Values].
func Values[M ~map[K]V, K comparable, V any](m M) iter.Seq[V] {
	return func(yield func(V) bool) { All(m)(func(_ K, value V) bool { return yield(value) }) }
}

// Insert is [maps.Insert].
func Insert[M ~map[K]V, K comparable, V any](m M, pairs iter.Seq2[K, V]) {
	for key, value := range pairs {
		m[key] = value
	}
}

// Collect is [maps.Collect].
func Collect[K comparable, V any](pairs iter.Seq2[K, V]) map[K]V {
	collected := map[K]V{}
	Insert(collected, pairs)
	return collected
}

// Copy is [maps.Copy].
func Copy[M1 ~map[K]V, M2 ~map[K]V, K comparable, V any](dst M1, src M2) { Insert(dst, All(src)) }

// Clone is [maps.Clone].
func Clone[M ~map[K]V, K comparable, V any](m M) M {
	if m == nil {
		return nil
	}
	return Collect(All(m))
}

// DeleteFunc is [maps.DeleteFunc].
func DeleteFunc[M ~map[K]V, K comparable, V any](m M, doomed func(K, V) bool) {
	for key, value := range m {
		if doomed(key, value) {
			delete(m, key)
		}
	}
}

// Equal is [maps.Equal].
func Equal[M1, M2 ~map[K]V, K, V comparable](a M1, b M2) bool {
	return EqualFunc(a, b, func(x, y V) bool { return x == y })
}

// EqualFunc is [maps.EqualFunc].
func EqualFunc[M1 ~map[K]V1, M2 ~map[K]V2, K comparable, V1, V2 any](a M1, b M2, equal func(V1, V2) bool) bool {
	same := len(a) == len(b)
	for key, x := range a {
		y, found := b[key]
		if same = same && found && equal(x, y); !same {
			break
		}
	}
	return same
}
