package cuda

import (
	"bytes"
	"slices"

	"kiln/kernels/cuda/internal/driver"
)

// A segment is a run of a graph's commands with no wait in it. Once they repeat it
// captures them as CUDA graphs, and from then on patches the launches that change.
type segment struct {
	last commandList
	// uncaptured marks the commands that stay outside CUDA graphs: uploads, and
	// vendors' calls that change, which cannot be patched.
	uncaptured []bool
	// unchangedRuns counts the runs since each command changed.
	unchangedRuns []int
	// needs gives each command the ones that it has ever had to follow.
	needs []precedence
	// pieces cover the commands in order, once those are captured.
	pieces []piece

	// Capturing costs as much as several runs. wastedCaptures counts the
	// captures that did not last, and each doubles the wait for the next.
	runs, replays, wastedCaptures int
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
	// replaysToRepay is the number of replays that repay a capture.
	replaysToRepay = 32
)

func (s *segment) play(b *Backend, commands []command) error {
	n := len(commands)
	if !sameKinds(commands, s.last.commands) {
		s.forget(b)
		s.uncaptured, s.unchangedRuns, s.needs, s.runs = make([]bool, n), make([]int, n), make([]precedence, n), 0
		return b.issueAll(commands)
	}
	s.runs++
	if regrouped, reordered := s.updateUncaptured(commands), s.learnNeeds(commands); regrouped || reordered {
		s.forget(b)
	}
	switch {
	case s.pieces != nil:
		if err := s.patch(b, commands); err != nil {
			return err
		}
	case s.runs < s.runsBeforeCapture():
		return b.issueAll(commands)
	default:
		s.capture(b, commands)
	}
	return s.replay(b, commands)
}

// runsBeforeCapture is how often the commands must repeat before they are captured.
func (s *segment) runsBeforeCapture() int { return 1 << min(max(s.wastedCaptures-1, 0), 10) }

func (s *segment) replay(b *Backend, commands []command) (err error) {
	s.replays++
	for _, piece := range s.pieces {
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
		if a[i].launch.Function != b[i].launch.Function || a[i].launch.Cluster != b[i].launch.Cluster || (a[i].vendor == nil) != (b[i].vendor == nil) {
			return false
		}
	}
	return true
}

// updateUncaptured marks the commands that must stay outside CUDA graphs, and reports whether any mark changed.
// A vendor's call loses its mark once it has stopped changing.
func (s *segment) updateUncaptured(commands []command) (changed bool) {
	for i := range commands {
		c := &commands[i]
		s.unchangedRuns[i]++
		if c.uploadTo != 0 || c.vendor != nil && !bytes.Equal(c.data, s.last.commands[i].data) {
			s.unchangedRuns[i] = 0
		}
		uncaptured := s.unchangedRuns[i] == 0 || s.uncaptured[i] && s.unchangedRuns[i] <= s.runsBeforeCapture()
		if uncaptured != s.uncaptured[i] {
			s.uncaptured[i], changed = uncaptured, true
		}
	}
	return changed
}

// learnNeeds adds to needs the earlier commands that each one now collides with, and reports whether there are any.
// It compares only the pairs in which a footprint differs from the last run's.
func (s *segment) learnNeeds(commands []command) (grown bool) {
	var moved precedence // the commands before i whose footprints are new
	for i := range commands {
		suspects, isNew := moved, s.runs == 1 || !slices.Equal(commands[i].footprint, s.last.commands[i].footprint)
		if moved <<= 1; isNew {
			suspects, moved = ^precedence(0), moved|1
		}
		if need := collisions(commands, i, suspects&^s.needs[i]); need != 0 {
			s.needs[i], grown = s.needs[i]|need, true
		}
	}
	return grown
}

// capture cuts the commands into pieces at the uncaptured ones.
func (s *segment) capture(b *Backend, commands []command) {
	for from := 0; from < len(commands); {
		to := from + 1
		for to < len(commands) && s.uncaptured[to] == s.uncaptured[from] {
			to++
		}
		next := piece{from: from, to: to}
		if !s.uncaptured[from] && to-from >= fewestCaptured {
			next.graph, next.nodes = b.recordInOrder(commands[from:to], fewestEdges(s.needs[from:to]))
		}
		s.pieces = append(s.pieces, next)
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
	critical := onLongestPaths(edges)
	record := func(i int, c command) (err error) {
		var after []driver.Node
		for d := range min(i, 64) {
			if edges[i]>>d&1 != 0 {
				after = append(after, ends[i-1-d]...)
			}
		}
		// A kernel that starts early occupies multiprocessors while it waits, and so delays the
		// kernels beside it. That pays only on a critical path.
		c.launch.Early = c.launch.Early && critical[i]
		if edges[i] != 1 {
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
func (s *segment) patch(b *Backend, commands []command) error {
	for _, piece := range s.pieces {
		for i, node := range piece.nodes {
			c, last := &commands[piece.from+i], &s.last.commands[piece.from+i]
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

// forget releases the segment's CUDA graphs.
func (s *segment) forget(b *Backend) {
	for _, piece := range s.pieces {
		if piece.nodes != nil {
			_ = b.gpu.DestroyGraph(piece.graph) // It fails only on a lost device, which has no graphs.
		}
	}
	if s.pieces != nil {
		s.wastedCaptures++
	}
	if s.replays >= replaysToRepay*s.runsBeforeCapture() {
		s.wastedCaptures = 0
	}
	s.pieces, s.replays = nil, 0
}
