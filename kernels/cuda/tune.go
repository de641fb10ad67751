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

// A contest is a product that our kernels can compute, and perhaps a library's.
// Both ways only overwrite the result, so either may run any number of times.
type contest struct {
	problem
	flops int
	// open is set if the operands suit the library.
	open     bool
	own      func()
	borrowed func(*libraryPlan)
}

// A problem is all that the choice of a kernel depends on: a convolution, or else a product.
type problem struct {
	conv     cudnn.Conv
	finishes bool
	matMul   cublaslt.MatMul
}

func (p problem) isConv() bool { return p.conv != cudnn.Conv{} }

// A libraryPlan is one of cuDNN's or cuBLASLt's ways to compute a problem.
type libraryPlan struct {
	runner
	id     kernels.Addr // as wide as the addresses that it joins in a key
	choice choice
}

type runner interface {
	Workspace() int
	Run(stream uintptr, operands [5]kernels.Addr, workspace kernels.Addr) error
}

// vendor is the state of cuBLASLt and cuDNN. Its zero value is ready.
type vendor struct {
	cudnn    optional[cudnn.Handle]
	cublasLt optional[cublaslt.Handle]
	// winners has nil where our kernels won.
	winners map[problem]*libraryPlan
	choices *choiceFile
	plans   int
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
	// smallestContest is the work below which no library repays the time to ask it.
	smallestContest = 1 << 24
	// entrants is how many of a library's plans are timed.
	entrants = 4
)

// fastest computes c in the best way, which it finds when it first meets the problem.
func (b *Backend) fastest(c contest) {
	v := &b.vendor
	if v.winners == nil {
		v.winners, v.untimed = map[problem]*libraryPlan{}, os.Getenv("KILN_CUDA_TUNE") == "off"
	}
	if !c.open || c.flops < smallestContest && !v.untimed {
		c.own()
		return
	}
	winner, known := v.winners[c.problem]
	if !known {
		winner = b.decide(c)
		v.winners[c.problem] = winner
	}
	c.run(winner)
}

func (c contest) run(plan *libraryPlan) {
	if plan == nil {
		c.own()
	} else {
		c.borrowed(plan)
	}
}

func (b *Backend) runLibrary(p *libraryPlan, operands [5]kernels.Addr) {
	workspace := b.scratch(p.Workspace())
	key := [...]kernels.Addr{p.id, workspace, operands[0], operands[1], operands[2], operands[3], operands[4]}
	b.enqueue(bytesOf(&key), func(stream uintptr) error { return p.Run(stream, operands, workspace) })
}

// decide repeats an earlier process's choice, or else times the ways to compute c.
func (b *Backend) decide(c contest) *libraryPlan {
	v := &b.vendor
	if v.untimed {
		return first(b.libraryPlans(c.problem, 0))
	}
	if v.choices == nil {
		v.choices = openChoices(b.gpu.Properties)
	}
	if earlier, known := v.choices.get(c.problem); known {
		if earlier == (choice{}) {
			return nil
		}
		if plan := first(b.libraryPlans(c.problem, earlier.rank)); plan != nil && plan.choice == earlier {
			return plan
		}
	}
	field := []*libraryPlan{nil}
	for plan := range b.libraryPlans(c.problem, 0) {
		if field = append(field, plan); len(field) > entrants {
			break
		}
	}
	if len(field) == 1 {
		return nil
	}
	winner, fair := b.race(c, field)
	if fair {
		var outcome choice
		if winner != nil {
			outcome = winner.choice
		}
		v.choices.put(c.problem, outcome)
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
	if p.isConv() {
		if h := v.cudnn.get(cudnn.Open, b.gpu.Version); h != nil {
			return numbered(v, h.Version, h.Plans(p.conv, from))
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

// race returns the fastest of the field that works, where nil is our kernels. It is
// not fair if one was short of memory, which says nothing of a later process.
func (b *Backend) race(c contest, field []*libraryPlan) (winner *libraryPlan, fair bool) {
	b.flush()
	holder, used := b.holder, b.workspace.used
	defer func() { b.holder, b.workspace.used = holder, used }()
	best, fair := time.Duration(math.MaxInt64), true
	for _, plan := range field {
		var took time.Duration
		err := attempt(func() {
			took = b.clock(func() {
				b.workspace.used = used
				c.run(plan)
			})
		})
		switch failure, failed := errors.AsType[*kernels.DeviceError](err); {
		case !failed && took < best:
			winner, best = plan, took
		case failed && failure.Lost:
			panic(failure)
		case errors.Is(err, kernels.ErrOutOfMemory):
			fair = false
		}
	}
	return winner, fair
}

// clock returns the device time of a few runs of work. They are replayed from a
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
	return took
}
