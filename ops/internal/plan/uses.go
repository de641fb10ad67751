package plan

import "slices"

// uses lists the records that use one buffer, by their places, in order.
type uses struct {
	writers, readers []int
	// settled is set for a new buffer in which every element is written once, before any
	// is read. Its writers are its pieces, and each defines its elements for good.
	settled bool
}

// survey drops the records that a pass set to nil, and finds the uses of each buffer.
func (p *planner) survey() {
	p.records = slices.DeleteFunc(p.records, func(r *Record) bool { return r == nil })
	p.uses = make([]uses, len(p.buffers))
	written := make([]int, len(p.buffers))
	note := func(list *[]int, i int) {
		if n := len(*list); n == 0 || (*list)[n-1] != i {
			*list = append(*list, i)
		}
	}
	for i, r := range p.records {
		for _, o := range r.Operands {
			b := p.whole(o.Buffer)
			if o.Use&Read != 0 {
				note(&p.uses[b].readers, i)
			}
			if o.Use&Write != 0 {
				note(&p.uses[b].writers, i)
				written[b] += o.count() * o.DType.Size()
			}
		}
	}
	// Ops fill all of a new buffer before they edit any of it, so writes that add up to its size do not overlap.
	for b := range p.uses {
		u := &p.uses[b]
		u.settled = !p.buffers[b].Existing && len(u.writers) > 0 && written[b] == p.buffers[b].Bytes &&
			(len(u.readers) == 0 || u.writers[len(u.writers)-1] < u.readers[0])
	}
}

// usesOf returns the uses of the memory that an operand lies in.
func (p *planner) usesOf(o Operand) *uses { return &p.uses[p.whole(o.Buffer)] }

// soleWriter returns the place of the one record that fills o's buffer, or -1.
func (p *planner) soleWriter(o Operand) int {
	if u := p.usesOf(o); u.settled && len(u.writers) == 1 {
		return u.writers[0]
	}
	return -1
}

// onlyFeeds reports whether o is the result of one record, which nothing reads but the given one.
func (p *planner) onlyFeeds(o Operand, reader int) bool {
	readers := p.usesOf(o).readers
	return p.soleWriter(o) >= 0 && !p.buffers[o.Buffer].Survives && len(readers) == 1 && readers[0] == reader
}

// writtenIn reports whether a record after from, and no later than to, writes to o's memory.
func (p *planner) writtenIn(o Operand, from, to int) bool {
	writers := p.usesOf(o).writers
	next, _ := slices.BinarySearch(writers, from+1)
	return next < len(writers) && writers[next] <= to
}

// canMove reports whether the record at from would read the same values after the one at to.
func (p *planner) canMove(from, to int) bool {
	return !slices.ContainsFunc(p.records[from].Operands, func(o Operand) bool { return o.Use&Read != 0 && p.writtenIn(o, from, to) })
}
