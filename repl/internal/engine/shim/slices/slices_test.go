package slices

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	std "slices"
	"testing"
)

type floats []float64

// outcome describes all that a caller can see of f on a copy of s that has room to spare.
func outcome(s floats, spare int, f func(floats) any) (text string) {
	mine := append(make(floats, 0, len(s)+spare), s...)
	if s == nil {
		mine = nil
	}
	defer func() { text += fmt.Sprint(recover(), mine[:cap(mine)]) }()
	result := f(mine)
	if r, ok := result.(floats); ok {
		return fmt.Sprint(r, r == nil, cap(r))
	}
	return fmt.Sprint(result)
}

func TestItAgreesWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(most int) (s floats) {
		for range random.IntN(most) {
			s = append(s, []float64{float64(random.IntN(9)), random.Float64() * 9, math.NaN()}[random.IntN(41)/20])
		}
		return s
	}
	byWhole := func(a, b float64) int { return cmp.Compare(math.Floor(a), math.Floor(b)) }
	near, small := func(a, b float64) bool { return a-b < 1 }, func(a float64) bool { return a < 3 }
	both := func(a, b any) any { return [2]any{a, b} }
	for range 2000 {
		s, other := draw(1<<random.IntN(7)), draw(4)
		i, j, spare := random.IntN(len(s)+2), random.IntN(len(s)+1), random.IntN(5)
		x := float64(i)
		for name, pair := range map[string][2]func(floats) any{
			"Clone":      {func(s floats) any { return Clone(s) }, func(s floats) any { return std.Clone(s) }},
			"Grow":       {func(s floats) any { return Grow(s, i-1) }, func(s floats) any { return std.Grow(s, i-1) }},
			"Concat":     {func(s floats) any { return Concat(s, other) }, func(s floats) any { return std.Concat(s, other) }},
			"Repeat":     {func(s floats) any { return Repeat(s, i-1) }, func(s floats) any { return std.Repeat(s, i-1) }},
			"Reverse":    {func(s floats) any { Reverse(s); return s }, func(s floats) any { std.Reverse(s); return s }},
			"Delete":     {func(s floats) any { return Delete(s, i, j) }, func(s floats) any { return std.Delete(s, i, j) }},
			"Insert":     {func(s floats) any { return Insert(s, i, other...) }, func(s floats) any { return std.Insert(s, i, other...) }},
			"Insert/own": {func(s floats) any { return Insert(s, i, s[j:]...) }, func(s floats) any { return std.Insert(s, i, s[j:]...) }},
			"Replace":    {func(s floats) any { return Replace(s, i, j, other...) }, func(s floats) any { return std.Replace(s, i, j, other...) }},
			"DeleteFunc": {func(s floats) any { return DeleteFunc(s, small) }, func(s floats) any { return std.DeleteFunc(s, small) }},
			"Compact":    {func(s floats) any { return CompactFunc(Compact(s), near) }, func(s floats) any { return std.CompactFunc(std.Compact(s), near) }},
			"Sort":       {func(s floats) any { Sort(s); return both(BinarySearch(s, x)) }, func(s floats) any { std.Sort(s); return both(std.BinarySearch(s, x)) }},
			"SortFunc":   {func(s floats) any { SortFunc(s, byWhole); return IsSorted(s) }, func(s floats) any { std.SortFunc(s, byWhole); return std.IsSorted(s) }},
			"Stable":     {func(s floats) any { return SortedStableFunc(Values(s), byWhole) }, func(s floats) any { return std.SortedStableFunc(std.Values(s), byWhole) }},
			"Chunk":      {func(s floats) any { return Collect(Chunk(s, i)) }, func(s floats) any { return std.Collect(std.Chunk(s, i)) }},
			"Index":      {func(s floats) any { return Index(s, x) }, func(s floats) any { return std.Index(s, x) }},
			"Compare":    {func(s floats) any { return both(Compare(s, other), Equal(s, s)) }, func(s floats) any { return both(std.Compare(s, other), std.Equal(s, s)) }},
			"Max":        {func(s floats) any { return both(Max(s), MinFunc(s, byWhole)) }, func(s floats) any { return both(std.Max(s), std.MinFunc(s, byWhole)) }},
			"Min":        {func(s floats) any { return both(MaxFunc(s, byWhole), Min(s)) }, func(s floats) any { return both(std.MaxFunc(s, byWhole), std.Min(s)) }},
		} {
			if got, want := outcome(s, spare, pair[0]), outcome(s, spare, pair[1]); got != want {
				t.Fatalf("%s of %v, with %d, %d and %v:\n got %s\nwant %s", name, s, i, j, other, got, want)
			}
		}
	}
}
