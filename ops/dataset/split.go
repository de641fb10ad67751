package dataset

import (
	"cmp"
	"hash/fnv"
	"math"
	"path/filepath"
	"slices"

	"kiln/ops"
)

// A part is the examples from start on, of a set of the given size.
type part struct{ start, of int }

// Split sets aside a fraction of the examples for validation, and at least one. They are chosen at random,
// but are the same on every run. Of tokens it sets aside the end, so that the parts share no text.
//
// In an image folder, a hash of each image's path chooses its part, so adding or removing images moves no
// other from one part to the other. The sizes of the parts then match the fraction only on average.
func (s *Set) Split(fraction float64) (train, validation *Set) {
	if !(fraction > 0 && fraction < 1) || s.heldOut(fraction) >= s.count {
		panic(ops.Errorf("dataset.Split", "needs a fraction between 0 and 1 that leaves examples in both parts, got %v of %d", fraction, s.count))
	}
	if s.inputs.folder == nil {
		return s.splitByIndex(fraction)
	}
	train, validation = s.splitByName(fraction)
	if old := s.format1; old != nil && old.heldOut(fraction) < old.count {
		train.format1, validation.format1 = old.splitByIndex(fraction)
	}
	return train, validation
}

func (s *Set) heldOut(fraction float64) int {
	return max(int(math.Round(fraction*float64(s.count))), 1)
}

func (s *Set) splitByIndex(fraction float64) (train, validation *Set) {
	cut := func(start, count int) *Set {
		p := *s
		p.count, p.splits = count, append([]part{{start, s.count}}, s.splits...)
		return &p
	}
	held := s.heldOut(fraction)
	return cut(0, s.count-held), cut(s.count-held, held)
}

// splitByName gives each image a number in [0, 1) from its name, and sets aside those below fraction.
// Both parts are in the order of those numbers, so that their first batches are a fair sample.
func (s *Set) splitByName(fraction float64) (train, validation *Set) {
	rows, draws := make([]int, s.count), map[int]float64{}
	for i := range rows {
		rows[i] = s.row(i)
		name := fnv.New64a()
		name.Write([]byte(filepath.ToSlash(s.inputs.folder.images[rows[i]])))
		draws[rows[i]] = float64(hash(name.Sum64(), uint64(s.depth))>>11) / (1 << 53)
	}
	slices.SortStableFunc(rows, func(a, b int) int { return cmp.Compare(draws[a], draws[b]) })
	held, _ := slices.BinarySearchFunc(rows, fraction, func(row int, fraction float64) int { return cmp.Compare(draws[row], fraction) })
	held = min(max(held, 1), s.count-1)
	cut := func(rows []int) *Set {
		p := *s
		p.count, p.members, p.splits, p.depth, p.format1 = len(rows), slices.Clone(rows), nil, s.depth+1, nil
		return &p
	}
	return cut(rows[held:]), cut(rows[:held])
}

// Format1 gives a loader the examples of an image folder as checkpoints of format 1 knew them: split by
// index, and with no number for an empty class. A trainer that loads such a checkpoint uses it by itself.
func Format1() Option {
	return func(l *Loader) {
		if l.set.format1 != nil {
			l.set = l.set.format1
		}
	}
}
