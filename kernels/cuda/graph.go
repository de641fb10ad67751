package cuda

import (
	"bytes"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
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
		p.last, g.held = g.held, commandList{p.last.commands[:0], p.last.data[:0]}
	}()
	if err := p.play(g.b, g.held.commands); err != nil {
		p.forget(g.b)
		check(err)
	}
}

// A commandList owns its commands' data.
type commandList struct {
	commands []command
	data     []byte
}

func (l *commandList) add(c *command) {
	start := len(l.data)
	l.data = append(l.data, c.data...)
	l.commands = append(l.commands, *c)
	l.commands[len(l.commands)-1].data = l.data[start:]
}

// A passage is a run of commands with no wait in it.
type passage struct {
	last commandList
	// loose marks the commands that stay outside CUDA graphs: uploads, and
	// vendors' calls that have been seen to change, which cannot be patched.
	loose []bool
	// pieces cover the commands in order, once those have repeated.
	pieces []piece
}

// A piece is the commands [from, to). If they were captured, nodes has an entry
// for each, which is set for the launches.
type piece struct {
	from, to int
	graph    driver.Graph
	nodes    []driver.Node
}

// fewestCaptured is the number of commands below which a CUDA graph does not pay.
const fewestCaptured = 4

func (p *passage) play(b *Backend, commands []command) error {
	if !sameKinds(commands, p.last.commands) {
		p.forget(b)
		p.loose = nil
		return b.issueAll(commands)
	}
	if p.loosen(commands) {
		p.forget(b)
	}
	if p.pieces == nil {
		p.capture(b, commands)
	} else if err := p.patch(b, commands); err != nil {
		return err
	}
	for _, piece := range p.pieces {
		var err error
		if piece.nodes != nil {
			err = b.gpu.LaunchGraph(b.stream, piece.graph)
		} else {
			err = b.issueAll(commands[piece.from:piece.to])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *Backend) issueAll(commands []command) error {
	for i := range commands {
		if err := b.issue(b.stream, &commands[i]); err != nil {
			return err
		}
	}
	return nil
}

// sameKinds reports whether two lists differ at most in sizes and arguments.
func sameKinds(a, b []command) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range a {
		if a[i].launch.Function != b[i].launch.Function || (a[i].vendor == nil) != (b[i].vendor == nil) {
			return false
		}
	}
	return true
}

// loosen marks the commands that cannot be replayed, and reports whether any is new.
func (p *passage) loosen(commands []command) (changed bool) {
	if p.loose == nil {
		p.loose = make([]bool, len(commands))
	}
	for i := range commands {
		c := &commands[i]
		if !p.loose[i] && (c.uploadTo != 0 || c.vendor != nil && !bytes.Equal(c.data, p.last.commands[i].data)) {
			p.loose[i], changed = true, true
		}
	}
	return changed
}

// capture cuts the commands into pieces at the loose ones.
func (p *passage) capture(b *Backend, commands []command) {
	for from := 0; from < len(commands); {
		to := from + 1
		for to < len(commands) && p.loose[to] == p.loose[from] {
			to++
		}
		next := piece{from: from, to: to}
		if !p.loose[from] && to-from >= fewestCaptured {
			next.graph, next.nodes = b.record(commands[from:to])
		}
		p.pieces = append(p.pieces, next)
		from = to
	}
}

// record makes a CUDA graph of commands. If the driver or a library cannot, it
// returns no nodes, and the commands are issued one by one, errors and all.
func (b *Backend) record(commands []command) (driver.Graph, []driver.Node) {
	nodes := make([]driver.Node, len(commands))
	graph, err := b.gpu.Capture(b.captureStream, func() (err error) {
		for i := 0; i < len(commands) && err == nil; i++ {
			if err = b.issue(b.captureStream, &commands[i]); err == nil && commands[i].vendor == nil {
				nodes[i], err = b.gpu.LastNode(b.captureStream)
			}
		}
		return err
	})
	if err != nil {
		return graph, nil
	}
	return graph, nodes
}

// patch updates the captured launches that differ from the last run's.
func (p *passage) patch(b *Backend, commands []command) error {
	for _, piece := range p.pieces {
		for i, node := range piece.nodes {
			c, last := &commands[piece.from+i], &p.last.commands[piece.from+i]
			if node == 0 || c.launch.Geometry == last.launch.Geometry && bytes.Equal(c.data, last.data) {
				continue
			}
			if err := b.gpu.Patch(piece.graph, node, &c.launch, c.data); err != nil {
				return err
			}
		}
	}
	return nil
}

// forget releases the passage's CUDA graphs.
func (p *passage) forget(b *Backend) {
	for _, piece := range p.pieces {
		if piece.nodes != nil {
			_ = b.gpu.DestroyGraph(piece.graph) // It fails only on a lost device, which has no graphs.
		}
	}
	p.pieces = nil
}
