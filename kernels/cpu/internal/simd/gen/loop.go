package main

import (
	"fmt"
	"math"
	"slices"
)

// A loop is a formula being compiled. AX counts columns, and CX holds those that fill whole vectors.
type loop struct {
	*assembler
	*formula
	offsets  map[value]int    // of arguments in the frame
	pointers map[value]string // to the current row
	walks    map[value]walk
	folds    map[int][2]string
	busy     [15]bool
}

// A walk is the registers that reach planes: the first's current element, and 1, 3 and 5 gaps in bytes.
type walk struct{ first, one, three, five string }

// stretch is how many elements one pass over a formula takes.
type stretch int

const (
	whole   stretch = iota
	partial         // those in the mask
	single          // one, since there are no masks for bfloat16
)

func (a *assembler) formula(f *formula) {
	l := &loop{assembler: a, formula: f, offsets: map[value]int{}, pointers: map[value]string{}, walks: map[value]walk{}, folds: map[int][2]string{}}
	l.enter()
	a.line("row:")
	l.startFolds()
	a.emit("XORL AX, AX")
	a.emit("TESTQ CX, CX")
	a.emit("JZ rest")
	a.line("vectors:")
	l.pass(whole)
	a.emit("ADDQ $%d, AX", a.lanes)
	a.emit("CMPQ AX, CX")
	a.emit("JLT vectors")
	a.line("rest:")
	a.emit("CMPQ AX, cols+8(FP)")
	a.emit("JGE next")
	if slices.ContainsFunc(f.operands, func(o value) bool { return o.kind == halves }) {
		l.pass(single)
		a.emit("INCQ AX")
		a.emit("JMP rest")
	} else {
		l.pass(partial)
	}
	a.line("next:")
	l.endFolds()
	for _, o := range f.arrays() {
		a.emit("MOVQ %s_Stride+%d(FP), AX", matName(o), l.offsets[o]+8)
		a.emit("LEAQ %s, %s", l.element(o), l.pointers[o])
	}
	a.emit("DECQ rows+0(FP)")
	a.emit("JNZ row")
	a.leave()
}

func (l *loop) enter() {
	size := 16
	for _, o := range l.operands {
		if o.kind == scalar {
			l.offsets[o], size = size, size+4
		} else {
			size = (size + 7) &^ 7
			l.offsets[o], size = size, size+16
		}
		if o.kind == planes {
			size += 8
		}
	}
	l.function(l.symbol(l.isa.name), l.signature(), size)
	l.emit("MOVQ cols+8(FP), CX")
	l.emit("ANDQ $%d, CX", l.lanes-1)
	l.setMask()
	l.emit("MOVQ cols+8(FP), CX")
	l.emit("ANDQ $-%d, CX", l.lanes)
	registers := []string{"BX", "DX", "SI", "DI", "R8", "R9", "R10", "R11", "R12", "R13", "R14"}
	for _, o := range l.arrays() {
		l.pointers[o], registers = registers[0], registers[1:]
		l.emit("MOVQ %s_Ptr+%d(FP), %s", matName(o), l.offsets[o], l.pointers[o])
		if o.kind == planes {
			w := walk{registers[0], registers[1], registers[2], registers[3]}
			l.walks[o], registers = w, registers[4:]
			l.emit("MOVQ %s_Gap+%d(FP), %s", o.name, l.offsets[o]+16, w.one)
			l.emit("SHLQ $2, %s", w.one)
			l.emit("LEAQ (%s)(%[1]s*2), %s", w.one, w.three)
			l.emit("LEAQ (%s)(%[1]s*4), %s", w.one, w.five)
		}
	}
}

// matName is what the assembler calls an operand's Mat.
func matName(o value) string {
	if o.kind == planes {
		return o.name + "_Mat"
	}
	return o.name
}

func (l *loop) element(o value) string {
	if w, ok := l.walks[o.parent]; ok {
		gaps := []string{"", "(%[2]s*1)", "(%[2]s*2)", "(%[3]s*1)", "(%[2]s*4)", "(%[4]s*1)"}
		return fmt.Sprintf("(%[1]s)"+gaps[o.index], w.first, w.one, w.three, w.five)
	}
	if o.kind == halves {
		return "(" + l.pointers[o] + ")(AX*2)"
	}
	return "(" + l.pointers[o] + ")(AX*4)"
}

func (l *loop) take() string {
	n := slices.Index(l.busy[:], false)
	if n < 0 {
		panic(l.symbol(l.isa.name) + " needs too many registers")
	}
	l.busy[n] = true
	return l.vector(n)
}

func (l *loop) release(registers ...string) {
	for n := range l.busy {
		l.busy[n] = l.busy[n] && !slices.Contains(registers, l.vector(n))
	}
}

func (l *loop) pass(s stretch) {
	order, uses := l.schedule()
	registers := map[value]string{}
	before := l.busy
	for _, o := range l.operands {
		if o.kind == planes {
			l.emit("LEAQ %s, %s", l.element(o), l.walks[o].first)
		}
	}
	for _, v := range order {
		if v.op == nil {
			registers[v] = l.take()
			l.read(v, registers[v], s)
			continue
		}
		var args, dead []string
		for _, arg := range v.args {
			args = append(args, registers[arg])
			if uses[arg]--; uses[arg] == 0 {
				dead = append(dead, registers[arg])
			}
		}
		registers[v] = l.compute(v.op, args, dead)
	}
	for n, e := range l.effects {
		if e.action == store {
			l.write(registers[e.from], e.to, s)
		} else {
			l.fold(e.action, registers[e.from], l.folds[n], s)
		}
	}
	l.busy = before
}

// compute returns the result's register, and releases those in dead.
func (l *loop) compute(op *operation, args, dead []string) (to string) {
	switch {
	case op.compares:
		to = l.take()
		l.choose(op.avx, args[0], args[1], args[2], args[3], to)
	case op == highProduct: // VPMULUDQ multiplies every other lane, into two
		to = l.take()
		odd := l.take()
		l.emit("VPSRLQ $32, %s, %s", args[0], odd)
		l.emit("VPMULUDQ %s, %s, %[2]s", args[1], odd)
		l.emit("VPMULUDQ %s, %s, %s", args[1], args[0], to)
		l.emit("VSHUFPS $0xdd, %s, %s, %[2]s", odd, to)
		l.emit("VPERMILPS $0xd8, %s, %[1]s", to)
		l.release(odd)
	case op == fused:
		if to = args[0]; !slices.Contains(dead, to) {
			to = l.take()
			l.emit("VMOVAPS %s, %s", args[0], to)
		}
		l.operate(op, args[1:], to)
	default:
		to = l.take()
		l.operate(op, args, to)
	}
	l.release(slices.DeleteFunc(dead, func(r string) bool { return r == to })...)
	return to
}

func (l *loop) read(v value, to string, s stretch) {
	switch {
	case v.kind == constant:
		l.broadcast(v.bits, to)
	case v.kind == scalar:
		l.emit("VBROADCASTSS %s+%d(FP), %s", v.name, l.offsets[v], to)
	case v.kind == column:
		l.emit("VBROADCASTSS (%s), %s", l.pointers[v], to)
	case v.kind == halves && s == single:
		l.emit("VPBROADCASTW %s, %s", l.element(v), as("X", to))
	case v.kind == halves:
		l.emit("VPMOVZXWD %s, %s", l.element(v), to)
	case s == single:
		l.emit("VMOVSS %s, %s", l.element(v), as("X", to))
	default:
		l.load(l.element(v), to, s == partial)
	}
}

func (l *loop) write(from string, o value, s stretch) {
	switch {
	case o.kind == halves && s == single:
		l.emit("VPEXTRW $0, %s, %s", as("X", from), l.element(o))
	case o.kind == halves && l.isa == avx512:
		l.emit("VPMOVDW %s, %s", from, l.element(o))
	case o.kind == halves:
		packed := as("X", l.take())
		l.upperHalf(from, packed)
		l.emit("VPACKUSDW %s, %s, %[1]s", packed, as("X", from))
		l.emit("VMOVDQU %s, %s", packed, l.element(o))
	case s == single:
		l.emit("VMOVSS %s, %s", as("X", from), l.element(o))
	default:
		l.assembler.store(from, l.element(o), s == partial)
	}
}

// startFolds gives each fold two registers: the halves of a sum, or a maximum and a spare.
func (l *loop) startFolds() {
	for n, e := range l.effects {
		if e.action == store {
			continue
		}
		l.folds[n] = [2]string{l.take(), l.take()}
		if e.action == rowMax {
			l.broadcast(math.Float32bits(float32(-inf)), l.folds[n][0])
		} else {
			l.broadcast(0, l.folds[n][0])
			l.broadcast(0, l.folds[n][1])
		}
	}
}

func (l *loop) fold(how action, x string, into [2]string, s stretch) {
	masked, spare := l.take(), l.take()
	defer l.release(masked, spare)
	if s == partial {
		neutral := into[0]
		if how == rowSum {
			neutral = spare
			l.broadcast(0, neutral)
		}
		l.keepMasked(x, neutral, masked)
		x = masked
	}
	if how == rowMax {
		l.emit("VMAXPS %s, %s, %s", into[0], x, into[1])
		l.choose("$0", x, x, into[1], x, into[0])
		return
	}
	l.emit("VCVTPS2PD %s, %s", as(l.half, x), spare)
	l.emit("VADDPD %s, %s, %[2]s", spare, into[0])
	l.upperHalf(x, spare)
	l.emit("VCVTPS2PD %s, %s", as(l.half, spare), spare)
	l.emit("VADDPD %s, %s, %[2]s", spare, into[1])
}

// endFolds folds the lanes together by halves, and stores the first.
func (l *loop) endFolds() {
	other := l.take()
	for n, e := range l.effects {
		if e.action == store {
			continue
		}
		total := l.folds[n][0]
		moves := []string{
			fmt.Sprintf("VEXTRACTF64X4 $1, %s, %s", total, as("Y", other)),
			fmt.Sprintf("VEXTRACTF128 $1, %s, %s", as("Y", total), as("X", other)),
			fmt.Sprintf("VPERMILPS $0x4e, %s, %s", total, other),
			fmt.Sprintf("VPERMILPS $0xb1, %s, %s", total, other),
		}
		if l.isa == avx2 {
			moves = moves[1:]
		}
		if e.action == rowMax {
			for _, move := range moves {
				l.emit("%s", move)
				l.fold(rowMax, other, l.folds[n], whole)
			}
		} else {
			l.emit("VADDPD %s, %s, %[2]s", l.folds[n][1], total)
			for _, move := range moves[:len(moves)-1] {
				l.emit("%s", move)
				l.emit("VADDPD %s, %s, %[2]s", other, total)
			}
			l.emit("VCVTSD2SS %s, %[1]s, %[1]s", as("X", total))
		}
		l.emit("VMOVSS %s, (%s)", as("X", total), l.pointers[e.to])
	}
}
