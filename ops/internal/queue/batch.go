package queue

import (
	"math"

	"kiln/kernels"
	"kiln/ops/internal/plan"
	"kiln/ops/internal/pool"
)

// A batch is the calls that were recorded since the last flush.
type batch struct {
	// tape holds the calls, as numbers. A record is a header, then its operands, its flags, and for each
	// scalar either the constant varies or a small whole number. With the descriptions of the buffers,
	// which planned appends, it is all that a plan depends on, and so the key to the cache of plans.
	tape []int
	// words are the scalars that vary. Slot 0 is unused.
	words []uint64
	// buffers are those that the calls use, numbered from 1 in the order of their first use.
	buffers []buffer
	// foreign has the functions that were given to Call.
	foreign []func(addrs []kernels.Addr) error
	// spans has the span of each record, as far as the last that has one.
	spans []*Span

	records      int
	bytes, flops float64
	// mostUnplaced is the most bytes that have been waiting for memory at one time.
	mostUnplaced int64
	// skippedEdit is set if a failure kept the batch from editing a buffer that had values before it.
	skippedEdit bool
}

// The words of a record's header.
const (
	headerKind = iota
	headerOperands
	headerFlags
	headerScalars
	headerWords
)

// varies stands on the tape for a scalar that is in words.
const varies = 1 << 20

// A buffer is one of the pool's, or a window into one that had memory before the batch.
type buffer struct {
	id       pool.ID
	existing bool
	// A window begins at offset in the buffer within. The windows of a buffer are a list, latest first.
	offset, within, nextWindow int
}

func (b *batch) reset() {
	clear(b.foreign)
	clear(b.spans)
	*b = batch{tape: b.tape[:0], words: append(b.words[:0], 0), buffers: append(b.buffers[:0], buffer{}), foreign: b.foreign[:0], spans: b.spans[:0]}
}

// whole returns the buffer that number is, or is a window into.
func (b *batch) whole(number int) int {
	if number < len(b.buffers) && b.buffers[number].within != 0 {
		return b.buffers[number].within
	}
	return number
}

// windowsSearched bounds the search for a window. One that is missed is made again, which only fuses less.
const windowsSearched = 8

// locate returns the number of the buffer at an address, and the offset in it in bytes.
func (q *Queue) locate(addr kernels.Addr) (number, offset int) {
	id, offset := split(addr)
	b, e := &q.batch, q.pool.Entry(id)
	if e.Pin == 0 {
		e.Pin, b.buffers = int32(len(b.buffers)), append(b.buffers, buffer{id: id, existing: e.Addr() != 0})
	}
	if number = int(e.Pin); offset == 0 || !b.buffers[number].existing {
		return number, offset
	}
	first := b.buffers[number].nextWindow
	for i, window := 0, first; window != 0 && i < windowsSearched; i, window = i+1, b.buffers[window].nextWindow {
		if b.buffers[window].offset == offset {
			return window, 0
		}
	}
	b.buffers[number].nextWindow, b.buffers = len(b.buffers), append(b.buffers, buffer{id, true, offset, number, first})
	return len(b.buffers) - 1, 0
}

// describe returns buffer i as the planner sees it.
func (q *Queue) describe(i int) plan.Buffer {
	b := q.batch.buffers[i]
	e, bits := q.pool.Entry(b.id), b.offset|16 // The lowest bit that is set is the alignment.
	return plan.Buffer{Bytes: e.Bytes, Existing: b.existing, Survives: !e.Dead(), Within: b.within, Alignment: bits & -bits}
}

// decode returns the records on a tape, whose memory they share.
func decode(tape []int, count int) []*plan.Record {
	records, all, sources, slot := make([]*plan.Record, count), make([]plan.Record, count), make([]int, count), 0
	take := func(n int) (taken []int) {
		taken, tape = tape[:n:n], tape[n:]
		return taken
	}
	for i := range records {
		header, r := take(headerWords), &all[i]
		r.Kind, r.Operands = plan.Kind(header[headerKind]), make([]plan.Operand, header[headerOperands])
		for j := range r.Operands {
			if number := take(1)[0]; number != 0 {
				words := take(2)
				rank := words[1] >> 16
				r.Operands[j] = plan.Operand{
					Buffer: number, Offset: words[0], DType: kernels.DType(words[1]), Use: plan.Use(words[1] >> 8), Shape: take(rank), Strides: take(rank),
				}
			}
		}
		r.Flags, r.Scalars = take(header[headerFlags]), make([]kernels.Scalar, header[headerScalars])
		for j, word := range take(len(r.Scalars)) {
			if word == varies {
				slot++
				r.Scalars[j].Slot = slot
			} else {
				r.Scalars[j].Word = math.Float64bits(float64(word))
			}
		}
		sources[i] = i
		r.Sources, records[i] = sources[i:i+1:i+1], r
	}
	return records
}
