package queue

import (
	"hash/maphash"
	"slices"
	"unsafe"

	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// A prepared plan is one with its kernels, and what its last run used.
type prepared struct {
	*plan.Plan
	key     []int
	kernels []kernels.Fused
	// graph is made for the second run. last has the addresses and scalars of each step of its last run.
	graph kernels.Graph
	last  [][]uint64
	runs  int
	// used is when the plan last ran, on the cache's clock.
	used int
}

// A planCache keeps the plans that ran last.
type planCache struct {
	byHash map[uint64]*prepared
	// seen counts the records of light batches that ran without a plan, by their hash.
	seen  map[uint64]int
	clock int
}

const mostPlans, mostSeen = 64, 4096

var hashSeed = maphash.MakeSeed()

// planned returns the batch's plan, or nil if it is not worth one yet. It appends the buffers to the tape.
func (q *Queue) planned() *prepared {
	b, cache := &q.batch, &q.plans
	for i := range b.buffers {
		d := q.describe(i)
		b.tape = append(b.tape, d.Bytes, d.Within<<8|d.Alignment<<2|bit(d.Existing)<<1|bit(d.Survives))
	}
	hash := maphash.Bytes(hashSeed, unsafe.Slice((*byte)(unsafe.Pointer(&b.tape[0])), 8*len(b.tape)))
	p := cache.byHash[hash]
	if p == nil || !slices.Equal(p.key, b.tape) {
		heavy := q.isHeavy()
		if !heavy && !cache.recurs(hash, b.records, q.settings.LightCalls) {
			return nil
		}
		p = q.prepare(heavy)
		cache.keep(hash, p)
	}
	cache.clock++
	p.used = cache.clock
	return p
}

// isHeavy tells a model's step, or a long chain of large ops, from such work as building or
// loading a model, which runs once and has little to gain.
func (q *Queue) isHeavy() bool {
	b, dead := &q.batch, 0
	for _, buffer := range b.buffers {
		if e := q.pool.Entry(buffer.id); e.Dead() && !buffer.existing {
			dead += e.Bytes
		}
	}
	return dead >= q.settings.HeavyBytes || b.flops > 0 && b.bytes >= float64(q.settings.HeavyBytes)
}

func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

// recurs counts a run of a light batch, and reports whether its earlier runs made at least least calls.
func (c *planCache) recurs(hash uint64, records, least int) bool {
	if c.seen == nil || len(c.seen) >= mostSeen {
		c.seen = map[uint64]int{}
	}
	before := c.seen[hash]
	c.seen[hash] += records
	return before >= least
}

// keep adds a plan. If the cache is full, the plan that ran longest ago leaves.
func (c *planCache) keep(hash uint64, p *prepared) {
	if c.byHash == nil {
		c.byHash = map[uint64]*prepared{}
	}
	evicted := hash
	if len(c.byHash) >= mostPlans && c.byHash[hash] == nil {
		for h, other := range c.byHash {
			if evicted == hash || other.used < c.byHash[evicted].used {
				evicted = h
			}
		}
	}
	c.byHash[evicted].closeGraph()
	delete(c.byHash, evicted)
	c.byHash[hash] = p
}

func (p *prepared) closeGraph() {
	if p != nil && p.graph != nil {
		graph := p.graph
		p.graph, p.last = nil, nil
		graph.Close()
	}
}

func (q *Queue) prepare(heavy bool) *prepared {
	p, buffers := &prepared{key: slices.Clone(q.batch.tape)}, make([]plan.Buffer, len(q.batch.buffers))
	for i := 1; i < len(buffers); i++ {
		buffers[i] = q.describe(i)
	}
	target := plan.Target{LaunchBound: q.settings.LaunchBound, Replays: q.settings.Replays}
	if heavy {
		target.Folding, _ = q.device.(kernels.Folding)
	}
	p.Plan = plan.Make(decode(p.key, q.batch.records), buffers, target)
	if failure := kernels.Attempt(func() { p.kernels = q.device.Fuse(p.Programs) }); failure != nil {
		q.runInTurn() // The batch still gets its results, though the failure is reported.
		panic(failure)
	}
	return p
}
