package ops

import (
	"fmt"
	"sync"
	"sync/atomic"

	"kiln/internal/scope"
)

// Precision is how matrix products, convolutions and attention are computed.
type Precision uint8

const (
	// FP32 computes in float32 throughout. It is the default on the CPU.
	FP32 Precision = iota
	// TF32 lets tensor cores round float32 operands to 10 bits of mantissa. It
	// is the default on a GPU, and the same as FP32 on the CPU.
	TF32
	// BF16 casts operands to bfloat16 and gives bfloat16 results. Weights,
	// statistics, sums and losses stay float32.
	BF16
)

// String returns "fp32", "tf32" or "bf16".
func (p Precision) String() string {
	if p > BF16 {
		return fmt.Sprintf("Precision(%d)", uint8(p))
	}
	return [...]string{"fp32", "tf32", "bf16"}[p]
}

// Modes is all the state that changes what operations do.
//
// NoGrad, Eval and WithModes make a scope, which holds for the calling goroutine
// and those that it starts inside. SetEval, SetPrecision, Seed and SetModes change
// the innermost scope that has that mode, or outside any, the whole session.
type Modes struct {
	// NoGrad stops operations from being recorded for Backward.
	NoGrad bool
	// Eval makes dropout and batch normalization act as at inference.
	Eval      bool
	Precision Precision
	// Seed and Counter are the place in the random stream.
	Seed, Counter uint64
}

// modeCells are where a scope keeps its modes. It shares with the scope around it
// those that it does not set.
type modeCells struct {
	noGrad, eval *atomic.Bool
	precision    *atomic.Uint32
	stream       *randomStream
}

type randomStream struct {
	sync.Mutex
	seed, counter uint64
}

func newModeCells() *modeCells {
	return &modeCells{new(atomic.Bool), new(atomic.Bool), new(atomic.Uint32), new(randomStream)}
}

var (
	sessionModes = newModeCells()
	scopedModes  = scope.NewKey[*modeCells]()
)

// modesFor returns the calling goroutine's modes. The device decides their defaults.
func modesFor(op string) *modeCells {
	needDevice(op)
	if m := scopedModes.Get(); m != nil {
		return m
	}
	return sessionModes
}

// settings returns all the modes but the random stream.
func (m *modeCells) settings() Modes {
	return Modes{NoGrad: m.noGrad.Load(), Eval: m.eval.Load(), Precision: Precision(m.precision.Load())}
}

func (m *modeCells) set(next Modes) {
	m.noGrad.Store(next.NoGrad)
	m.eval.Store(next.Eval)
	m.precision.Store(uint32(next.Precision))
	m.stream.moveTo(next.Seed, next.Counter)
}

func (s *randomStream) moveTo(seed, counter uint64) {
	s.Lock()
	defer s.Unlock()
	s.seed, s.counter = seed, counter
}

// advance moves the stream on by so many blocks, and returns where it was.
func (s *randomStream) advance(blocks uint64) (seed, counter uint64) {
	s.Lock()
	defer s.Unlock()
	s.counter += blocks
	return s.seed, s.counter - blocks
}

// DefaultModes returns the modes that a program starts with, which depend on the device.
func DefaultModes() Modes {
	if needDevice("DefaultModes"); onCPU() {
		return Modes{}
	}
	return Modes{Precision: TF32}
}

// CurrentModes returns the modes in force.
func CurrentModes() Modes {
	cells := modesFor("CurrentModes")
	m := cells.settings()
	m.Seed, m.Counter = cells.stream.advance(0)
	return m
}

// SetModes replaces all the modes.
func SetModes(next Modes) {
	checkPrecision("SetModes", next.Precision)
	modesFor("SetModes").set(next)
}

// WithModes runs f in modes of its own, which begin as m. Whatever f sets or draws
// leaves the modes and the random stream of other code as they were.
//
//	ops.WithModes(ops.Modes{Seed: 7, Precision: ops.FP32}, func() { noise = ops.Randn(4, 4) })
func WithModes(m Modes, f func()) {
	needFunction("WithModes", f != nil)
	checkPrecision("WithModes", m.Precision)
	cells := newModeCells()
	cells.set(m)
	defer scopedModes.Enter(cells)()
	f()
}

// NoGrad runs f without recording gradients, which saves time and memory.
func NoGrad(f func()) {
	cells := *modesFor("NoGrad")
	cells.run("NoGrad", &cells.noGrad, true, f)
}

// EnableGrad runs f with gradients being recorded, even inside NoGrad.
func EnableGrad(f func()) {
	cells := *modesFor("EnableGrad")
	cells.run("EnableGrad", &cells.noGrad, false, f)
}

// Eval runs f with dropout and batch normalization acting as at inference.
func Eval(f func()) {
	cells := *modesFor("Eval")
	cells.run("Eval", &cells.eval, true, f)
}

// run calls f in the scope m, after giving it a cell of its own for one mode.
func (m *modeCells) run(op string, mode **atomic.Bool, value bool, f func()) {
	needFunction(op, f != nil)
	*mode = new(atomic.Bool)
	(*mode).Store(value)
	defer scopedModes.Enter(m)()
	f()
}

// SetEval chooses between inference (true) and training (false) from now on.
func SetEval(eval bool) { modesFor("SetEval").eval.Store(eval) }

// SetPrecision chooses FP32, TF32 or BF16 from now on.
func SetPrecision(p Precision) {
	checkPrecision("SetPrecision", p)
	modesFor("SetPrecision").precision.Store(uint32(p))
}

func checkPrecision(op string, p Precision) {
	if p > BF16 {
		panic(Errorf(op, "needs FP32, TF32 or BF16, got %v", p))
	}
}

// Seed restarts the random stream, which is the same on the CPU and on a GPU.
// A process begins as after Seed(0).
func Seed(seed int) { modesFor("Seed").stream.moveTo(uint64(seed), 0) }
