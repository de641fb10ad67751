package plan

import "slices"

// keepUnread has the plan compute a result that nothing reads, as if it survived. Its only use may be
// to be timed, and a loop whose work was dropped would report a speed that does not exist.
func (p *planner) keepUnread() {
	p.unread = map[int]bool{}
	isUsed := func(o Operand) bool {
		b := p.buffers[o.Buffer]
		return o.Use&Write != 0 && (b.Survives || b.Existing || len(p.usesOf(o).readers) > 0)
	}
	for _, r := range p.records {
		if first := slices.IndexFunc(r.Operands, func(o Operand) bool { return o.Use&Write != 0 }); first >= 0 && !slices.ContainsFunc(r.Operands, isUsed) {
			b := r.Operands[first].Buffer
			p.buffers[b].Survives, p.unread[b] = true, true
		}
	}
}

// A goal is the unread buffer that some work leads to, or 0 if the work has a real use.
type goal int

// separateTurns reports whether two goals may be those of two turns of a timing loop, which must share no work.
func separateTurns(a, b goal) bool { return a != b && a != 0 && b != 0 }

// goals returns the goal of each record. Of several it takes the least.
func (p *planner) goals() []goal {
	none := goal(len(p.buffers))
	ofRecord, ofBuffer := make([]goal, len(p.records)), make([]goal, len(p.buffers))
	for b, buffer := range p.buffers {
		if p.unread[b] {
			ofBuffer[b] = goal(b)
		} else if !buffer.Survives {
			ofBuffer[b] = none
		}
	}
	for i, r := range slices.Backward(p.records) {
		ofRecord[i] = none
		for _, o := range r.Operands {
			if o.Use&Write != 0 {
				ofRecord[i] = min(ofRecord[i], ofBuffer[p.whole(o.Buffer)])
			}
		}
		if ofRecord[i] == none { // It is kept only because it is essential.
			ofRecord[i] = 0
		}
		for _, o := range r.Operands {
			if b := p.whole(o.Buffer); o.Use&Read != 0 {
				ofBuffer[b] = min(ofBuffer[b], ofRecord[i])
			}
		}
	}
	return ofRecord
}
