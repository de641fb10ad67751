package simulator

import (
	"encoding/binary"
	"math"
	"slices"
	"strconv"
	"strings"
)

// An opcode is an instruction's name and then its modifiers, such as ld, global, v4 and f32.
type opcode []string

func (o opcode) has(modifier string) bool { return slices.Contains(o[1:], modifier) }

// A scalar is one of PTX's types.
type scalar struct {
	// kind is b, u, s or f, or h for bfloat16.
	kind byte
	bits uint
}

// scalar returns the type that a modifier names, counting from the last, which is 0.
func (o opcode) scalar(fromEnd int) scalar {
	name := o[len(o)-1-fromEnd]
	if t, ok := map[string]scalar{"pred": {'b', 1}, "bf16": {'h', 16}, "tf32": {'f', 32}}[name]; ok {
		return t
	}
	bits, err := strconv.Atoi(name[1:])
	if err != nil || !strings.Contains("busf", name[:1]) || name == "f16" {
		o.unknown()
	}
	return scalar{name[0], uint(bits)}
}

func (o opcode) unknown() {
	fail(invalidPTX, "the simulator does not know the instruction %s", strings.Join(o, "."))
}

// extend widens a value to 64 bits, as its type does.
func (t scalar) extend(x uint64) uint64 {
	spare := (64 - t.bits) % 64
	if t.kind == 's' {
		return uint64(int64(x<<spare) >> spare)
	}
	return x << spare >> spare
}

// decode sets what an instruction does.
func (c *compiler) decode(in *instruction, op opcode, operands []string) {
	switch op[0] {
	case "bra":
		in.flow, in.target = branches, c.label(operands[0])
	case "ret":
		in.flow, in.target = branches, c.label(returnLabel)
	case "exit":
		in.flow = exits
	case "trap":
		in.execute = func(*warp, lanes) { fail(launchFailed, "the kernel gave up") }
	case "membar", "fence", "prefetch":
	case "bar", "barrier":
		c.barrier(in, op, operands)
	case "shfl", "vote", "ldmatrix", "mma":
		c.collective(in, op, operands)
	case "ld", "st":
		in.execute = c.transfer(op, operands)
	case "atom", "red":
		in.execute = c.atomic(op, operands)
	case "cp":
		in.execute = c.asyncCopy(op, operands)
	default:
		if op[0] == "mov" && strings.Contains(operands[0]+operands[1], "{") {
			in.execute = c.repack(op, operands)
		} else {
			in.execute = c.compute(arithmetic(op), operands)
		}
	}
}

// vector returns the registers of an operand such as {%f1, %f2}, or of a plain one.
func (c *compiler) vector(operand string) (registers []int) {
	for _, name := range splitOperands(strings.Trim(operand, "{}")) {
		registers = append(registers, c.operand(name))
	}
	return registers
}

// compute applies f in each lane.
func (c *compiler) compute(f formula, operands []string) func(*warp, lanes) {
	var r [5]int
	for i, name := range operands {
		r[i] = c.operand(name)
	}
	return func(w *warp, active lanes) {
		y, a, b, c, d := &w.r[r[0]], &w.r[r[1]], &w.r[r[2]], &w.r[r[3]], &w.r[r[4]]
		for ; active != 0; active &= active - 1 {
			lane := active.first()
			y[lane] = f(a[lane], b[lane], c[lane], d[lane])
		}
	}
}

// repack is a mov that joins a vector into one register, or takes one apart.
func (c *compiler) repack(op opcode, operands []string) func(*warp, lanes) {
	to, from := c.vector(operands[0]), c.vector(operands[1])
	width := op.scalar(0).bits
	toBits, part := width/uint(len(to)), scalar{'b', width / uint(len(from))}
	return func(w *warp, active lanes) {
		for lane := range active.all() {
			var whole uint64
			for i, r := range from {
				whole |= part.extend(w.r[r][lane]) << (uint(i) * part.bits)
			}
			for i, r := range to {
				w.r[r][lane] = whole >> (uint(i) * toBits)
			}
		}
	}
}

// An address is an operand such as [%rd1+16].
type address struct {
	base   int
	offset uint64
	// An address in shared memory has 32 bits. from and to bound the instruction's state space.
	mask, from, to uint64
}

func (c *compiler) address(space opcode, operand string) address {
	base, offset, hasOffset := strings.Cut(strings.Trim(operand, "[]"), "+")
	a := address{base: c.operand(strings.TrimSpace(base)), mask: math.MaxUint64, to: math.MaxUint64}
	if hasOffset {
		a.offset = number(offset)
	}
	switch {
	case space.has("shared"):
		a.mask, a.from, a.to = math.MaxUint32, sharedBase, localBase
	case space.has("local"), space.has("param"):
		a.from, a.to = localBase, globalBase
	case space.has("global"):
		a.from = globalBase
	}
	return a
}

// bytes returns the n bytes at a lane's address, which must be aligned to n.
func (w *warp) bytes(a *address, lane, n int) []byte {
	at := (w.r[a.base][lane] + a.offset) & a.mask
	if at&uint64(n-1) != 0 || at < a.from || at >= a.to {
		fail(illegalAddress, "%#x is not an aligned address in this state space", at)
	}
	var space allocation
	switch {
	case at >= globalBase:
		return w.memory.global(at, n)
	case at >= parameterBase:
		space = allocation{parameterBase, w.arguments}
	case at >= localBase:
		space = allocation{localBase, w.local[lane*w.localBytes:][:w.localBytes]}
	default:
		space = allocation{sharedBase, w.shared}
	}
	if !space.holds(at, n) {
		fail(illegalAddress, "%#x is outside the %d bytes at %#x", at, len(space.data), space.start)
	}
	return space.data[at-space.start:][:n]
}

func (t scalar) read(data []byte) uint64 {
	switch t.bits {
	case 8:
		return t.extend(uint64(data[0]))
	case 16:
		return t.extend(uint64(binary.LittleEndian.Uint16(data)))
	case 32:
		return t.extend(uint64(binary.LittleEndian.Uint32(data)))
	}
	return binary.LittleEndian.Uint64(data)
}

func (t scalar) write(data []byte, value uint64) {
	for i := range t.bits / 8 {
		data[i] = byte(value >> (8 * i))
	}
}

// transfer is ld or st.
func (c *compiler) transfer(op opcode, operands []string) func(*warp, lanes) {
	loads, t := op[0] == "ld", op.scalar(0)
	if loads {
		slices.Reverse(operands)
	}
	a, values, size := c.address(op, operands[0]), c.vector(operands[1]), int(t.bits/8)
	return func(w *warp, active lanes) {
		for ; active != 0; active &= active - 1 {
			lane := active.first()
			data := w.bytes(&a, lane, size*len(values))
			for i, r := range values {
				if loads {
					w.r[r][lane] = t.read(data[i*size:])
				} else {
					t.write(data[i*size:], w.r[r][lane])
				}
			}
		}
	}
}

// atomic is atom, or red, which has no result.
func (c *compiler) atomic(op opcode, operands []string) func(*warp, lanes) {
	if op[0] == "red" {
		operands = slices.Insert(operands, 0, "_")
	}
	result, a, t := c.operand(operands[0]), c.address(op, operands[1]), op.scalar(0)
	f, first, last := arithmetic(op[len(op)-2:]), c.operand(operands[2]), c.operand(operands[len(operands)-1])
	return func(w *warp, active lanes) {
		for lane := range active.all() {
			data := w.bytes(&a, lane, int(t.bits/8))
			old := t.read(data)
			t.write(data, f(old, w.r[first][lane], w.r[last][lane], 0))
			w.r[result][lane] = old
		}
	}
}

// A pendingCopy is a cp.async of one lane, and the number of the group that it is committed in.
type pendingCopy struct {
	to, from    []byte
	lane, group int
}

func (c *compiler) asyncCopy(op opcode, operands []string) func(*warp, lanes) {
	switch {
	case op.has("commit_group"):
		return func(w *warp, active lanes) {
			for lane := range active.all() {
				w.commits[lane]++
			}
		}
	case op.has("wait_group"):
		spared := int(number(operands[0]))
		return func(w *warp, active lanes) {
			w.copies = slices.DeleteFunc(w.copies, func(p pendingCopy) bool {
				lands := active>>p.lane&1 != 0 && p.group < w.commits[p.lane]-spared
				if lands {
					clear(p.to[copy(p.to, p.from):])
				}
				return lands
			})
		}
	case !op.has("global") || op.has("bulk"):
		op.unknown()
	}
	to, from := c.address(opcode{"", "shared"}, operands[0]), c.address(opcode{"", "global"}, operands[1])
	size, valid := int(number(operands[2])), c.operand(operands[len(operands)-1])
	return func(w *warp, active lanes) {
		for lane := range active.all() {
			p := pendingCopy{to: w.bytes(&to, lane, size), lane: lane, group: w.commits[lane]}
			if n := uint32(w.r[valid][lane]); n > 0 {
				p.from = w.bytes(&from, lane, size)[:n]
			}
			poison(p.to)
			w.copies = append(w.copies, p)
		}
	}
}
