package simulator

import (
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
	"slices"
)

const warpSize = 32

// A register holds a value for each lane of a warp. The bits above its type's width mean nothing.
type register [warpSize]uint64

// lanes is a set of a warp's threads.
type lanes uint32

func (s lanes) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for ; s != 0 && yield(s.first()); s &= s - 1 {
		}
	}
}

func (s lanes) first() int { return bits.TrailingZeros32(uint32(s)) % warpSize }

// flow is how an instruction affects the lanes that reach it.
type flow uint8

const (
	continues flow = iota
	branches
	exits
	// meetsWarp runs once all of the instruction's members have reached it.
	meetsWarp
	// meetsBlock holds the lanes until the whole block is at a barrier.
	meetsBlock
)

type instruction struct {
	text string
	flow flow
	// guard is the register of the predicate, or -1.
	guard   int
	negated bool
	// target is where a branch leads, and members the register that says who meets.
	target  *int
	members int
	execute func(w *warp, active lanes)
}

// A block is the one block of a launch that is running.
type block struct {
	launch
	memory *memory
	shared []byte
	// released is what must happen when the block passes its barrier.
	released []func()
	// anyVoted and allVoted gather the predicates of a bar.red.
	anyVoted, allVoted bool
}

// A warp runs together the lanes that are at the same instruction.
type warp struct {
	*block
	r     []register
	local []byte
	next  [warpSize]int
	// Live lanes have not exited. Some wait for the rest of the warp, and some for the block.
	live, atWarp, atBarrier lanes
	// copies are those of cp.async that have not landed, and commits counts each lane's groups.
	copies  []pendingCopy
	commits [warpSize]int
	current *instruction
}

func (r *register) fill(value uint64) {
	for lane := range r {
		r[lane] = value
	}
}

// run does a launch, one block after another.
func (d *device) run(l launch) {
	dynamicStart := (l.staticShared + 1023) &^ 1023
	b := &block{launch: l, memory: &d.memory, shared: make([]byte, dynamicStart+int(l.shared))}
	warps := make([]warp, (l.threads()+warpSize-1)/warpSize)
	d.registers = slices.Grow(d.registers[:0], len(warps)*l.registers)[:len(warps)*l.registers]
	for i := range warps {
		w := &warps[i]
		*w = warp{block: b, r: d.registers[i*l.registers:][:l.registers], local: make([]byte, warpSize*l.localBytes)}
		for value, r := range l.constants {
			w.r[r].fill(value)
		}
		w.r[l.dynamicShared].fill(uint64(sharedBase + dynamicStart))
		for lane := range warpSize {
			for axis, position := range coordinates(i*warpSize+lane, l.block) {
				w.r[axis][lane], w.r[3+axis][lane], w.r[9+axis][lane] = position, uint64(l.block[axis]), uint64(l.grid[axis])
			}
			w.r[12][lane] = uint64(lane)
		}
	}
	for index := range int(l.grid[0]) * int(l.grid[1]) * int(l.grid[2]) {
		poison(b.shared)
		for i := range warps {
			w := &warps[i]
			w.live, w.next, w.copies = lanes(uint64(1)<<min(l.threads()-i*warpSize, warpSize)-1), [warpSize]int{}, w.copies[:0]
			for axis, position := range coordinates(index, l.grid) {
				w.r[6+axis].fill(position)
			}
		}
		b.run(warps, index)
	}
}

func coordinates(index int, size [3]uint32) [3]uint64 {
	i, x, y := uint64(index), uint64(size[0]), uint64(size[1])
	return [3]uint64{i % x, i / x % y, i / x / y}
}

// run takes the warps from barrier to barrier, now first to last and now last to first.
func (b *block) run(warps []warp, index int) {
	var w *warp
	defer func() {
		if r := recover(); r != nil {
			if err, ok := r.(error); ok {
				if f, ok := errors.AsType[*failure](err); ok {
					f.text = fmt.Sprintf("%s, block %d, `%s`: %s", b.name, index, w.current.text, f.text)
				}
			}
			panic(r)
		}
	}()
	for turn, waiting := index, true; waiting; turn++ {
		waiting, b.anyVoted, b.allVoted = false, false, true
		for i := range warps {
			if w = &warps[i]; turn%3 == 0 {
				w = &warps[len(warps)-1-i]
			}
			w.run()
			waiting = waiting || w.live != 0
		}
		for _, release := range b.released {
			release()
		}
		b.released = b.released[:0]
	}
}

// run goes on until every lane has exited or is at a barrier. The lanes that are
// furthest behind go first, which brings those that branched apart together again.
func (w *warp) run() {
	w.atBarrier = 0
	for ready := w.live; ready != 0; ready = w.live &^ w.atBarrier &^ w.atWarp {
		first, second := math.MaxInt, math.MaxInt
		for lane := range ready.all() {
			if next := w.next[lane]; next < first {
				first, second = next, first
			} else if next > first {
				second = min(second, next)
			}
		}
		w.advance(w.lanesAt(ready, first), first, second)
	}
	if w.atWarp != 0 {
		fail(launchFailed, "lanes %#x wait for others of their warp, which are elsewhere", w.atWarp)
	}
}

func (w *warp) lanesAt(among lanes, position int) (found lanes) {
	for lane := range among.all() {
		if w.next[lane] == position {
			found |= 1 << lane
		}
	}
	return found
}

func (w *warp) moveTo(group lanes, position int) {
	for lane := range group.all() {
		w.next[lane] = position
	}
}

// where returns the lanes of a group in which a predicate is true.
func (w *warp) where(group lanes, predicate int) (found lanes) {
	for lane, value := range &w.r[predicate] {
		found |= lanes(value&1) << lane
	}
	return found & group
}

// advance runs a group of lanes from a position until they part, wait, or reach the limit.
func (w *warp) advance(group lanes, position, limit int) {
	for position < limit {
		in := &w.code[position]
		w.current = in
		if in.flow == meetsWarp {
			group |= w.lanesAt(w.atWarp, position)
			if lanes(w.r[in.members][group.first()])&w.live&^group != 0 {
				w.atWarp |= group
				break
			}
			w.atWarp &^= group
		}
		active := group
		if in.guard >= 0 {
			if active = w.where(group, in.guard); in.negated {
				active ^= group
			}
		}
		if position++; active == 0 {
			continue
		}
		if in.execute != nil {
			in.execute(w, active)
		}
		switch in.flow {
		case branches:
			if active != group {
				w.moveTo(active, *in.target)
				w.moveTo(group&^active, position)
				return
			}
			position = *in.target
		case exits:
			w.live, w.atWarp, limit = w.live&^active, 0, 0
		case meetsBlock:
			w.atBarrier, limit = w.atBarrier|active, 0
		}
	}
	w.moveTo(group, position)
}
