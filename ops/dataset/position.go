package dataset

import (
	"fmt"
	"math"

	"kiln/ops/internal/binfile"
)

// A Position is all that decides which batches a loader gives next. It is plain data.
type Position struct {
	Seed  uint64 // of the shuffling
	Batch int    // how many batches came before
	// Size is that of the batches which Batch counts. 0 means the loader's own.
	Size int
	// Shift is a number of further examples that came before in this epoch, after a change of size.
	Shift int `json:",omitempty"`
}

// Position returns where the loader is.
func (l *Loader) Position() Position {
	l = l.active()
	l.mu.Lock()
	defer l.mu.Unlock()
	p := l.position
	p.Size = l.size
	return p
}

// Seek makes the loader go on as the one that was at p did, given the same set and order.
// If that one had another batch size, this one goes on from the same example.
func (l *Loader) Seek(p Position) error {
	p, err := l.inOwnBatches(p)
	if err != nil {
		return err
	}
	l = l.use()
	l.mu.Lock()
	defer l.mu.Unlock()
	if p != l.position {
		l.position, l.ahead = p, nil
	}
	return nil
}

// inOwnBatches returns the same place with no Size, which is how a loader keeps it.
func (l *Loader) inOwnBatches(p Position) (Position, error) {
	if p.Size == 0 {
		p.Size = l.size
	}
	if min(p.Batch, p.Size, p.Shift) < 0 || p.Shift >= p.Size || binfile.Product(p.Batch, max(p.Size, l.size), 4) == math.MaxInt64 {
		return p, fmt.Errorf("a loader cannot be at batch %d of size %d, shifted by %d", p.Batch, p.Size, p.Shift)
	}
	perEpoch := max(l.set.count/p.Size, 1)
	return l.at(p.Seed, p.Batch/perEpoch, p.Batch%perEpoch*p.Size+p.Shift), nil
}

// at returns the position of an example in an epoch, or the next epoch's start if no full batch is left.
func (l *Loader) at(seed uint64, epoch, example int) Position {
	if example > 0 && example+l.size > l.set.count {
		epoch, example = epoch+1, 0
	}
	return Position{Seed: seed, Batch: epoch*l.Len() + example/l.size, Shift: example % l.size}
}

// locate is the inverse of at.
func (l *Loader) locate(p Position) (epoch, example int) {
	return p.Batch / l.Len(), p.Batch%l.Len()*l.size + p.Shift
}

func (l *Loader) after(p Position) Position {
	epoch, example := l.locate(p)
	return l.at(p.Seed, epoch, example+l.size)
}

// Fork returns a loader that starts where l is, and then keeps a position of its own. Each trainer draws
// from a fork, so that several can be given one loader. From then on l's own Next, Position and Seek act
// on the fork that was used last, so l still shows and moves the place of the latest trainer.
func (l *Loader) Fork(options ...Option) *Loader {
	fork := &Loader{set: l.set, size: l.size, inOrder: l.inOrder, position: l.Position(), origin: l}
	fork.transforms, fork.augmented = l.transforms, l.augmented
	if fork.position.Size = 0; l.origin != nil {
		fork.origin = l.origin
	}
	fork.configure("Loader.Fork", options)
	return fork.use()
}

// active returns the loader whose position l has: the latest of its forks, or else l itself.
func (l *Loader) active() *Loader {
	l.forkMu.Lock()
	defer l.forkMu.Unlock()
	if l.latest != nil {
		return l.latest
	}
	return l
}

// use is active for a caller that will move the loader. If l is a fork, it becomes the latest.
func (l *Loader) use() *Loader {
	if l.origin == nil {
		return l.active()
	}
	l.origin.forkMu.Lock()
	defer l.origin.forkMu.Unlock()
	l.origin.latest = l
	return l
}
