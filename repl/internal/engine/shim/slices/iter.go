package slices

import "iter"

// All is [slices.All].
func All[S ~[]E, E any](s S) iter.Seq2[int, E] {
	return func(yield func(int, E) bool) {
		for i, more := 0, true; more && i < len(s); i++ {
			more = yield(i, s[i])
		}
	}
}

// Backward is [slices.Backward].
func Backward[S ~[]E, E any](s S) iter.Seq2[int, E] {
	return func(yield func(int, E) bool) {
		for i, more := len(s)-1, true; more && i >= 0; i-- {
			more = yield(i, s[i])
		}
	}
}

// Values is [slices.Values].
func Values[S ~[]E, E any](s S) iter.Seq[E] {
	return func(yield func(E) bool) { All(s)(func(_ int, e E) bool { return yield(e) }) }
}

// Chunk is [slices.Chunk].
func Chunk[S ~[]E, E any](s S, size int) iter.Seq[S] {
	if size < 1 {
		panic("cannot be less than 1")
	}
	return func(yield func(S) bool) {
		for rest, more := s, true; more && len(rest) > 0; {
			n := min(size, len(rest))
			more, rest = yield(rest[:n:n]), rest[n:]
		}
	}
}

// AppendSeq is [slices.AppendSeq].
func AppendSeq[S ~[]E, E any](s S, values iter.Seq[E]) S {
	for e := range values {
		s = append(s, e)
	}
	return s
}

// Collect is [slices.Collect].
func Collect[E any](values iter.Seq[E]) (s []E) { return AppendSeq(s, values) }
