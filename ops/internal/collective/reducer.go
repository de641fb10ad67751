package collective

import (
	"fmt"
	"hash/fnv"
	"slices"

	"kiln/internal/ranks"
	"kiln/kernels"
	"kiln/ops"
)

const (
	// bucketElements is the least that a bucket holds, but for the last: 25 MiB, as in PyTorch.
	bucketElements = 25 << 20 / 4
	alignment      = 64 // elements
)

// A Reducer sums the gradients of parameters over the ranks. It copies them into one float32 array, in
// the order in which a backward pass usually finishes them, and sends that in buckets.
type Reducer struct {
	group *ranks.Group
	// params are in the array's order. After them come the averaged tensors, and then the values.
	params, averaged []*ops.Tensor
	places           map[*ops.Tensor]int // in params
	layout           string              // tells this array from those of other shapes

	array   *ops.Tensor
	address kernels.Addr
	starts  []int         // where each tensor begins in the array, and then where it ends
	views   []*ops.Tensor // of the array, each lying as its tensor does
	buckets []int         // the first of params in each, and then their number
}

// NewReducer returns a reducer of the gradients of params, which are in the model's order. Along with
// them it averages the given tensors, such as running statistics, and sums so many values.
func NewReducer(g *ranks.Group, params, averaged []*ops.Tensor, values int) *Reducer {
	r := &Reducer{group: g, params: slices.Clone(params), averaged: averaged, places: map[*ops.Tensor]int{}, starts: []int{0}, buckets: []int{0}}
	slices.Reverse(r.params)
	all, shapes := slices.Concat(r.params, averaged, []*ops.Tensor{ops.Zeros(values)}), fnv.New32a()
	for i, t := range all {
		fmt.Fprint(shapes, t.Shape(), t.Strides())
		r.starts = append(r.starts, r.starts[i]+(t.Len()+alignment)/alignment*alignment)
	}
	r.layout = fmt.Sprintf("%d parameters (shapes %08x)", len(params), shapes.Sum32())
	r.array = ops.Zeros(r.starts[len(all)])
	r.address = spanOf(r.array).Addr
	for i, t := range all {
		r.views = append(r.views, r.array.AsStrided(r.starts[i], t.Shape(), ops.ZerosLike(t).Strides()))
	}
	for i, p := range r.params {
		if r.places[p] = i; r.starts[i]-r.starts[r.buckets[len(r.buckets)-1]] >= bucketElements {
			r.buckets = append(r.buckets, i)
		}
	}
	r.buckets = append(r.buckets, len(all))
	return r
}

// Fits reports whether NewReducer was given these parameters and so many values.
func (r *Reducer) Fits(g *ranks.Group, params []*ops.Tensor, values int) bool {
	if r == nil || r.group != g || len(params) != len(r.params) || r.views[len(r.views)-1].Len() != values {
		return false
	}
	for i, p := range params {
		if r.params[len(params)-1-i] != p {
			return false
		}
	}
	return true
}

// part returns the tensors from i up to j, as a collective's span and as a tensor.
func (r *Reducer) part(i, j int) (kernels.Span, *ops.Tensor) {
	from, to := r.starts[i], r.starts[j]
	return kernels.Span{Addr: r.address + kernels.Addr(4*from), DType: ops.Float32, Len: to - from}, r.array.Slice(0, from, to)
}

// A Sum is one use of a reducer.
type Sum struct {
	// Op names the call for errors, and What describes it to the other ranks.
	Op, What string
	// Loss is differentiated while buckets are sent, and its gradients add to those that are there. It may be nil.
	Loss *ops.Tensor
	// Values is a vector to be summed too, or nil.
	Values *ops.Tensor
	// Scale multiplies the gradients' sums, unless it is 0.
	Scale float64
	// Lend leaves the gradients in the reducer's array, without a copy. They must be dropped before its next use.
	Lend bool
}

// Sum gives each parameter the sum of its gradients on all ranks, unless it has none on any, and returns that of the values.
func (r *Reducer) Sum(s Sum) (values *ops.Tensor) {
	defer r.group.Hold()()
	// awaited is set for a parameter until the backward pass has finished it.
	awaited, used := make([]bool, len(r.views)), make([]byte, (len(r.params)+7)/8)
	if s.Loss != nil {
		reached, _ := s.Loss.Leaves(r.params)
		for _, p := range reached {
			awaited[r.places[p]] = true
		}
	}
	for i, p := range r.params {
		if awaited[i] || p.HasGrad() {
			used[i/8] |= 1 << (i % 8)
		}
	}
	for _, theirs := range Meet(r.group, s.Op, s.What+" of "+r.layout, used) {
		for i := range used {
			used[i] |= theirs[i]
		}
	}
	r.reduce(s, awaited)

	ops.NoGrad(func() {
		if _, gradients := r.part(0, len(r.params)); s.Scale != 0 {
			gradients.ScaleInPlace(s.Scale)
		}
		if _, means := r.part(len(r.params), len(r.views)-1); len(r.averaged) > 0 {
			means.ScaleInPlace(1 / float64(r.group.Size))
			ops.LerpAll(r.averaged, r.views[len(r.params):len(r.views)-1], 1)
		}
	})
	for i, p := range r.params {
		switch {
		case used[i/8]>>(i%8)&1 == 0:
		case s.Lend && p.DType() == ops.Float32:
			Ops.LendGrad(p, r.views[i])
		default:
			p.SetGrad(r.views[i])
		}
	}
	return r.views[len(r.views)-1].Clone()
}

// reduce sends each bucket as soon as it and those before it await no gradient.
func (r *Reducer) reduce(s Sum, awaited []bool) {
	p := pendingCalls{group: r.group, op: s.Op}
	for b := range len(r.buckets) - 1 {
		span, _ := r.part(r.buckets[b], r.buckets[b+1])
		p.collectives = append(p.collectives, kernels.Collective{Kind: kernels.AllSum, Span: span})
	}
	defer p.finish()
	sent := 0
	sendReady := func() {
		for ; sent < len(p.collectives) && !slices.Contains(awaited[r.buckets[sent]:r.buckets[sent+1]], true); sent++ {
			r.pack(r.buckets[sent], r.buckets[sent+1], s.Values)
			_, bucket := r.part(r.buckets[sent], r.buckets[sent+1])
			p.record(sent, bucket)
		}
	}
	if s.Loss != nil && s.Loss.RequiresGrad() {
		Ops.BackwardTo(s.Loss, r.params, func(leaf *ops.Tensor) {
			awaited[r.places[leaf]] = false
			sendReady()
		})
	}
	clear(awaited)
	sendReady()
	Ops.Flush()
}

// pack copies tensors i up to j into the array. Gradients are dropped, since their sums will take their place.
func (r *Reducer) pack(i, j int, values *ops.Tensor) {
	ops.NoGrad(func() {
		var to, from []*ops.Tensor
		for ; i < j; i++ {
			switch n := len(r.params); {
			case i < n && r.params[i].HasGrad():
				to, from = append(to, r.views[i]), append(from, Ops.StoredGrad(r.params[i]))
				r.params[i].ZeroGrad()
				defer ops.Discard(from[len(from)-1])
			case i < n:
				r.views[i].Fill(0)
			case i < n+len(r.averaged):
				to, from = append(to, r.views[i]), append(from, r.averaged[i-n])
			case values != nil:
				r.views[i].CopyFrom(values)
			}
		}
		ops.LerpAll(to, from, 1)
	})
}

// owners divides the parameters among the ranks, in consecutive runs of about equal size.
func (r *Reducer) owners() map[*ops.Tensor]int {
	owners, total := map[*ops.Tensor]int{}, r.starts[len(r.params)]
	for i, p := range r.params {
		owners[p] = (r.starts[i] + r.starts[i+1]) / 2 * r.group.Size / total
	}
	return owners
}

// UpdateInShards calls update, which changes the parameters that this rank owns, and then gives every rank
// all of them. The ranks must have just met. It overwrites gradients that were lent.
func (r *Reducer) UpdateInShards(op string, update func(owners map[*ops.Tensor]int)) {
	owners, firsts := r.owners(), make([]int, r.group.Size+1)
	p := pendingCalls{group: r.group, op: op}
	for rank := range r.group.Size {
		for firsts[rank+1] = firsts[rank]; firsts[rank+1] < len(r.params) && owners[r.params[firsts[rank+1]]] == rank; {
			firsts[rank+1]++
		}
		if span, _ := r.part(firsts[rank], firsts[rank+1]); span.Len > 0 {
			p.collectives = append(p.collectives, kernels.Collective{Kind: kernels.Broadcast, Span: span, Root: rank})
		}
	}
	from, to := firsts[r.group.Rank], firsts[r.group.Rank+1]
	func() {
		defer p.finish()
		defer func() { // Even after a failed update, so that the others get parameters and not gradients.
			ops.NoGrad(func() { ops.LerpAll(r.views[from:to], r.params[from:to], 1) })
			p.record(len(p.collectives)-1, r.array)
			Ops.Flush()
		}()
		update(owners)
	}()
	ops.NoGrad(func() { ops.LerpAll(r.params, r.views[:len(r.params)], 1) })
}
