package plan

import (
	"slices"

	"kiln/kernels"
)

// A buffer that several records fill, as a concatenation or the gradient of slices, is in pieces.
// These passes spare the copies that would put the pieces together.

// writeInPlace has a call write straight to where its whole result would be copied.
func (p *planner) writeInPlace() {
	for i, r := range p.records {
		if !r.isMap(kernels.Copy) {
			continue
		}
		dst, src := r.Operands[0], r.Operands[1]
		if dst.DType != src.DType || !p.usesOf(dst).settled || !p.onlyFeeds(src, i) || src.count() != src.distinct() ||
			src.count()*src.DType.Size() != p.buffers[src.Buffer].Bytes {
			continue
		}
		writer := p.records[p.soleWriter(src)]
		if writer == nil || writer.Kind == Map || writer.Kind == Reduce || writer.Kind >= FirstOpaque {
			continue
		}
		j := slices.IndexFunc(writer.Operands, func(o Operand) bool { return o.Buffer == src.Buffer })
		if writer.Operands[j].count() != src.count() { // The call writes src in parts, as SelfAttention's gradient does.
			continue
		}
		strided := writer.Kind == Attention && j == 0 || writer.Kind == AttentionBackward
		if moved, ok := moveTo(writer.Operands[j], src, dst, strided); ok {
			writer.Operands[j], p.records[i] = moved, nil
			writer.Sources = append(slices.Clip(writer.Sources), r.Sources...)
		}
	}
}

// moveTo returns where a copy from src to dst puts the elements of o. It fails unless that view is aligned
// for the widest accesses and has o's strides. If strided is set, only the last stride must be the same.
func moveTo(o, src, dst Operand, strided bool) (Operand, bool) {
	loop, moved := loopOf(src, dst), o
	moved.Buffer, moved.Offset, moved.Strides = dst.Buffer, dst.Offset, slices.Clone(o.Strides)
	misfit := dst.Offset
	for axis, size := range o.Shape {
		if size == 1 {
			continue
		}
		r, ok := find(access{offset: o.Offset, dims: []dim{{size, o.Strides[axis]}}}, &loop, src.Offset)
		along := r.follow(&loop, 1, dst)
		if !ok || len(along.dims) != 1 {
			return o, false
		}
		if moved.Strides[axis] = along.dims[0].stride; moved.Strides[axis] != o.Strides[axis] {
			if !strided || axis == len(o.Shape)-1 {
				return o, false
			}
			misfit |= moved.Strides[axis]
		}
	}
	// Each axis was followed alone, so see that together they still agree with the copy.
	own := loopOf(o, moved)
	r, ok := find(accessIn(&own, 0, o), &loop, src.Offset)
	return moved, ok && r.follow(&loop, 1, dst).equal(accessIn(&own, 1, moved)) && misfit*o.DType.Size()%wideBytes == 0
}

// mostPieces is the most parts that a record is split into.
const mostPieces = 4

// splitAtPieces splits a map that reads across the pieces of a buffer, so that each part reads one
// piece and can compute it in passing. Its own result is then in pieces, and so on, for as long as
// each result has a single reader.
func (p *planner) splitAtPieces() {
	var made []*Record
	pieces := make([][]Operand, len(p.buffers))
	for i, r := range p.records {
		parts := []*Record{r}
		if r.Kind == Map && p.usesOf(r.Operands[0]).settled {
			for _, o := range r.Operands[1:] {
				if all := pieces[o.Buffer]; len(parts) == 1 && len(all) > 1 && len(all) <= mostPieces && p.isLastUse(o, i) {
					parts = split(r, o, all)
				}
			}
			for _, part := range parts {
				pieces[part.Operands[0].Buffer] = append(pieces[part.Operands[0].Buffer], part.Operands[0])
			}
		}
		made = append(made, parts...)
	}
	p.records = made
}

func (p *planner) isLastUse(o Operand, reader int) bool {
	return !p.buffers[o.Buffer].Survives && slices.Equal(p.usesOf(o).readers, []int{reader})
}

// split cuts r along an axis on which its operand o passes from piece to piece, if there is one.
func split(r *Record, o Operand, pieces []Operand) []*Record {
	inside := func(part, piece Operand) bool {
		own, loop := loopOf(part), loopOf(piece)
		_, ok := find(accessIn(&own, 0, part), &loop, piece.Offset)
		return ok
	}
	for axis, size := range o.Shape {
		var parts []*Record
		for start := 0; o.Strides[axis] != 0; {
			length := 0
			for _, piece := range pieces {
				n := piece.count() * size / o.distinct()
				if n > 0 && start+n <= size && inside(o.slice(axis, start, n), piece) {
					length = n
				}
			}
			if length == 0 || len(parts) == mostPieces {
				break
			}
			part := r.clone()
			for j := range part.Operands {
				part.Operands[j] = part.Operands[j].slice(axis, start, length)
			}
			if parts, start = append(parts, part), start+length; start == size {
				return parts
			}
		}
	}
	return []*Record{r}
}
