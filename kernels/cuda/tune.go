package cuda

import (
	"errors"
	"iter"
	"math"
	"os"
	"slices"
	"time"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
)

// A task is a call that our kernels can compute, and perhaps a library's. The first time that its
// problem is met, they are all timed. Each only overwrites the result, so may run any number of times.
type task struct {
	problem
	flops int
	// fitsLibrary is set if the operands suit the library.
	fitsLibrary bool
	own         func()
	library     func(*libraryPlan)
}

// A problem is all that the choice of a kernel depends on: one of a convolution, an attention and a product.
type problem struct {
	conv      cudnn.Conv
	attention cudnn.Attention
	matMul    cublaslt.MatMul
	// extraPass is set if the library leaves a bias, an addend or an activation to a kernel of ours.
	extraPass bool
}

// compiles reports whether the library builds each plan with NVRTC.
func (p problem) compiles() bool { return p.attention != cudnn.Attention{} }

// forCuDNN returns nil for a product.
func (p problem) forCuDNN() cudnn.Problem {
	switch {
	case p.conv != cudnn.Conv{}:
		return p.conv
	case p.compiles():
		return p.attention
	}
	return nil
}

// A libraryPlan is one of cuDNN's or cuBLASLt's ways to compute a problem.
type libraryPlan struct {
	runner
	id     kernels.Addr // as wide as the addresses that it joins in a key
	choice choice
}

type runner interface {
	Workspace() int
	Run(stream uintptr, operands []kernels.Addr, workspace kernels.Addr) error
}

// vendor is the state of cuBLASLt and cuDNN. Its zero value is ready.
type vendor struct {
	cudnn    optional[cudnn.Handle]
	cublasLt optional[cublaslt.Handle]
	// winners has nil where our kernels won.
	winners map[problem]*libraryPlan
	choices *choiceFile
	// plans numbers the plans, and compiled counts the problems whose plans had to be compiled.
	plans, compiled int
	// untimed is set by KILN_CUDA_TUNE=off: a library's first plan then always wins.
	untimed bool
}

// An optional library is opened on first use.
type optional[T any] struct {
	tried  bool
	handle *T
}

func (o *optional[T]) get(open func(int) (*T, error), driverVersion int) *T {
	if !o.tried {
		o.tried = true
		if handle, err := open(driverVersion); err == nil {
			o.handle = handle
		}
	}
	return o.handle
}

const (
	// smallestTimed is the work below which no library repays the time to ask it.
	smallestTimed = 1 << 24
	// mostCompiled bounds the attentions that cuDNN may compile for one process, at up to a second each.
	mostCompiled = 8
)

// fastest computes t in the best way, which it finds when it first meets the problem.
func (b *Backend) fastest(t task) {
	v := &b.vendor
	if v.winners == nil {
		v.winners, v.untimed = map[problem]*libraryPlan{}, os.Getenv("KILN_CUDA_TUNE") == "off"
	}
	if !t.fitsLibrary || t.flops < smallestTimed && !v.untimed {
		t.own()
		return
	}
	winner, known := v.winners[t.problem]
	// Only a step that will repeat, as a captured one does, repays compiling.
	if !known && (!t.compiles() || b.holder != nil && v.compiled < mostCompiled) {
		winner = b.decide(t)
		v.winners[t.problem] = winner
		v.compiled += int(flag(t.compiles()))
	}
	t.run(winner)
}

func (t task) run(plan *libraryPlan) {
	if plan == nil {
		t.own()
	} else {
		t.library(plan)
	}
}

func (b *Backend) runLibrary(p *libraryPlan, operands ...kernels.Addr) {
	workspace := b.scratch(p.Workspace())
	key := [11]kernels.Addr{p.id, workspace}
	copy(key[2:], operands)
	b.enqueue(bytesOf(&key), func(stream uintptr) error { return p.Run(stream, operands, workspace) })
}

// decide repeats an earlier process's choice, or else times the ways to compute t.
func (b *Backend) decide(t task) *libraryPlan {
	v := &b.vendor
	if v.untimed {
		return first(b.libraryPlans(t.problem, 0))
	}
	if v.choices == nil {
		v.choices = openChoices(b.gpu.Properties)
	}
	if earlier, known := v.choices.get(t.problem); known {
		if earlier == (choice{}) {
			return nil
		}
		if plan := first(b.libraryPlans(t.problem, earlier.rank)); plan != nil && plan.choice == earlier {
			return plan
		}
	}
	winner, fair := b.timeAll(t, b.libraryPlans(t.problem, 0))
	if fair {
		var outcome choice
		if winner != nil {
			outcome = winner.choice
		}
		v.choices.put(t.problem, outcome)
	}
	return winner
}

func first(plans iter.Seq[*libraryPlan]) *libraryPlan {
	for plan := range plans {
		return plan
	}
	return nil
}

// libraryPlans yields nothing where the library is missing.
func (b *Backend) libraryPlans(p problem, from int) iter.Seq[*libraryPlan] {
	v := &b.vendor
	if forCuDNN := p.forCuDNN(); forCuDNN != nil {
		if h := v.cudnn.get(cudnn.Open, b.gpu.Version); h != nil {
			return numbered(v, h.Version, h.Plans(forCuDNN, from))
		}
	} else if h := v.cublasLt.get(cublaslt.Open, b.gpu.Version); h != nil {
		return numbered(v, h.Version, h.Plans(p.matMul, from))
	}
	return func(func(*libraryPlan) bool) {}
}

func numbered[R runner](v *vendor, version int, plans iter.Seq2[int, R]) iter.Seq[*libraryPlan] {
	return func(yield func(*libraryPlan) bool) {
		for rank, plan := range plans {
			v.plans++
			if !yield(&libraryPlan{plan, kernels.Addr(v.plans), choice{version, rank}}) {
				return
			}
		}
	}
}

// timeAll returns the fastest of our kernels, as nil, and of the plans that seem worth timing. The result is not fair
// to keep if there was no plan, or if one was short of memory, since that says nothing of a later process.
func (b *Backend) timeAll(t task, plans iter.Seq[*libraryPlan]) (winner *libraryPlan, fair bool) {
	const never = time.Duration(math.MaxInt64)
	holder, used := b.holder, b.workspace.used
	defer func() { b.holder, b.workspace.used = holder, used }()
	timeOf := func(plan *libraryPlan) (took time.Duration) {
		failure := kernels.Attempt(func() {
			took = b.clock(func() {
				b.releaseScratch(used)
				t.run(plan)
			})
		})
		if failure == nil {
			return took
		}
		if failure.Lost {
			panic(failure)
		}
		fair = fair && !errors.Is(failure, kernels.ErrOutOfMemory)
		return never
	}
	own, best, timed := never, never, 0
	for plan := range plans {
		if timed++; timed == 1 {
			b.flush()
			fair = true
			own = timeOf(nil)
		}
		if took := timeOf(plan); took < best {
			winner, best = plan, took
		}
		if timed >= t.plansToTime(own, best) {
			break
		}
	}
	if own <= best {
		winner = nil
	}
	return winner, fair
}

// plansToTime says how far down a library's list to go, given our time and the library's best so far.
// Its first few plans are mostly within a fifth of its best, and each more takes milliseconds to load.
func (p problem) plansToTime(own, best time.Duration) int {
	switch {
	case p.compiles():
		return 2 - int(flag(p.attention.Backward))
	case own < best/6*5:
		return 2
	case best < 12*time.Microsecond:
		return 4
	}
	return 12
}

// clock returns the device time of work. A few runs of it are replayed from a
// graph, since launching a short kernel takes longer than running it.
func (b *Backend) clock(work func()) time.Duration {
	const runs = 3
	b.holder = nil
	work() // This loads the kernel, and grows the workspace.
	trial := &graph{b: b}
	b.holder = trial
	work()
	b.holder = nil

	commands := slices.Repeat(trial.held.commands, runs)
	replay := func() error { return b.issueAll(commands) }
	if captured, nodes := b.record(commands); nodes != nil {
		defer func() { check(b.gpu.DestroyGraph(captured)) }()
		replay = func() error { return b.gpu.LaunchGraph(b.stream, captured) }
	}
	start, end := must(b.gpu.NewEvent(true)), must(b.gpu.NewEvent(true))
	check(replay())
	check(b.gpu.Record(start, b.stream))
	check(replay())
	check(b.gpu.Record(end, b.stream))
	check(b.gpu.WaitEvent(end))
	took := must(b.gpu.Elapsed(start, end))
	check(b.gpu.DestroyEvent(start))
	check(b.gpu.DestroyEvent(end))
	return took / runs
}
