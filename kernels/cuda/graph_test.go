package cuda

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

func TestGraphGivesTheResultOfThisRunsCalls(t *testing.T) {
	agreeOften(t, 12, func(w *twin) {
		g := w.NewGraph()
		defer g.Close()
		x, small, large := w.dense(kernels.Float32, 4000), w.dense(kernels.Float32, 8), w.dense(kernels.Float32, 4000)
		for range 12 {
			fresh, part := w.filled(w.NormFloat64, kernels.Float32, 4000), rowMajor(x.Addr, x.DType, pick(w, 8, 4000))
			g.Begin()
			for i := range pick(w, 10, 10, 10, 10, 10, 11) {
				w.Map(kernels.Map{Op: kernels.Axpby, Dst: x, A: x, B: pick(w, fresh, large), Alpha: 0.9, Beta: w.Float64()})
				switch i {
				case 2:
					w.Upload(small.Addr, encode(small.DType, 8, w.NormFloat64))
					w.Map(kernels.Map{Op: kernels.Affine, Dst: part, A: part, Alpha: -1})
				case 4:
					w.Upload(large.Addr, encode(large.DType, 4000, w.NormFloat64))
				case 8:
					if w.IntN(8) == 0 {
						w.notes = append(w.notes, math.Round(w.values(spanOf(x))[0]))
					}
				}
			}
			g.End()
		}
	})
}

func TestGraphReplaysVendorCallsOnlyWhileTheirKeysStay(t *testing.T) {
	b := openGPU(t)
	w := &twin{Backend: b}
	defer w.free()
	x, g := w.reserve(kernels.Float32, 8), b.NewGraph()
	defer g.Close()
	issued := 0
	run := func(key byte) {
		g.Begin()
		for range fewestCaptured {
			b.Map(kernels.Map{Op: kernels.Fill, Dst: x})
		}
		b.enter().enqueue([]byte{key}, func(uintptr) error { issued++; return nil })
		b.leave()
		g.End()
	}
	for i, step := range []struct {
		key    byte
		issued int
	}{{1, 1}, {1, 2}, {1, 2}, {1, 2}, {2, 3}, {3, 4}, {3, 5}, {3, 6}, {3, 6}} {
		if run(step.key); issued != step.issued {
			t.Fatalf("after run %d the call was issued %d times, want %d", i+1, issued, step.issued)
		}
	}
}

// Alloc drops a large workspace when memory is short, which may happen before every run of a graph.
func TestGraphDoesNotRepeatCallsOnAFreedWorkspace(t *testing.T) {
	b := openGPU(t)
	g := b.NewGraph()
	defer g.Close()
	for run := range 2 {
		b.enter().dropWorkspace()
		b.leave()
		g.Begin()
		if g.Repeat(run > 0) {
			b.workspace.workspacePlace = workspacePlace{} // so that it is not freed twice
			b.holder = nil
			t.Fatal("the graph repeated a call whose workspace is gone")
		}
		b.enter().upload(b.scratch(4), make([]byte, 4))
		b.leave()
		g.End()
	}
}

func TestLaunchesDoNotAllocate(t *testing.T) {
	b := openGPU(t)
	if driver.Simulated {
		t.Skip("needs a GPU, since the simulator allocates")
	}
	w := &twin{Backend: b}
	defer w.free()
	x, y, g := w.reserve(kernels.Float32, 1, 4, 8), w.reserve(kernels.Float32, 1, 4, 8), b.NewGraph()
	defer g.Close()
	stats, total := w.reserve(kernels.Float32, 1, 1, kernels.StatsWidth), w.reserve(kernels.Float32, 1, 1, 1)
	calls := func() {
		b.Map(kernels.Map{Op: kernels.Fill, Dst: x, Alpha: 1})
		b.Map(kernels.Map{Op: kernels.Copy, Dst: y, A: x})
		b.GroupNorm(y, kernels.GroupNorm{X: x, Stats: stats, Groups: 1, Eps: 1})
		b.Reduce(kernels.Sum, total, y, 1)
	}
	held := func() { g.Begin(); calls(); g.End() }
	held()
	held()
	if plain, inGraph := testing.AllocsPerRun(20, calls), testing.AllocsPerRun(20, held); plain+inGraph > 0 {
		t.Errorf("%v allocations, and %v in a graph", plain, inGraph)
	}
}

func TestCallsFromManyGoroutines(t *testing.T) {
	agree(t, "goroutines", 0, func(w *twin) {
		var group sync.WaitGroup
		for range 8 {
			x := w.dense(kernels.Float32, 100)
			group.Go(func() {
				for range 20 {
					w.Map(kernels.Map{Op: kernels.Affine, Dst: x, A: x, Alpha: 1, Beta: 1})
					w.Sync()
				}
			})
		}
		group.Wait()
	})
}

// A random program over a few arrays has every kind of hazard, and plenty that may overlap.
func TestGraphKeepsTheOrderThatMatters(t *testing.T) {
	agreeOften(t, 8, func(w *twin) {
		g := w.NewGraph()
		defer g.Close()
		const rows, width = 1100, 8
		var big, small []kernels.View
		for range 12 {
			big = append(big, w.filled(w.NormFloat64, kernels.Float32, 1, rows, width))
			small = append(small, w.filled(w.NormFloat64, kernels.Float32, 1, 1, width))
		}
		program := make([][]int, 100)
		for run := range 6 {
			g.Begin()
			for i := range program {
				if run == 0 || run > 2 && w.IntN(20) == 0 {
					program[i] = w.Perm(len(big))
				}
				x, y, u, v := big[program[i][0]], big[program[i][1]], small[program[i][2]], small[program[i][3]]
				switch i % 4 {
				case 0:
					w.Reduce(kernels.Sum, u, x, 1.0/rows)
				case 1:
					u.Shape, u.Strides = x.Shape, []int{0, 0, 1}
					w.Map(kernels.Map{Op: kernels.Axpby, Dst: y, A: x, B: u, Alpha: 0.5, Beta: 0.5})
				case 2:
					v.Shape, v.Strides = []int{1, 2, kernels.StatsWidth}, []int{width, kernels.StatsWidth, 1}
					w.GroupNorm(y, kernels.GroupNorm{X: x, Bias: rowMajor(u.Addr, u.DType, width), Stats: v, Groups: 2, Eps: 1})
				case 3:
					w.Map(kernels.Map{Op: kernels.Affine, Dst: u, A: v, Alpha: -1, Beta: 0.1})
				}
			}
			g.End()
		}
	})
}

func TestFewestEdgesImplyEveryNeed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	needs := make([]precedence, 300)
	for i := range needs {
		for range random.IntN(3) {
			needs[i] |= 1 << random.IntN(window)
		}
	}
	follows := make([]map[int]bool, len(needs))
	for i, edges := range fewestEdges(needs) {
		follows[i] = map[int]bool{}
		for j := i - 1; j >= 0; j-- {
			back := i - 1 - j
			if edges>>back&1 != 0 {
				if follows[i][j] {
					t.Errorf("the edge from %d to %d is implied by others", j, i)
				}
				follows[i][j] = true
				maps.Copy(follows[i], follows[j])
			}
			if (back >= window || needs[i]>>back&1 != 0) && !follows[i][j] {
				t.Errorf("%d may overtake %d", i, j)
			}
		}
	}
}

func TestOnlyTheLongestBranchIsUrgent(t *testing.T) {
	// 1 and 2 follow 0, 3 follows 2, and 4 follows 1 and 3.
	got := onLongestPaths([]precedence{0, 0b1, 0b10, 0b1, 0b101})
	if want := []bool{false, false, true, true, true}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
