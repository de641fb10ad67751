package dataset

import (
	"fmt"
	"iter"
	"sync"
	"time"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/binfile"
)

// How far a loader reads ahead, and the largest batch that it makes.
const (
	aheadBatches  = 4
	aheadBytes    = 256 << 20
	maxBatchBytes = 8 << 30
)

// A Loader draws batches from a set without end, in a new order each epoch. Every batch is full: the
// few examples left at the end of an epoch are skipped, and a set smaller than a batch is repeated.
// It is safe for concurrent use.
type Loader struct {
	set     *Set
	size    int
	inOrder bool

	position Position
	mu       sync.Mutex   `save:"-"`
	ahead    []chan batch `save:"-"` // the batches from position on, on the host
}

// A Position is all that decides which batches a loader gives next. It is plain data.
type Position struct {
	Seed  uint64 // of the shuffling
	Batch int    // how many batches came before
}

// An Option changes how a loader draws batches.
type Option func(*Loader)

// InOrder turns shuffling off.
func InOrder() Option { return func(l *Loader) { l.inOrder = true } }

// Seed chooses the shuffling. The default is the seed that ops.Seed last set.
func Seed(seed uint64) Option { return func(l *Loader) { l.position.Seed = seed } }

// NewLoader returns a loader of shuffled batches.
func NewLoader(set *Set, batchSize int, options ...Option) *Loader {
	switch {
	case set == nil || set.count == 0:
		panic(ops.Errorf("dataset.NewLoader", "needs a set with examples"))
	case batchSize < 1:
		panic(ops.Errorf("dataset.NewLoader", "needs a batch size of at least 1, got %d", batchSize))
	case binfile.Product(batchSize, max(set.inputs.rowBytes(), 8)) > maxBatchBytes:
		panic(ops.Errorf("dataset.NewLoader", "a batch of %d examples of shape %v is over the limit of 8 GiB", batchSize, set.Shape()))
	}
	l := &Loader{set: set, size: batchSize, position: Position{Seed: ops.CurrentModes().Seed}}
	for _, option := range options {
		option(l)
	}
	return l
}

// Set returns the set that the loader draws from.
func (l *Loader) Set() *Set { return l.set }

// Len returns the number of batches in an epoch.
func (l *Loader) Len() int { return max(l.set.count/l.size, 1) }

// String describes the loader in a line.
func (l *Loader) String() string {
	done := l.Position().Batch
	return fmt.Sprintf("batches of %d, at %d of %d in epoch %d, from %v", l.size, done%l.Len(), l.Len(), done/l.Len(), l.set)
}

// Next returns the inputs of the next batch. If a file of it cannot be read, Next panics with an
// error that names the file, and the call after that gives the batch after it.
func (l *Loader) Next() *ops.Tensor {
	inputs, _ := l.set.tensors(l.take(), false)
	return inputs
}

// NextLabeled is like [Loader.Next], with the labels too, or nil if the set has none.
// The label of a token is the token that follows it.
func (l *Loader) NextLabeled() (inputs, labels *ops.Tensor) { return l.set.tensors(l.take(), true) }

// All yields every example once, in order, as for validation. The last batch may be short.
// It leaves the loader's position alone.
func (l *Loader) All() iter.Seq2[*ops.Tensor, *ops.Tensor] {
	readFrom := func(start int) chan batch {
		rows := make([]int, max(min(l.size, l.set.count-start), 0))
		for i := range rows {
			rows[i] = l.set.row(start + i)
		}
		return inBackground(func() batch { return l.set.read(rows) })
	}
	return func(yield func(inputs, labels *ops.Tensor) bool) {
		next := readFrom(0)
		for start := 0; start < l.set.count; start += l.size {
			b := await(next)
			next = readFrom(start + l.size)
			if !yield(l.set.tensors(b, true)) {
				return
			}
		}
	}
}

// Position returns where the loader is.
func (l *Loader) Position() Position {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.position
}

// Seek makes the loader go on as the one that was at p did, given the same set, batch size and order.
func (l *Loader) Seek(p Position) error {
	if p.Batch < 0 {
		return fmt.Errorf("a loader cannot be at batch %d", p.Batch)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if p != l.position {
		l.position, l.ahead = p, nil
	}
	return nil
}

func (l *Loader) take() batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readAhead()
	b := await(l.ahead[0])
	l.ahead = l.ahead[1:]
	l.position.Batch++
	l.readAhead()
	return b
}

// readAhead starts a goroutine for each batch that is missing. Each ends by itself, so a loader needs no Close.
func (l *Loader) readAhead() {
	depth := min(max(aheadBytes/max(l.size*l.set.inputs.rowBytes(), 1), 1), aheadBatches)
	for len(l.ahead) < depth {
		p := Position{l.position.Seed, l.position.Batch + len(l.ahead)}
		l.ahead = append(l.ahead, inBackground(func() batch { return l.set.read(l.rows(p)) }))
	}
}

// rows returns the rows of the batch at p.
func (l *Loader) rows(p Position) []int {
	key := hash(p.Seed, uint64(p.Batch/l.Len()))
	rows := make([]int, l.size)
	for i := range rows {
		place := p.Batch%l.Len()*l.size + i
		example := place % l.set.count
		if !l.inOrder {
			example = shuffle(example, l.set.count, key)
		}
		rows[i] = l.set.row(example)
		if !l.inOrder && l.set.window > 0 && example < l.set.count-1 {
			rows[i] += int(hash(^key, uint64(place)) % uint64(l.set.window)) // a window may begin at any token
		}
	}
	return rows
}

func inBackground(read func() batch) chan batch {
	done := make(chan batch, 1)
	go func() { done <- read() }()
	return done
}

// await waits for a batch. An interrupt ends the wait, and leaves the batch for the next call.
func await(done chan batch) batch {
	for {
		select {
		case b := <-done:
			return b
		case <-time.After(10 * time.Millisecond):
			interrupt.Poll()
		}
	}
}
