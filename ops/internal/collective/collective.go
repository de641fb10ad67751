// Package collective moves tensors between the ranks of a job. Each function first meets the other ranks
// (package ranks), and panics with an *ops.Error if one has failed or is at other work.
package collective

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"sync"

	"kiln/internal/ranks"
	"kiln/kernels"
	"kiln/ops"
	"kiln/ops/internal/bridge"
)

// Ops is the part of package ops that is not for users. Its methods are described there, in bridge.go.
var Ops = bridge.Ops.(interface {
	Device() kernels.Backend
	Flush()
	Address(t *ops.Tensor) kernels.Addr
	Record(op string, t *ops.Tensor, run func())
	BackwardTo(t *ops.Tensor, leaves []*ops.Tensor, finished func(leaf *ops.Tensor))
	StoredGrad(t *ops.Tensor) *ops.Tensor
	LendGrad(t, g *ops.Tensor)
	FailReads(err error)
})

// Meet is that of the group, but panics in the name of op.
func Meet(g *ranks.Group, op, what string, payload []byte) [][]byte {
	payloads, err := g.Meet(what, payload)
	check(op, err)
	return payloads
}

func check(op string, err error) {
	if err != nil {
		panic(ops.Errorf(op, "%v", err))
	}
}

// InPlace runs a collective on t, which is row-major and has memory of its own. what describes it.
func InPlace(g *ranks.Group, op, what string, t *ops.Tensor, kind kernels.CollectiveKind, root int) {
	span := spanOf(t) // which launches all that t needs, so that a failure there comes before the meeting
	defer g.Hold()()
	Meet(g, op, fmt.Sprintf("%s of %v %v", what, t.DType(), t.Shape()), nil)
	if t.Len() > 0 {
		p := pendingCalls{group: g, op: op, collectives: []kernels.Collective{{Kind: kind, Span: span, Root: root}}}
		defer p.finish()
		p.record(0, t)
		Ops.Flush()
	}
}

// Broadcast gives tensors the values that they have on root. Those of one type travel together, in buckets.
func Broadcast(g *ranks.Group, op, name string, tensors []*ops.Tensor, root int) {
	what, shapes := fmt.Sprintf("a broadcast from rank %d of %s", root, name), fnv.New32a()
	for _, t := range tensors {
		fmt.Fprint(shapes, t.DType(), t.Shape())
	}
	what = fmt.Sprintf("%s (%d tensors, shapes %08x), in a bucket", what, len(tensors), shapes.Sum32())
	tensors = slices.SortedStableFunc(slices.Values(tensors), func(a, b *ops.Tensor) int { return cmp.Compare(a.DType(), b.DType()) })
	for len(tensors) > 0 {
		n, elements := 1, tensors[0].Len()
		for ; n < len(tensors) && tensors[n].DType() == tensors[0].DType() && elements+tensors[n].Len() <= bucketElements; n++ {
			elements += tensors[n].Len()
		}
		ops.NoGrad(func() { broadcastBucket(g, op, what, tensors[:n], elements, root) })
		tensors = tensors[n:]
	}
}

func broadcastBucket(g *ranks.Group, op, what string, tensors []*ops.Tensor, elements, root int) {
	bucket := ops.Zeros(elements).To(tensors[0].DType())
	defer ops.Discard(bucket)
	each := func(visit func(t, place *ops.Tensor)) {
		from := 0
		for _, t := range tensors {
			visit(t, bucket.Slice(0, from, from+t.Len()).Reshape(t.Shape()...))
			from += t.Len()
		}
	}
	if g.Rank == root {
		each(func(t, place *ops.Tensor) { place.CopyFrom(t) })
	}
	if InPlace(g, op, what, bucket, kernels.Broadcast, root); g.Rank != root {
		each(func(t, place *ops.Tensor) { t.CopyFrom(place) })
	}
}

// Staged returns a row-major copy of t in the given type.
func Staged(t *ops.Tensor, dtype ops.DType) *ops.Tensor {
	return t.Detach().To(dtype).Contiguous().Clone()
}

func spanOf(t *ops.Tensor) kernels.Span {
	return kernels.Span{Addr: Ops.Address(t), DType: t.DType(), Len: t.Len()}
}

// pendingCalls are the collectives that the ranks have agreed on at a meeting. This rank must start them all, in
// order, whatever goes wrong meanwhile, or the others would wait for ever.
type pendingCalls struct {
	group       *ranks.Group
	op          string
	collectives []kernels.Collective

	mu      sync.Mutex
	started int
}

// record has collective i, which works on t, start in its place among the recorded ops.
func (p *pendingCalls) record(i int, t *ops.Tensor) {
	Ops.Record(p.op, t, func() { p.startUpTo(i + 1) })
}

func (p *pendingCalls) startUpTo(n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; p.started < n && p.group.Err() == nil; p.started++ {
		_ = p.group.Break(p.group.Start(p.collectives[p.started])) // finish reports it
	}
}

// finish starts the collectives that a failure has left out, and makes later work wait for all of them.
func (p *pendingCalls) finish() {
	if p.startUpTo(len(p.collectives)); p.group.Err() == nil {
		_ = p.group.Break(p.group.Finish())
	}
	check(p.op, p.group.Err())
}
