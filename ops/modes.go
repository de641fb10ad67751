package ops

import (
	"fmt"
	"sync"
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

// Modes is all the state that changes what operations do. There is one for the
// process, which goroutines share.
type Modes struct {
	// NoGrad stops operations from being recorded for Backward.
	NoGrad bool
	// Eval makes dropout and batch normalization act as at inference.
	Eval      bool
	Precision Precision
	// Seed and Counter are the place in the random stream.
	Seed, Counter uint64

	noGrad, eval override
}

// An override turns a mode on for as long as any goroutine asks, however their
// calls overlap.
type override struct {
	depth  int
	before bool
}

var (
	modesMu sync.Mutex
	modes   Modes
)

func changeModes(op string, change func(m *Modes)) {
	needDevice(op)
	modesMu.Lock()
	defer modesMu.Unlock()
	change(&modes)
}

// CurrentModes returns the modes in force.
func CurrentModes() Modes { return modesFor("CurrentModes") }

func modesFor(op string) (current Modes) {
	changeModes(op, func(m *Modes) { current = *m })
	return current
}

// SetModes replaces all the modes.
func SetModes(next Modes) {
	checkPrecision("SetModes", next.Precision)
	if !next.NoGrad {
		next.noGrad = override{}
	}
	if !next.Eval {
		next.eval = override{}
	}
	changeModes("SetModes", func(m *Modes) { *m = next })
}

// NoGrad runs f without recording gradients, which saves time and memory.
func NoGrad(f func()) { during("NoGrad", &modes.NoGrad, &modes.noGrad, f) }

// Eval runs f with dropout and batch normalization acting as at inference.
func Eval(f func()) { during("Eval", &modes.Eval, &modes.eval, f) }

func during(op string, mode *bool, o *override, f func()) {
	needFunction(op, f != nil)
	changeModes(op, func(*Modes) {
		if o.depth == 0 {
			o.before = *mode
		}
		o.depth++
		*mode = true
	})
	defer changeModes(op, func(*Modes) {
		if o.depth == 1 {
			*mode = o.before
		}
		o.depth = max(o.depth-1, 0)
	})
	f()
}

// SetEval chooses between inference (true) and training (false) from now on.
func SetEval(eval bool) { changeModes("SetEval", func(m *Modes) { m.Eval = eval }) }

// SetPrecision chooses FP32, TF32 or BF16 from now on.
func SetPrecision(p Precision) {
	checkPrecision("SetPrecision", p)
	changeModes("SetPrecision", func(m *Modes) { m.Precision = p })
}

func checkPrecision(op string, p Precision) {
	if p > BF16 {
		panic(Errorf(op, "needs FP32, TF32 or BF16, got %v", p))
	}
}

// Seed restarts the random stream, which is the same on the CPU and on a GPU.
// A process begins as after Seed(0).
func Seed(seed int) {
	changeModes("Seed", func(m *Modes) { m.Seed, m.Counter = uint64(seed), 0 })
}
