package cuda

import (
	"kiln/kernels"
)

// A graph holds commands back, and gives them to the device as CUDA graphs
// once they repeat.
type graph struct {
	b    *Backend
	held commandList
	// Every wait between Begin and End closes a passage. Each is compared with
	// the passage that had its number in the last run.
	passages []*passage
	next     int
}

// NewGraph returns an empty graph.
func (b *Backend) NewGraph() kernels.Graph { return &graph{b: b} }

func (g *graph) Begin() {
	defer g.b.enter().leave()
	g.b.flush()
	g.b.holder, g.next = g, 0
	g.b.workspace.rewind()
}

func (g *graph) End() {
	defer g.b.enter().leave()
	g.release()
}

func (g *graph) Close() {
	defer g.b.enter().leave()
	g.release()
	for _, p := range g.passages {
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
	if b.holder != nil {
		b.holder.play()
	}
}

// maxHeldBytes bounds the host memory that a graph keeps for uploads.
const maxHeldBytes = 64 << 20

func (g *graph) hold(c *command) {
	if len(g.held.data)+len(c.data) > maxHeldBytes {
		g.play()
		check(g.b.issue(g.b.stream, c))
		return
	}
	g.held.add(c)
}

func (g *graph) play() {
	if len(g.held.commands) == 0 {
		return
	}
	if g.next == len(g.passages) {
		g.passages = append(g.passages, new(passage))
	}
	p := g.passages[g.next]
	g.next++
	defer func() {
		p.last, g.held = g.held, commandList{p.last.commands[:0], p.last.data[:0], p.last.regions[:0]}
	}()
	if err := p.play(g.b, g.held.commands); err != nil {
		p.forget(g.b)
		check(err)
	}
}

// A commandList owns its commands' data and footprints.
type commandList struct {
	commands []command
	data     []byte
	regions  []region
}

func (l *commandList) add(c *command) {
	data, regions := len(l.data), len(l.regions)
	l.data, l.regions = append(l.data, c.data...), append(l.regions, c.footprint...)
	l.commands = append(l.commands, *c)
	owned := &l.commands[len(l.commands)-1]
	owned.data, owned.footprint = l.data[data:], l.regions[regions:]
}
