package plan

import "slices"

// joinCrossEntropies has a cross-entropy's gradient compute the loss too, so that the
// logits, often a step's largest tensor, are read from memory once.
func (p *planner) joinCrossEntropies() {
	for at, r := range p.records {
		if r.Kind == CrossEntropy {
			p.joinCrossEntropy(at)
		}
	}
}

// joinCrossEntropy moves the loss at a place, and all that needs it, down to its gradient.
// It does nothing if the gradient is among those, as it is for the square of a loss.
func (p *planner) joinCrossEntropy(at int) {
	loss := p.records[at]
	waiting, free := []*Record{loss}, []*Record(nil)
	for place := at + 1; place < len(p.records); place++ {
		r := p.records[place]
		switch {
		case r.Kind == CrossEntropyBackward:
			if !slices.EqualFunc(r.Operands[3:], loss.Operands[1:], Operand.sameView) || p.followsAny(r, waiting[1:]) ||
				r.Operands[1].Buffer == loss.Operands[0].Buffer {
				return
			}
			copy(r.Operands[2:], loss.Operands[:2])
			r.Sources = slices.Concat(loss.Sources, r.Sources)
			copy(p.records[at:], slices.Concat([]*Record{nil}, free, []*Record{r}, waiting[1:]))
			return
		case r.Kind != Map && r.Kind != Reduce:
			return
		case p.followsAny(r, waiting):
			waiting = append(waiting, r)
		default:
			free = append(free, r)
		}
	}
}

// followsAny reports whether r must stay after one of some earlier records, since one of the two writes what the other uses.
func (p *planner) followsAny(r *Record, earlier []*Record) bool {
	for _, other := range earlier {
		for _, a := range r.Operands {
			for _, b := range other.Operands {
				if a.present() && p.whole(a.Buffer) == p.whole(b.Buffer) && (a.Use|b.Use)&Write != 0 {
					return true
				}
			}
		}
	}
	return false
}
