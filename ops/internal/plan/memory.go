package plan

import "slices"

// A Home is where a plan keeps a buffer.
type Home struct {
	// Bytes is the size of a buffer that lies in the arena, from Offset on, and otherwise 0.
	Bytes, Offset int
	// Lasting is set for a new buffer that needs memory of its own. If it also lies in the
	// arena, it is copied out at the end, so that the steps' addresses repeat from run to run.
	Lasting bool
}

const (
	alignment = 256
	// largestCopied is the largest lasting buffer that is made in the arena, in a plan of at least fewestReplayed steps.
	largestCopied, fewestReplayed = 4 << 20, 8
	// Where there is room, freed memory is not used again for restingSteps steps, since
	// kernels that share no memory can run side by side.
	restingSteps = 12
)

// A lifetime is the steps from a buffer's first use to its last.
type lifetime struct{ buffer, first, last int }

func (p *planner) layOutMemory(plan *Plan) {
	plan.Homes = make([]Home, len(p.buffers))
	var lifetimes []lifetime
	place := make([]int, len(p.buffers)) // in lifetimes, from 1
	for i := range plan.Steps {
		for _, o := range plan.Steps[i].Operands() {
			b := p.buffers[o.Buffer]
			if !o.present() || b.Existing {
				continue
			}
			b.Survives = b.Survives && !p.unread[o.Buffer]
			plan.Homes[o.Buffer].Lasting = b.Survives
			if b.Survives && (!p.Replays || b.Bytes > largestCopied || len(plan.Steps) < fewestReplayed) {
				continue
			}
			if place[o.Buffer] == 0 {
				lifetimes = append(lifetimes, lifetime{buffer: o.Buffer, first: i})
				place[o.Buffer], plan.Homes[o.Buffer].Bytes = len(lifetimes), b.Bytes
			}
			if lifetimes[place[o.Buffer]-1].last = i; b.Survives {
				lifetimes[place[o.Buffer]-1].last = len(plan.Steps)
			}
		}
	}
	plan.ArenaBytes = pack(plan.Homes, lifetimes, 0, 0)
	if p.Replays {
		allowed := plan.ArenaBytes + plan.ArenaBytes/64 + 16<<20
		homes := slices.Clone(plan.Homes)
		if bytes := pack(homes, lifetimes, restingSteps, plan.ArenaBytes); bytes <= allowed {
			plan.Homes, plan.ArenaBytes = homes, bytes
		}
	}
}

// pack sets the offsets of buffers, in the order of their first use, and returns the arena's size.
// Memory rests for so many steps after its last use, unless the arena would have to grow past limit.
func pack(homes []Home, lifetimes []lifetime, rest, limit int) (size int) {
	byEnd := slices.SortedStableFunc(slices.Values(lifetimes), func(a, b lifetime) int { return a.last - b.last })
	room := gaps{{0, endless}}
	bytesOf := func(l lifetime) int { return (homes[l.buffer].Bytes + alignment - 1) / alignment * alignment }
	for _, l := range lifetimes {
		bytes := bytesOf(l)
		for len(byEnd) > 0 && byEnd[0].last < l.first && (byEnd[0].last+rest < l.first || room[room.best(bytes)].from+bytes > limit) {
			offset := homes[byEnd[0].buffer].Offset
			room, byEnd = room.with(gap{offset, offset + bytesOf(byEnd[0])}), byEnd[1:]
		}
		i := room.best(bytes)
		homes[l.buffer].Offset = room[i].from
		room[i].from += bytes
		if size = max(size, room[i].from); room[i].from == room[i].to {
			room = slices.Delete(room, i, i+1)
		}
	}
	return size
}

// gaps are the free parts of an arena, in order. The last is endless.
type gaps []gap

type gap struct{ from, to int }

const endless = 1 << 62

// best returns the smallest gap that has room.
func (g gaps) best(bytes int) int {
	best := len(g) - 1
	for i, candidate := range g {
		if size := candidate.to - candidate.from; size >= bytes && size < g[best].to-g[best].from {
			best = i
		}
	}
	return best
}

func (g gaps) with(freed gap) gaps {
	i, _ := slices.BinarySearchFunc(g, freed.from, func(other gap, from int) int { return other.from - from })
	from, to := i, i
	if i > 0 && g[i-1].to == freed.from {
		from, freed.from = i-1, g[i-1].from
	}
	if g[i].from == freed.to {
		to, freed.to = i+1, g[i].to
	}
	return slices.Replace(g, from, to, freed)
}
