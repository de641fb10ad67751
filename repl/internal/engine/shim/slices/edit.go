package slices

import "math"

// Clip is [slices.Clip].
func Clip[S ~[]E, E any](s S) S { return s[:len(s):len(s)] }

// Clone is [slices.Clone].
func Clone[S ~[]E, E any](s S) S { return append(Clip(s[:0]), s...) }

// Grow is [slices.Grow].
func Grow[S ~[]E, E any](s S, n int) S {
	if n < 0 {
		panic("cannot be negative")
	}
	if spare := cap(s) - len(s); n > spare {
		return append(s[:cap(s)], make(S, n-spare)...)[:len(s)]
	}
	return s
}

// Concat is [slices.Concat].
func Concat[S ~[]E, E any](parts ...S) (joined S) {
	total := 0
	for _, part := range parts {
		total += len(part)
	}
	joined = Grow(joined, total)
	for _, part := range parts {
		joined = append(joined, part...)
	}
	return joined
}

// Repeat is [slices.Repeat].
func Repeat[S ~[]E, E any](s S, count int) S {
	if count < 0 {
		panic("cannot be negative")
	}
	if count > 0 && len(s) > math.MaxInt/count {
		panic("the result of (len(x) * count) overflows")
	}
	repeated := make(S, len(s)*count)
	for filled := copy(repeated, s); filled < len(repeated); filled *= 2 {
		copy(repeated[filled:], repeated[:filled])
	}
	return repeated
}

// Reverse is [slices.Reverse].
func Reverse[S ~[]E, E any](s S) {
	for i := range len(s) / 2 {
		mirror := len(s) - 1 - i
		s[i], s[mirror] = s[mirror], s[i]
	}
}

// shorten zeroes what it cuts off, so that it can be collected.
func shorten[S ~[]E, E any](s S, n int) S {
	clear(s[n:])
	return s[:n]
}

// Delete is [slices.Delete].
func Delete[S ~[]E, E any](s S, i, j int) S {
	gone := len(s[i:j:len(s)])
	copy(s[i:], s[j:])
	return shorten(s, len(s)-gone)
}

// Insert is [slices.Insert].
func Insert[S ~[]E, E any](s S, i int, values ...E) S {
	return Replace(s, len(s)-len(s[i:]), i, values...)
}

// Replace is [slices.Replace].
func Replace[S ~[]E, E any](s S, i, j int, values ...E) S {
	gone, tail := len(s[i:j]), s[j:]
	total := len(s) - gone + len(values)
	var result S
	if total > cap(s) {
		result = append(s[:i], make(S, total-i)...)
	} else {
		result, values = s[:total], Clone(values) // They may be part of s.
	}
	copy(result[i+len(values):], tail)
	copy(result[i:], values)
	if total < len(s) {
		return shorten(s, total)
	}
	return result
}

// DeleteFunc is [slices.DeleteFunc].
func DeleteFunc[S ~[]E, E any](s S, doomed func(E) bool) S {
	kept := 0
	for _, e := range s {
		if !doomed(e) {
			s[kept] = e
			kept++
		}
	}
	return shorten(s, kept)
}

// Compact is [slices.Compact].
func Compact[S ~[]E, E comparable](s S) S {
	return CompactFunc(s, func(a, b E) bool { return a == b })
}

// CompactFunc is [slices.CompactFunc].
func CompactFunc[S ~[]E, E any](s S, equal func(E, E) bool) S {
	var previous E
	started := false
	return DeleteFunc(s, func(e E) bool {
		repeats := started && equal(e, previous)
		previous, started = e, true
		return repeats
	})
}
