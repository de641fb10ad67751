package dataset

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"

	"kiln/ops"
)

func upTo(n int) []int {
	values := make([]int, n)
	for i := range values {
		values[i] = i
	}
	return values
}

// numbered is a set whose inputs count from 0, and whose labels are their negatives.
func numbered(n int) *Set {
	inputs := ops.NewInts(upTo(n), n)
	return FromTensors(inputs, inputs.Neg())
}

func draw(l *Loader, batches int) (drawn []int) {
	for range batches {
		drawn = append(drawn, l.Next().Ints()...)
	}
	return drawn
}

func everything(s *Set) (all []int) {
	for inputs := range NewLoader(s, 7).All() {
		all = append(all, inputs.Ints()...)
	}
	return all
}

func expectInts(t *testing.T, what string, got, want []int) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectPanic(t *testing.T, part string, f func()) {
	t.Helper()
	defer func() {
		t.Helper()
		if err, _ := recover().(*ops.Error); err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an *ops.Error with %q", err, part)
		}
	}()
	f()
}

func TestShuffleIsAnEvenPermutation(t *testing.T) {
	for _, n := range []int{1, 2, 3, 16, 17, 1000, 4097} {
		shuffled := upTo(n)
		for i := range shuffled {
			shuffled[i] = shuffle(i, n, uint64(n))
		}
		expectInts(t, fmt.Sprint("sorted shuffle of ", n), slices.Sorted(slices.Values(shuffled)), upTo(n))
	}
	const n, trials = 10, 18_000
	var pairs [n][n]float64
	for key := range uint64(trials) {
		pairs[shuffle(0, n, key)][shuffle(1, n, key)]++
	}
	for a := range n {
		for b := range n {
			if want := float64(trials) / (n * (n - 1)); a != b && math.Abs(pairs[a][b]-want) > 5*math.Sqrt(want) {
				t.Errorf("%d, %d came first %v times, want about %v", a, b, pairs[a][b], want)
			}
		}
	}
}

// A position in a checkpoint must mean the same batches in every release.
func TestOrderNeverChanges(t *testing.T) {
	train, _ := numbered(100).Split(0.1)
	expectInts(t, "examples", draw(NewLoader(train, 4, Seed(7)), 2), []int{90, 3, 32, 80, 20, 85, 31, 91})
	expectInts(t, "tokens", draw(NewLoader(Tokens(upTo(100), 2), 2, Seed(7)), 2), []int{32, 33, 5, 6, 50, 51, 80, 81})
}

func TestEachEpochHasEveryExampleWithItsLabel(t *testing.T) {
	l := NewLoader(numbered(60), 12)
	var epochs [2][]int
	for i := range 2 * l.Len() {
		inputs, labels := l.NextLabeled()
		expectInts(t, "labels", labels.Neg().Ints(), inputs.Ints())
		epochs[i/l.Len()] = append(epochs[i/l.Len()], inputs.Ints()...)
	}
	if slices.Equal(epochs[0], epochs[1]) || slices.IsSorted(epochs[0]) {
		t.Errorf("not shuffled afresh: %v", epochs)
	}
	for _, epoch := range epochs {
		expectInts(t, "sorted epoch", slices.Sorted(slices.Values(epoch)), upTo(60))
	}
}

func TestInOrderWrapsWithFullBatches(t *testing.T) {
	expectInts(t, "a set of 5", draw(NewLoader(numbered(5), 2, InOrder()), 3), []int{0, 1, 2, 3, 0, 1})
	expectInts(t, "a set of 2", draw(NewLoader(numbered(2), 5, InOrder()), 1), []int{0, 1, 0, 1, 0})
	expectInts(t, "All", everything(numbered(20)), upTo(20))
}

func TestSeekResumesExactly(t *testing.T) {
	set := numbered(23)
	for skipped := range 12 {
		ops.Seed(1)
		unbroken := NewLoader(set, 5)
		draw(unbroken, skipped)
		ops.Seed(2)
		resumed := NewLoader(set, 5)
		draw(resumed, 3) // fills its queue with other batches
		if err := resumed.Seek(unbroken.Position()); err != nil {
			t.Fatal(err)
		}
		expectInts(t, fmt.Sprint("after ", skipped), draw(resumed, 9), draw(unbroken, 9))
	}
	if NewLoader(set, 5).Seek(Position{Batch: -1}) == nil {
		t.Error("a negative position was accepted")
	}
}

func TestGoroutinesShareAnEpoch(t *testing.T) {
	l := NewLoader(numbered(200), 5)
	var parts [4][]int
	var group sync.WaitGroup
	for i := range parts {
		group.Go(func() { parts[i] = draw(l, 10) })
	}
	group.Wait()
	expectInts(t, "sorted", slices.Sorted(slices.Values(slices.Concat(parts[:]...))), upTo(200))
}

func TestSplitPartitions(t *testing.T) {
	rest, validation := numbered(101).Split(0.2)
	train, test := rest.Split(0.001)
	if train.Len() != 80 || validation.Len() != 20 || test.Len() != 1 || slices.Min(everything(validation)) > 50 {
		t.Errorf("got %v, %v and %v", train, everything(validation), test)
	}
	all := slices.Concat(everything(train), everything(validation), everything(test))
	expectInts(t, "the parts", slices.Sorted(slices.Values(all)), upTo(101))
}

func TestTokenWindows(t *testing.T) {
	inputs, targets := NewLoader(Tokens(upTo(14), 3), 2, InOrder()).NextLabeled()
	expectInts(t, "inputs", inputs.Ints(), upTo(6))
	expectInts(t, "targets", targets.Ints(), upTo(7)[1:])

	train, validation := Tokens(upTo(101), 10).Split(0.2)
	expectInts(t, "validation", everything(validation), upTo(100)[80:])
	l, starts := NewLoader(train, 4), map[int]bool{}
	for range 500 {
		inputs, targets := l.NextLabeled()
		expectInts(t, "targets", targets.AddScalar(-1).Ints(), inputs.Ints())
		for _, start := range inputs.Select(1, 0).Ints() {
			starts[start] = true
		}
		if last := slices.Max(inputs.Ints()); last >= 80 {
			t.Fatalf("training saw token %d, which is for validation", last)
		}
	}
	if len(starts) != 71 {
		t.Errorf("windows began at %d places, want all 71", len(starts))
	}
}

func TestMisuse(t *testing.T) {
	expectPanic(t, "at least 1, got 0", func() { NewLoader(numbered(3), 0) })
	expectPanic(t, "limit", func() { NewLoader(FashionMNIST(), 1<<40) })
	expectPanic(t, "with examples", func() { NewLoader(nil, 1) })
	expectPanic(t, "an option is nil", func() { NewLoader(numbered(3), 1, nil) })
	expectPanic(t, "an option is nil", func() { NewLoader(numbered(3), 1).Fork(nil) })
	expectPanic(t, "got NaN", func() { numbered(3).Split(math.NaN()) })
	expectPanic(t, "from 0 to 2, got 3", func() { numbered(3).Batch(3) })
	expectPanic(t, "each of 3 inputs", func() { FromTensors(ops.Ones(3, 2), ops.Ones(2)) })
	expectPanic(t, "context of 4 and 4 tokens", func() { Tokens(upTo(4), 4) })
}

func BenchmarkNext(b *testing.B) {
	l := NewLoader(FromTensors(ops.Randn(256, 3, 64, 64), nil), 32)
	for b.Loop() {
		ops.Discard(l.Next())
	}
}

func TestSeekAtAnotherBatchSizeGoesOnFromTheSameExample(t *testing.T) {
	set := numbered(23)
	epochs := draw(NewLoader(set, 23, Seed(4)), 2)
	for before := 1; before < 12; before++ {
		for after := 1; after < 12; after++ {
			first, second := NewLoader(set, before, Seed(4)), NewLoader(set, after)
			used := len(draw(first, 1))
			if err := second.Seek(first.Position()); err != nil {
				t.Fatal(err)
			}
			left := (23 - used) / after
			expectInts(t, fmt.Sprint(before, " then ", after), draw(second, left+1), slices.Concat(epochs[used:][:left*after], epochs[23:][:after]))
		}
	}
}

func TestForksKeepTheirOwnPlaces(t *testing.T) {
	l := NewLoader(numbered(20), 1, InOrder())
	draw(l, 2)
	a, b := l.Fork(), l.Fork()
	expectInts(t, "the batches", slices.Concat(draw(a, 3), draw(b, 1), draw(l, 1), draw(b, 1), draw(a, 1), draw(l, 1)), []int{2, 3, 4, 2, 3, 4, 5, 6})
}

func TestFromFunc(t *testing.T) {
	reused := ops.NewInts([]int{0})
	set := FromFunc(10, func(i int) (input, label *ops.Tensor) { return ops.RandInt(0, 1<<30, 1), reused.Fill(float64(i)) })
	modes, l := ops.CurrentModes(), NewLoader(set, 5, InOrder())
	_, labels := l.NextLabeled()
	expectInts(t, "labels", labels.Ints(), upTo(5))
	place, rest := l.Position(), draw(l, 3)
	if slices.Equal(rest[:5], rest[10:]) || ops.CurrentModes() != modes {
		t.Errorf("two epochs drew %v, and left the modes %v", rest, ops.CurrentModes())
	}
	resumed := NewLoader(set, 1, InOrder())
	if err := resumed.Seek(place); err != nil {
		t.Fatal(err)
	}
	expectInts(t, "resumed", draw(resumed, 15), rest)
	expectInts(t, "validation", everything(set), everything(set))
	ragged := FromFunc(3, func(i int) (_, _ *ops.Tensor) { return ops.Zeros(i + 1), nil })
	expectPanic(t, "example 2 has an input of float32 [3], but example 0 has one of float32 [1]", func() { ragged.Batch(0, 2) })
}
