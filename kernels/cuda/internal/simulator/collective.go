package simulator

import (
	"encoding/binary"
	"math"
	"strings"
)

// barrier is bar.warp.sync, or a bar.sync or bar.red of the whole block.
func (c *compiler) barrier(in *instruction, op opcode, operands []string) {
	switch in.flow = meetsBlock; {
	case op.has("warp"):
		in.flow, in.members = meetsWarp, c.operand(operands[0])
	case op.has("red") && op.has("pred") && len(operands) == 3:
		result, predicate, needsAll := c.operand(operands[0]), c.operand(operands[2]), op.has("and")
		in.execute = func(w *warp, active lanes) {
			votes := w.where(active, predicate)
			w.anyVoted, w.allVoted = w.anyVoted || votes != 0, w.allVoted && votes == active
			w.released = append(w.released, func() { w.r[result].fill(truth(w.allVoted || w.anyVoted && !needsAll)) })
		}
	case !op.has("sync") || len(operands) != 1:
		op.unknown()
	}
}

// collective is an instruction in which the lanes of a warp exchange values.
func (c *compiler) collective(in *instruction, op opcode, operands []string) {
	in.flow, in.members = meetsWarp, c.constant(math.MaxUint32)
	switch op[0] {
	case "shfl":
		in.members, in.execute = c.operand(operands[4]), c.shuffle(op, operands)
	case "vote":
		in.members, in.execute = c.operand(operands[2]), c.vote(op, operands)
	case "ldmatrix":
		in.execute = c.loadMatrices(op, operands)
	default:
		in.execute = c.multiply(op, operands)
	}
}

func (c *compiler) shuffle(op opcode, operands []string) func(*warp, lanes) {
	name, validName, hasValid := strings.Cut(operands[0], "|")
	if !hasValid {
		validName = "_"
	}
	result, valid := c.operand(name), c.operand(validName)
	value, which, bounds, mode := c.operand(operands[1]), c.operand(operands[2]), c.operand(operands[3]), op[2]
	return func(w *warp, active lanes) {
		values := w.r[value]
		for lane := range active.all() {
			b, clamp, segment := int(w.r[which][lane]&31), int(w.r[bounds][lane]&31), int(w.r[bounds][lane]>>8&31)
			source, limit := lane&segment|b&^segment, lane&segment|clamp&^segment
			switch mode {
			case "up":
				source = lane - b
			case "down":
				source = lane + b
			case "bfly":
				source = lane ^ b
			}
			inside := source == limit || source > limit == (mode == "up")
			if !inside {
				source = lane
			}
			if w.r[result][lane], w.r[valid][lane] = values[source], truth(inside); active>>source&1 == 0 {
				w.r[result][lane] = math.MaxUint64 // The value of a lane that takes no part is undefined.
			}
		}
	}
}

func (c *compiler) vote(op opcode, operands []string) func(*warp, lanes) {
	result, predicate := c.operand(operands[0]), c.operand(operands[1])
	return func(w *warp, active lanes) {
		votes := w.where(active, predicate)
		outcome := uint64(votes)
		if !op.has("ballot") {
			outcome = truth(votes == active || votes != 0 && op.has("any"))
		}
		for lane := range active.all() {
			w.r[result][lane] = outcome
		}
	}
}

func (c *compiler) loadMatrices(op opcode, operands []string) func(*warp, lanes) {
	results, a, transposed := c.vector(operands[0]), c.address(op, operands[1]), op.has("trans")
	return func(w *warp, _ lanes) {
		var rows [warpSize][]byte
		for lane := range 8 * len(results) {
			rows[lane] = w.bytes(&a, lane, 16)
		}
		for i, r := range results {
			for lane := range warpSize {
				g, t := lane/4, lane%4
				low, high := rows[8*i+g][4*t:], rows[8*i+g][4*t+2:]
				if transposed {
					low, high = rows[8*i+2*t][2*g:], rows[8*i+2*t+1][2*g:]
				}
				w.r[r][lane] = uint64(binary.LittleEndian.Uint16(low)) | uint64(binary.LittleEndian.Uint16(high))<<16
			}
		}
	}
}

// multiply is mma for (16, 16) by (16, 8) in bf16, and for (16, 8) by (8, 8) in tf32.
func (c *compiler) multiply(op opcode, operands []string) func(*warp, lanes) {
	paired := op.has("m16n8k16") && op.has("bf16")
	if !paired && (!op.has("m16n8k8") || !op.has("tf32")) {
		op.unknown()
	}
	results, left, right, addends := c.vector(operands[0]), c.vector(operands[1]), c.vector(operands[2]), c.vector(operands[3])
	// unpack puts a register's one or two values at its place along the depth.
	unpack := func(depth *[16]float32, place int, word uint64) {
		if depth[2*place] = f32(word &^ 0x1fff); paired {
			depth[2*place], depth[2*place+1] = f32(word<<16), f32(word&^0xffff)
		}
	}
	return func(w *warp, _ lanes) {
		var rows [16][16]float32
		var columns [8][16]float32
		for lane := range warpSize {
			for i, r := range left {
				unpack(&rows[lane/4+i%2*8], lane%4+i/2*4, w.r[r][lane])
			}
			for i, r := range right {
				unpack(&columns[lane/4], lane%4+i*4, w.r[r][lane])
			}
		}
		for lane := range warpSize {
			var sums [4]float32
			for e := range sums {
				row, column, sum := &rows[lane/4+e/2*8], &columns[lane%4*2+e%2], f32(w.r[addends[e]][lane])
				for k, x := range row {
					sum += x * column[k]
				}
				sums[e] = sum
			}
			for e, sum := range sums {
				w.r[results[e]][lane] = bits32(sum)
			}
		}
	}
}
