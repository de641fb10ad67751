package dataset

import (
	"fmt"
	"iter"
	"sync"

	"kiln/internal/interrupt"
	"kiln/internal/ranks"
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
// It is safe for concurrent use. On several ranks (package dist), each gets its share of every batch.
type Loader struct {
	set     *Set
	size    int
	inOrder bool

	transforms []Transform `unsaved:"only the loader's transforms, among which is a closure: make the loader again"`
	augmented  bool

	position Position
	mu       sync.Mutex   `save:"-"`
	sharers  int          `save:"-"` // the number of ranks that ahead was read for
	ahead    []chan batch `save:"-"` // the batches from position on, on the host

	origin *Loader    // the loader that this one was forked from, or nil
	latest *Loader    // the fork that was used last
	forkMu sync.Mutex `save:"-"`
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
	l.configure("dataset.NewLoader", options)
	return l
}

func (l *Loader) configure(op string, options []Option) {
	for _, option := range options {
		if option == nil {
			panic(ops.Errorf(op, "an option is nil; for the defaults, pass none"))
		}
		option(l)
	}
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

// Next returns the inputs of the next batch. A damaged image of a folder is named on standard error,
// and another takes its place. If any other file cannot be read, Next panics with an error that names it.
func (l *Loader) Next() *ops.Tensor {
	inputs, _ := l.NextLabeled()
	return inputs
}

// NextLabeled is like [Loader.Next], with the labels too, or nil if the set has none.
// The label of a token is the token that follows it.
func (l *Loader) NextLabeled() (inputs, labels *ops.Tensor) {
	l = l.use()
	l.requireTransforms()
	b, p := l.take()
	if inputs, labels = l.set.tensors(b); l.augmented {
		epoch, example := l.locate(p)
		withSeed(hash(^hash(p.Seed, uint64(epoch)), ^uint64(example))+uint64(ranks.Rank()), func() {
			for _, transform := range l.transforms {
				inputs, labels = transform.Apply(inputs, labels)
			}
		})
	}
	return inputs, labels
}

func (l *Loader) requireTransforms() {
	if l.augmented && l.transforms == nil {
		panic(ops.Errorf("dataset.Augment", "the saved session could not keep the loader's transforms; make the loader again"))
	}
}

// All yields every example once, in order and without augmentation, as for validation. The last batch
// may be short, and so is one without its damaged images. It leaves the loader's position alone.
func (l *Loader) All() iter.Seq2[*ops.Tensor, *ops.Tensor] {
	return l.all(func(n int) (from, to int) { return 0, n })
}

// Share is like All, but on several ranks yields only this one's share of each batch, unless that is empty.
func (l *Loader) Share() iter.Seq2[*ops.Tensor, *ops.Tensor] { return l.all(ranks.Share) }

func (l *Loader) all(part func(n int) (from, to int)) iter.Seq2[*ops.Tensor, *ops.Tensor] {
	l.requireTransforms()
	readFrom := func(start int) chan batch {
		var rows []int
		for i, end := part(max(min(l.size, l.set.count-start), 0)); i < end; i++ {
			rows = append(rows, l.set.row(start+i))
		}
		return inBackground(func() batch { return l.set.readOmitting(rows) })
	}
	return func(yield func(inputs, labels *ops.Tensor) bool) {
		next := readFrom(0)
		for start := 0; start < l.set.count; start += l.size {
			b := interrupt.Await(next)
			next = readFrom(start + l.size)
			if inputs, labels := l.set.tensors(b); len(b.rows) > 0 && !yield(l.centred(inputs, labels)) {
				return
			}
		}
	}
}

// centred gives a batch for validation the size that the transforms give to those for training.
func (l *Loader) centred(inputs, labels *ops.Tensor) (*ops.Tensor, *ops.Tensor) {
	for _, transform := range l.transforms {
		if r, ok := transform.(resizer); ok {
			inputs, labels = r.centred(inputs, labels)
		}
	}
	return inputs, labels
}

// take returns the next batch and its position.
func (l *Loader) take() (batch, Position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.size < ranks.Size() {
		panic(ops.Errorf("dataset", "%d ranks cannot share a batch of %d; a loader's size is that of the whole batch", ranks.Size(), l.size))
	}
	if l.sharers != ranks.Size() {
		l.sharers, l.ahead = ranks.Size(), nil
	}
	l.readAhead()
	b, p := interrupt.Await(l.ahead[0]), l.position
	l.ahead, l.position = l.ahead[1:], l.after(p)
	l.readAhead()
	return b, p
}

// readAhead starts a goroutine for each batch that is missing. Each ends by itself, so a loader needs no Close.
func (l *Loader) readAhead() {
	depth := min(max(aheadBytes/max(l.size*l.set.inputs.rowBytes(), 1), 1), aheadBatches)
	for i, next := 0, l.position; i < depth; i, next = i+1, l.after(next) {
		if p := next; i == len(l.ahead) {
			l.ahead = append(l.ahead, inBackground(func() batch { return l.read(p) }))
		}
	}
}

// read returns the batch at p.
func (l *Loader) read(p Position) batch {
	epoch, first := l.locate(p)
	key := hash(p.Seed, uint64(epoch))
	from, to := ranks.Share(l.size)
	rows := make([]int, to-from)
	for i := range rows {
		place := first + from + i
		example := place % l.set.count
		if !l.inOrder {
			example = shuffle(example, l.set.count, key)
		}
		rows[i] = l.set.row(example)
		if !l.inOrder && l.set.window > 0 && example < l.set.count-1 {
			rows[i] += int(hash(^key, uint64(place)) % uint64(l.set.window)) // a window may begin at any token
		}
	}
	b := l.set.readReplacing(rows, key)
	b.key = key
	return b
}

func inBackground(read func() batch) chan batch {
	done := make(chan batch, 1)
	go func() { done <- read() }()
	return done
}
