package cuda

import (
	"bytes"
	"slices"

	"kiln/kernels/cuda/internal/driver"
)

// A passage is a run of a graph's commands with no wait in it. Once they repeat it
// captures them as CUDA graphs, and from then on patches the launches that change.
type passage struct {
	last commandList
	// loose marks the commands that stay outside CUDA graphs: uploads, and
	// vendors' calls that change, which cannot be patched.
	loose []bool
	// steady counts the runs since each command changed.
	steady []int
	// needs gives each command the ones that it has ever had to follow.
	needs []precedence
	// pieces cover the commands in order, once those are captured.
	pieces []piece

	// Capturing costs as much as several runs. setbacks counts the
	// captures that did not last, and each doubles the wait for the next.
	runs, replays, setbacks int
}

// A piece is the commands [from, to). If they were captured, nodes has an entry
// for each, which is set for the launches.
type piece struct {
	from, to int
	graph    driver.Graph
	nodes    []driver.Node
}

const (
	// fewestCaptured is the number of commands below which a CUDA graph does not pay.
	fewestCaptured = 4
	// lasting is the number of replays that repay a capture.
	lasting = 32
)

func (p *passage) play(b *Backend, commands []command) error {
	n := len(commands)
	if !sameKinds(commands, p.last.commands) {
		p.forget(b)
		p.loose, p.steady, p.needs, p.runs = make([]bool, n), make([]int, n), make([]precedence, n), 0
		return b.issueAll(commands)
	}
	p.runs++
	if loosened, reordered := p.sortOutLoose(commands), p.learnNeeds(commands); loosened || reordered {
		p.forget(b)
	}
	switch {
	case p.pieces != nil:
		if err := p.patch(b, commands); err != nil {
			return err
		}
	case p.runs < p.patience():
		return b.issueAll(commands)
	default:
		p.capture(b, commands)
	}
	return p.replay(b, commands)
}

// patience is how many runs must agree before they are relied on.
func (p *passage) patience() int { return 1 << min(max(p.setbacks-1, 0), 10) }

func (p *passage) replay(b *Backend, commands []command) (err error) {
	p.replays++
	for _, piece := range p.pieces {
		if piece.nodes != nil {
			err = b.gpu.LaunchGraph(b.stream, piece.graph)
		} else {
			err = b.issueAll(commands[piece.from:piece.to])
		}
		if err != nil {
			break
		}
	}
	return err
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

// sortOutLoose updates which commands are loose, and reports whether any changed sides.
func (p *passage) sortOutLoose(commands []command) (changed bool) {
	for i := range commands {
		c := &commands[i]
		p.steady[i]++
		if c.uploadTo != 0 || c.vendor != nil && !bytes.Equal(c.data, p.last.commands[i].data) {
			p.steady[i] = 0
		}
		loose := p.steady[i] == 0 || p.loose[i] && p.steady[i] <= p.patience()
		if loose != p.loose[i] {
			p.loose[i], changed = loose, true
		}
	}
	return changed
}

// learnNeeds adds the collisions that new addresses bring, and reports whether there are any.
func (p *passage) learnNeeds(commands []command) (grown bool) {
	var moved precedence // the commands before i whose footprints are new
	for i := range commands {
		suspects, isNew := moved, p.runs == 1 || !slices.Equal(commands[i].footprint, p.last.commands[i].footprint)
		if moved <<= 1; isNew {
			suspects, moved = ^precedence(0), moved|1
		}
		if need := collisions(commands, i, suspects&^p.needs[i]); need != 0 {
			p.needs[i], grown = p.needs[i]|need, true
		}
	}
	return grown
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
			next.graph, next.nodes = b.recordInOrder(commands[from:to], fewestEdges(p.needs[from:to]))
		}
		p.pieces = append(p.pieces, next)
		from = to
	}
}

// record makes a CUDA graph that runs commands one after another.
func (b *Backend) record(commands []command) (driver.Graph, []driver.Node) {
	return b.recordInOrder(commands, fewestEdges(slices.Repeat([]precedence{1}, len(commands))))
}

// recordInOrder makes a CUDA graph in which each command waits for its edges. If the
// driver or a library cannot, there are no nodes, and the commands must be issued.
func (b *Backend) recordInOrder(commands []command, edges []precedence) (driver.Graph, []driver.Node) {
	nodes, ends := make([]driver.Node, len(commands)), make([][]driver.Node, len(commands))
	record := func(i int, c command) (err error) {
		var after []driver.Node
		for d := range min(i, 64) {
			if edges[i]>>d&1 != 0 {
				after = append(after, ends[i-1-d]...)
			}
		}
		if edges[i] != 1 {
			c.launch.Early = false
			slices.Sort(after)
			if err := b.gpu.Branch(b.captureStream, slices.Compact(after)); err != nil {
				return err
			}
		}
		if err := b.issue(b.captureStream, &c); err != nil {
			return err
		}
		if ends[i], err = b.gpu.Ends(b.captureStream); err == nil && c.vendor == nil {
			nodes[i] = ends[i][0]
		}
		return err
	}
	graph, err := b.gpu.Capture(b.captureStream, func() (err error) {
		for i := 0; i < len(commands) && err == nil; i++ {
			err = record(i, commands[i])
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
	if p.pieces != nil {
		p.setbacks++
	}
	if p.replays >= lasting*p.patience() {
		p.setbacks = 0
	}
	p.pieces, p.replays = nil, 0
}
