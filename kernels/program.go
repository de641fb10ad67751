package kernels

// Fusing back ends run several elementwise ops as one kernel.
type Fusing interface {
	// Fuse returns a kernel for each program. It may be slow for a kind of program
	// that it has not met, so it takes many at once.
	Fuse(programs []*Program) []Fused
}

// Folding back ends also take programs with Draw, FoldRow and SumColumns.
type Folding interface {
	// Parts returns into how many parts SumColumns cuts the rows of p. Any change to p, but to Backwards, may change that.
	Parts(p *Program) int
}

// A Fused is a program that is ready to run.
type Fused interface {
	// Run takes the address of each of the program's arrays, and the words that its
	// scalars' slots refer to.
	Run(arrays []Addr, words []uint64)
}

// Limits of a [Program].
const (
	// MaxFoldedRow is the most columns of a program with FoldRow.
	MaxFoldedRow = 4096
	// MaxFusedElements bounds the positions of a program, and the offsets in its arrays.
	MaxFusedElements = 1<<31 - 1<<20
)

// A Program runs its Code at every position of Shape. Each instruction gives
// exactly what the same [Map] or [Random] would write.
//
// The axes before FirstRow count a batch of matrices. Those from there to FirstColumn
// count their rows, and the rest their columns. No axis has size 1.
type Program struct {
	Shape                 []int
	FirstRow, FirstColumn int
	Arrays                []Array
	Code                  []Instruction
	// Backwards asks that the last positions be taken first, since their data is likelier to be in the cache.
	Backwards bool
}

// Sizes returns the numbers of matrices, rows and columns.
func (p *Program) Sizes() (batch, rows, columns int) {
	count := func(axes []int) int { return View{Shape: axes}.Len() }
	return count(p.Shape[:p.FirstRow]), count(p.Shape[p.FirstRow:p.FirstColumn]), count(p.Shape[p.FirstColumn:])
}

// An Array is a view that a program reads or writes, without its address. One that is
// written overlaps no other, unless that is the very same view.
type Array struct {
	DType   DType
	Strides []int
	// Alignment divides the address. It is a power of two, of at most 16 bytes.
	Alignment int
}

// An Instruction computes a value, which later ones name by its place in the code.
type Instruction struct {
	Kind InstructionKind
	// DType is the value's type, to which it is rounded.
	DType DType
	Args  [3]int
	Array int

	Map         MapOp
	Integer     bool
	Alpha, Beta Scalar

	Fold ReduceOp

	Distribution  Distribution
	Seed, Counter Scalar
	First         int
}

// InstructionKind says what an [Instruction] does.
type InstructionKind uint8

// The kinds of instruction. Every Load happens before any Store.
const (
	// Load reads Array.
	Load InstructionKind = iota
	// Compute applies Map to Args, Alpha and Beta.
	Compute
	// Store writes Args[0], which has its type, to Array. The array's strides are 0
	// along none of the columns or, only in a program with FoldRow, along all.
	Store
	// Draw is Uniform or Bernoulli, with Alpha as Lo and Beta as Hi. It takes the element
	// of the draw whose number is First plus the offset in Array, which has no address.
	Draw
	// FoldRow is the Sum, Maximum or Minimum of Args[0] over the columns, as Float32.
	FoldRow
	// SumColumns adds Args[0] up over each part of the rows. Array has no strides: it
	// is dense Float32 (batch, parts, columns).
	SumColumns
)

// Operands returns the values that an instruction uses.
func (in *Instruction) Operands() []int {
	switch in.Kind {
	case Compute:
		return in.Args[:in.Map.Operands()]
	case Store, FoldRow, SumColumns:
		return in.Args[:1]
	}
	return nil
}

// A Scalar is a word that is either fixed, or given anew for each run. The word holds the
// bits of a float64, except for a seed or a counter.
type Scalar struct {
	// Slot is 0 for the fixed Word, and otherwise an index among a run's words.
	Slot int
	Word uint64
}

// In returns the scalar's word in a run.
func (s Scalar) In(words []uint64) uint64 {
	if s.Slot == 0 {
		return s.Word
	}
	return words[s.Slot]
}
