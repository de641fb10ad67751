package cuda

import (
	"errors"
	"sync"

	"kiln/kernels"
)

// A shortage lets a call that has no room for its workspace ask for the memory
// that lies idle in a cache. That call holds the back end's lock, which Free would
// wait for, so while it asks Free only notes the addresses, and the call frees them.
type shortage struct {
	relieve func(bytes int) error

	mu     sync.Mutex // Guards all below.
	asking bool
	given  []kernels.Addr
}

// OnShortage is that of [kernels.Sharer].
func (b *Backend) OnShortage(relieve func(bytes int) error) {
	defer b.enter().leave()
	b.shortage.relieve = relieve
}

// allocWorkspace is alloc, with a second try after relief.
func (b *Backend) allocWorkspace(bytes int) (kernels.Addr, error) {
	addr, err := b.alloc(bytes)
	if !errors.Is(err, kernels.ErrOutOfMemory) || b.shortage.relieve == nil {
		return addr, err
	}
	b.wait()
	given, report := b.shortage.ask(bytes)
	b.freeAll(given)
	if addr, err = b.alloc(bytes); errors.Is(err, kernels.ErrOutOfMemory) {
		err = report
	}
	return addr, err
}

// ask returns the memory that was given up, and the error to report if that is too little.
func (s *shortage) ask(bytes int) (given []kernels.Addr, report error) {
	s.setAsking(true)
	defer func() { given = s.setAsking(false) }()
	return nil, s.relieve(bytes)
}

func (s *shortage) setAsking(asking bool) (given []kernels.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	given, s.given, s.asking = s.given, nil, asking
	return given
}

// takes reports whether a call that is asking will free addr.
func (s *shortage) takes(addr kernels.Addr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.asking {
		s.given = append(s.given, addr)
	}
	return s.asking
}
