package ops

import (
	"slices"
	"sync"

	"kiln/internal/scope"
)

// Checkpoint returns f(x) without keeping what f computes on the way. The backward pass calls f
// again for that, with the same modes, random numbers and edits of nn.Intervene, so the gradients
// are the same. It trades time for memory, as torch.utils.checkpoint does:
//
//	for _, block := range blocks {
//		h = ops.Checkpoint(block.Forward, h)
//	}
//
// f may use other tensors, such as weights. It is an error if it edits one, or if one has
// been edited or replaced by the time f runs again. A batch norm's statistics move once.
func Checkpoint(f func(x *Tensor) *Tensor, x *Tensor) *Tensor {
	const op = "Checkpoint"
	needFunction(op, f != nil)
	x.present(op)
	modes := CurrentModes()
	if modes.NoGrad {
		return f(x)
	}
	first, outer, forward := newSegment(), segments.Get(), scope.NewBookmark()
	first.again = outer != nil && outer.again
	y := first.run(f, x)
	s := &checkpointed{first: first, lastStorage: storageCount.Load()}
	for store, version := range first.read {
		if store.version.Load() != version {
			panic(Errorf(op, "its function edited a tensor of shape %v from outside, which running it again would edit twice", store.Shape))
		}
	}
	input := x.alias()
	input.variable = x.history()
	s.again = func(second *segment) {
		defer forward.Enter()()
		WithModes(modes, func() { second.run(f, input) })
	}
	for _, place := range first.saves {
		// A saved tensor that was edited in place is not released, so that the backward pass can report the edit.
		if saved := place.saved(); saved != nil && saved.store.id > first.lastOutside && saved.store.version.Load() == saved.version {
			backend.Release(&saved.store.Buffer)
			saved.store, place.node.checkpoint = nil, s
		}
	}
	return y
}

// A segment is one run of a checkpointed function.
type segment struct {
	// lastOutside is the id of the last storage that was made before the run.
	lastOutside uint64
	// again is set for the run that the backward pass makes, and for checkpoints inside it.
	again bool

	mu sync.Mutex
	// read has the version of each storage from outside, when the run first used it.
	read  map[*storage]uint64
	saves []savePlace
	ended bool
}

// A savePlace is where a node keeps a saved tensor.
type savePlace struct {
	node  *node
	index int
}

// saved returns nil once the node has been run and released.
func (p savePlace) saved() *savedTensor {
	if p.index >= len(p.node.saved) {
		return nil
	}
	return &p.node.saved[p.index]
}

var segments = scope.NewKey[*segment]()

func newSegment() *segment {
	return &segment{lastOutside: storageCount.Load(), read: map[*storage]uint64{}}
}

func (s *segment) run(f func(x *Tensor) *Tensor, x *Tensor) *Tensor {
	defer segments.Enter(s)()
	defer s.note(func() { s.ended = true })
	return f(x)
}

// note changes a segment that is still running.
func (s *segment) note(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		change()
	}
}

func (s *segment) noteInputs(inputs []*Tensor) {
	s.note(func() {
		for _, t := range inputs {
			if _, known := s.read[t.store]; !known && t.store.id <= s.lastOutside {
				s.read[t.store] = t.store.version.Load()
			}
		}
	})
}

// movesStatistics reports whether a batch norm that is training should move its running
// statistics, which it does only once for a checkpoint, and which do not decide its result.
func movesStatistics(statistics ...*Tensor) bool {
	s := segments.Get()
	if s == nil {
		return true
	}
	s.note(func() {
		for _, t := range statistics {
			delete(s.read, t.store)
		}
	})
	return !s.again
}

// checkpointed is what the nodes of a checkpoint share, to get back what they saved.
type checkpointed struct {
	mu    sync.Mutex
	first *segment
	// lastStorage is the id of the last storage that the first run made.
	lastStorage uint64
	// again is nil once it has run.
	again func(second *segment)
}

// restore runs the function again, unless that was done, and hands the nodes their saved tensors.
func (s *checkpointed) restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.again == nil {
		return
	}
	second := newSegment()
	second.again = true
	s.again(second)
	s.compare(second)
	for i, place := range s.first.saves {
		fresh := second.saves[i].saved()
		if saved := place.saved(); saved != nil && saved.store == nil {
			fresh.store.Hold()
			saved.store, saved.geometry, saved.version = fresh.store, fresh.geometry, fresh.version
		}
		if fresh != nil {
			Discard(fresh.Tensor)
		}
	}
	s.first, s.again = nil, nil
}

func (s *checkpointed) compare(second *segment) {
	const op = "Checkpoint"
	for store, version := range second.read {
		before, known := s.first.read[store]
		if madeInside := store.id > s.first.lastOutside && store.id <= s.lastStorage; !madeInside && (!known || before != version) {
			panic(Errorf(op, "its function now finds another tensor of shape %v than in the forward pass: "+
				"one was edited since, or a variable that it uses was assigned again", store.Shape))
		}
	}
	if !slices.EqualFunc(s.first.saves, second.saves, func(a, b savePlace) bool {
		return a.saved() == nil || b.saved() != nil && a.node.op == b.node.op && slices.Equal(a.saved().shape, b.saved().shape)
	}) {
		panic(Errorf(op, "its function ran other ops than in the forward pass"))
	}
}
