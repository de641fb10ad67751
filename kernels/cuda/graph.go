package cuda

import (
	"kiln/kernels"
)

// A graph holds commands back, and gives them to the device as CUDA graphs
// once they repeat.
type graph struct {
	b    *Backend
	held commandList
	// Every wait between Begin and End closes a segment. Each is compared with
	// the segment that had its number in the last run.
	segments []*segment
	next     int
	// sections are the last run's, of which this run has begun so many.
	sections []section
	begun    int
}

// A section is the commands between two calls of Repeat. Segments share their data, so
// a section that changes gets new memory.
type section struct {
	commandList
	// A section can be repeated if it has no wait in it, and the workspace stands where it stood before.
	whole         bool
	before, after workspacePlace
}

// NewGraph returns an empty graph.
func (b *Backend) NewGraph() kernels.Graph { return &graph{b: b} }

func (g *graph) Begin() {
	defer g.b.enter().leave()
	g.b.flush()
	g.b.holder, g.next, g.begun = g, 0, 0
	g.b.workspace.rewind()
}

func (g *graph) Repeat(same bool) bool {
	g.b.mu.Lock() // The driver is not called.
	defer g.b.mu.Unlock()
	if g.begun == len(g.sections) {
		g.sections = append(g.sections, section{})
	}
	s, place := &g.sections[g.begun], &g.b.workspace.workspacePlace
	if g.begun++; !same || !s.whole || s.before != *place {
		*s = section{whole: true, before: *place, after: *place}
		return false
	}
	g.held.commands = append(g.held.commands, s.commands...)
	*place = s.after
	return true
}

// current returns the section under way, or nil.
func (g *graph) current() *section {
	if g.begun == 0 {
		return nil
	}
	return &g.sections[g.begun-1]
}

func (g *graph) End() {
	defer g.b.enter().leave()
	g.release()
}

func (g *graph) Close() {
	defer g.b.enter().leave()
	g.release()
	for _, p := range g.segments {
		p.forget(g.b)
	}
	*g = graph{b: g.b}
}

// release runs what is held, and holds no more.
func (g *graph) release() {
	if g.b.holder == g {
		g.b.holder = nil
		g.play()
	}
}

// flush runs the commands that are held, if any.
func (b *Backend) flush() {
	if b.holder == nil {
		return
	}
	if s := b.holder.current(); s != nil {
		s.whole = false
	}
	b.holder.play()
}

// maxHeldBytes bounds the host memory that a graph keeps for uploads.
const maxHeldBytes = 64 << 20

func (g *graph) hold(c *command) {
	if len(g.held.data)+len(c.data) > maxHeldBytes {
		g.b.flush()
		check(g.b.issue(g.b.stream, c))
		return
	}
	g.held.add(c)
	if s := g.current(); s != nil {
		s.add(c)
		s.after = g.b.workspace.workspacePlace
	}
}

func (g *graph) play() {
	if len(g.held.commands) == 0 {
		return
	}
	if g.next == len(g.segments) {
		g.segments = append(g.segments, new(segment))
	}
	p := g.segments[g.next]
	g.next++
	defer func() {
		p.last, g.held = g.held, p.last.emptied()
	}()
	if err := p.play(g.b, g.held.commands); err != nil {
		p.forget(g.b)
		check(err)
	}
}

// A commandList owns the data and footprints of the commands that add gave it.
type commandList struct {
	commands []command
	data     []byte
	regions  []region
}

func (l *commandList) emptied() commandList {
	return commandList{l.commands[:0], l.data[:0], l.regions[:0]}
}

func (l *commandList) add(c *command) {
	data, regions := len(l.data), len(l.regions)
	l.data, l.regions = append(l.data, c.data...), append(l.regions, c.footprint...)
	l.commands = append(l.commands, *c)
	owned := &l.commands[len(l.commands)-1]
	owned.data, owned.footprint = l.data[data:], l.regions[regions:]
}
