package queue

import (
	"encoding/binary"

	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// The kinds of call that the planner does not look into.
const (
	argReduce = plan.FirstOpaque + iota
	topK
	cumSum
	search
	convBackwardData
	convBackwardFilter
	pooling
	poolBackward
	resize
	resizeBackward
	update
	norms
	upload

	gather = (plan.FirstOpaque + iota) | plan.Essential
	scatterAdd
	// foreign is a function that was given to Call, such as a user's kernel or a collective.
	foreign
)

// replay makes the call of a record, which is not foreign.
func (c *Calls) replay(r *plan.Record) {
	var v kernels.View
	switch c.rest = *r; r.Kind {
	case plan.Map:
		c.Map(kernels.Map{})
	case plan.Reduce:
		c.Reduce(0, v, v, 0)
	case plan.Random:
		c.Random(v, kernels.Random{})
	case plan.Softmax:
		c.Softmax(v, v, false)
	case plan.SoftmaxBackward:
		c.SoftmaxBackward(v, v, v, false)
	case plan.RowNorm:
		c.RowNorm(v, v, v, kernels.RowNorm{})
	case plan.RowNormBackward:
		c.RowNormBackward(kernels.NormGrads{}, kernels.RowNorm{})
	case plan.GroupNorm:
		c.GroupNorm(v, kernels.GroupNorm{})
	case plan.GroupNormBackward:
		c.GroupNormBackward(kernels.NormGrads{}, kernels.GroupNorm{})
	case plan.MatMul:
		c.MatMul(kernels.MatMul{})
	case plan.Conv:
		c.Conv(v, v, v, v, v, kernels.Conv{})
	case plan.Attention:
		c.Attention(kernels.Attention{})
	case plan.AttentionBackward:
		c.AttentionBackward(v, v, v, v, kernels.Attention{})
	case argReduce:
		c.ArgReduce(0, v, v, 0)
	case gather:
		c.Gather(v, v, v, 0, 0)
	case scatterAdd:
		c.ScatterAdd(v, v, v, 0, 0)
	case plan.CrossEntropy:
		c.CrossEntropy(kernels.CrossEntropy{})
	case plan.CrossEntropyBackward:
		c.CrossEntropyBackward(v, v, kernels.CrossEntropy{})
	case topK:
		c.TopK(v, v, v)
	case cumSum:
		c.CumSum(v, v)
	case search:
		c.Search(v, v, v)
	case convBackwardData:
		c.ConvBackwardData(v, v, v, kernels.Conv{})
	case convBackwardFilter:
		c.ConvBackwardFilter(v, v, v, kernels.Conv{})
	case pooling:
		c.Pool(v, v, kernels.Pool{})
	case poolBackward:
		c.PoolBackward(v, v, v, kernels.Pool{})
	case resize:
		c.Resize(v, v, false)
	case resizeBackward:
		c.ResizeBackward(v, v, false)
	case update:
		c.Update(kernels.Update{}, nil)
	case norms:
		c.Norms(0, nil, 0)
	case upload:
		c.upload(0, nil)
	}
}

// Map is that of kernels.Elementwise.
func (c *Calls) Map(m kernels.Map) {
	flags(c.begin(plan.Map).writes(&m.Dst).reads(&m.A, &m.B, &m.C), &m.Op)
	c.bools(&m.Integer)
	switch m.Op {
	case kernels.Fill: // Often a counter, which would make a plan for each of its first values.
		c.coefficient(&m.Alpha, 0, 0)
	case kernels.PowScalar:
		c.coefficient(&m.Alpha, 2, 3)
	default:
		c.coefficient(&m.Alpha, -1, 1)
	}
	if c.coefficient(&m.Beta, -1, 1); c.end() {
		c.device.Map(m)
	}
}

// Reduce is that of kernels.Elementwise.
func (c *Calls) Reduce(op kernels.ReduceOp, dst, src kernels.View, scale float64) {
	flags(c.begin(plan.Reduce).writes(&dst).reads(&src), &op)
	if c.coefficient(&scale, 1, 1); c.end() {
		c.device.Reduce(op, dst, src, scale)
	}
}

// ArgReduce is that of kernels.Elementwise.
func (c *Calls) ArgReduce(op kernels.ReduceOp, dst, src kernels.View, axis int) {
	flags(c.begin(argReduce).writes(&dst).reads(&src), &op)
	if flags(c, &axis); c.end() {
		c.device.ArgReduce(op, dst, src, axis)
	}
}

// Random is that of kernels.Elementwise.
func (c *Calls) Random(dst kernels.View, r kernels.Random) {
	flags(c.begin(plan.Random).writes(&dst).floats(&r.Lo, &r.Hi), &r.Kind)
	c.word(&r.Seed)
	if c.word(&r.Counter); c.end() {
		c.device.Random(dst, r)
	}
}

// Gather is that of kernels.Indexing.
func (c *Calls) Gather(dst, src, index kernels.View, axis, site int) {
	if flags(c.begin(gather).writes(&dst).reads(&src, &index), &axis, &site); c.end() {
		c.device.Gather(dst, src, index, axis, site)
	}
}

// ScatterAdd is that of kernels.Indexing.
func (c *Calls) ScatterAdd(dst, src, index kernels.View, axis, site int) {
	c.begin(scatterAdd).operand(&dst, plan.Read|plan.Write)
	if flags(c.reads(&src, &index), &axis, &site); c.end() {
		c.device.ScatterAdd(dst, src, index, axis, site)
	}
}

// Softmax is that of kernels.Rows.
func (c *Calls) Softmax(dst, src kernels.View, log bool) {
	if c.begin(plan.Softmax).writes(&dst).reads(&src).bools(&log).end() {
		c.device.Softmax(dst, src, log)
	}
}

// SoftmaxBackward is that of kernels.Rows.
func (c *Calls) SoftmaxBackward(dx, dy, y kernels.View, log bool) {
	if c.begin(plan.SoftmaxBackward).writes(&dx).reads(&dy, &y).bools(&log).end() {
		c.device.SoftmaxBackward(dx, dy, y, log)
	}
}

func (c *Calls) crossEntropy(p *kernels.CrossEntropy, results plan.Use) *Calls {
	c.operand(&p.Loss, results)
	c.operand(&p.LogSumExp, results)
	flags(c.reads(&p.Logits, &p.Targets), &p.Classes, &p.Site)
	flags(c, &p.Ignore)
	return c
}

// CrossEntropy is that of kernels.Rows.
func (c *Calls) CrossEntropy(p kernels.CrossEntropy) {
	if c.begin(plan.CrossEntropy).crossEntropy(&p, plan.Write).end() {
		c.device.CrossEntropy(p)
	}
}

// CrossEntropyBackward is that of kernels.Rows.
func (c *Calls) CrossEntropyBackward(dLogits, dLoss kernels.View, p kernels.CrossEntropy) {
	if c.begin(plan.CrossEntropyBackward).writes(&dLogits).reads(&dLoss).crossEntropy(&p, plan.Read).end() {
		c.device.CrossEntropyBackward(dLogits, dLoss, p)
	}
}

// TopK is that of kernels.Rows.
func (c *Calls) TopK(values, indices, src kernels.View) {
	if c.begin(topK).writes(&values, &indices).reads(&src).end() {
		c.device.TopK(values, indices, src)
	}
}

// CumSum is that of kernels.Rows.
func (c *Calls) CumSum(dst, src kernels.View) {
	if c.begin(cumSum).writes(&dst).reads(&src).end() {
		c.device.CumSum(dst, src)
	}
}

// Search is that of kernels.Rows.
func (c *Calls) Search(dst, sorted, values kernels.View) {
	if c.begin(search).writes(&dst).reads(&sorted, &values).end() {
		c.device.Search(dst, sorted, values)
	}
}

func (c *Calls) normGrads(g *kernels.NormGrads) *Calls {
	return c.writes(&g.DX, &g.DWeight, &g.DBias, &g.DShift).reads(&g.DY, &g.Add)
}

func (c *Calls) rowNorm(n *kernels.RowNorm, stats plan.Use) *Calls {
	c.reads(&n.X, &n.Weight, &n.Bias).operand(&n.Stats, stats)
	return c.bools(&n.RMS).floats(&n.Eps)
}

// RowNorm is that of kernels.Norms.
func (c *Calls) RowNorm(y, sum, residual kernels.View, n kernels.RowNorm) {
	if c.begin(plan.RowNorm).writes(&y, &sum).reads(&residual).rowNorm(&n, plan.Write).end() {
		c.device.RowNorm(y, sum, residual, n)
	}
}

// RowNormBackward is that of kernels.Norms.
func (c *Calls) RowNormBackward(g kernels.NormGrads, n kernels.RowNorm) {
	if c.begin(plan.RowNormBackward).normGrads(&g).rowNorm(&n, plan.Read).end() {
		c.device.RowNormBackward(g, n)
	}
}

func (c *Calls) groupNorm(n *kernels.GroupNorm, stats plan.Use) *Calls {
	c.reads(&n.X, &n.Weight, &n.Bias).operand(&n.Stats, stats)
	flags(c.reads(&n.Shift).bools(&n.SiLU).floats(&n.Eps), &n.Groups)
	return c
}

// GroupNorm is that of kernels.Norms.
func (c *Calls) GroupNorm(y kernels.View, n kernels.GroupNorm) {
	if c.begin(plan.GroupNorm).writes(&y).groupNorm(&n, plan.Write).end() {
		c.device.GroupNorm(y, n)
	}
}

// GroupNormBackward is that of kernels.Norms.
func (c *Calls) GroupNormBackward(g kernels.NormGrads, n kernels.GroupNorm) {
	if c.begin(plan.GroupNormBackward).normGrads(&g).groupNorm(&n, plan.Read).end() {
		c.device.GroupNormBackward(g, n)
	}
}

// MatMul is that of kernels.Products.
func (c *Calls) MatMul(m kernels.MatMul) {
	flags(c.begin(plan.MatMul).writes(&m.C).reads(&m.A, &m.B, &m.Bias, &m.Add), &m.Activation)
	if c.work(func() int { return 2 * m.C.Len() * m.A.Shape[2] }); c.bools(&m.TF32).end() {
		c.device.MatMul(m)
	}
}

func (c *Calls) conv(p *kernels.Conv, y, w *kernels.View) *Calls {
	flags(c, &p.Activation)
	flags(c, &p.Groups)
	c.pairs(&p.Stride, &p.Padding, &p.Dilation)
	c.work(func() int { return 2 * y.Len() * (w.Len() / w.Shape[0]) })
	return c.bools(&p.TF32)
}

// Conv is that of kernels.Products.
func (c *Calls) Conv(y, x, w, bias, add kernels.View, p kernels.Conv) {
	if c.begin(plan.Conv).writes(&y).reads(&x, &w, &bias, &add).conv(&p, &y, &w).end() {
		c.device.Conv(y, x, w, bias, add, p)
	}
}

// ConvBackwardData is that of kernels.Products.
func (c *Calls) ConvBackwardData(dx, dy, w kernels.View, p kernels.Conv) {
	if c.begin(convBackwardData).writes(&dx).reads(&dy, &w).conv(&p, &dy, &w).end() {
		c.device.ConvBackwardData(dx, dy, w, p)
	}
}

// ConvBackwardFilter is that of kernels.Products.
func (c *Calls) ConvBackwardFilter(dw, dy, x kernels.View, p kernels.Conv) {
	if c.begin(convBackwardFilter).writes(&dw).reads(&dy, &x).conv(&p, &dy, &dw).end() {
		c.device.ConvBackwardFilter(dw, dy, x, p)
	}
}

func (c *Calls) attention(a *kernels.Attention, results plan.Use) *Calls {
	c.operand(&a.Out, results)
	c.operand(&a.LogSumExp, results)
	c.reads(&a.Q, &a.K, &a.V, &a.Mask).bools(&a.Causal, &a.TF32).floats(&a.Scale).integer(&a.Offset)
	c.work(func() int { return 4 * a.Q.Len() * a.K.Shape[2] })
	return c
}

// Attention is that of kernels.Products.
func (c *Calls) Attention(a kernels.Attention) {
	if c.begin(plan.Attention).attention(&a, plan.Write).end() {
		c.device.Attention(a)
	}
}

// AttentionBackward is that of kernels.Products.
func (c *Calls) AttentionBackward(dq, dk, dv, dOut kernels.View, a kernels.Attention) {
	if c.begin(plan.AttentionBackward).writes(&dq, &dk, &dv).reads(&dOut).attention(&a, plan.Read).end() {
		c.device.AttentionBackward(dq, dk, dv, dOut, a)
	}
}

func (c *Calls) pool(p *kernels.Pool) *Calls {
	c.pairs(&p.Size, &p.Stride, &p.Padding)
	return c.bools(&p.Max)
}

// Pool is that of kernels.Imaging.
func (c *Calls) Pool(y, x kernels.View, p kernels.Pool) {
	if c.begin(pooling).writes(&y).reads(&x).pool(&p).end() {
		c.device.Pool(y, x, p)
	}
}

// PoolBackward is that of kernels.Imaging.
func (c *Calls) PoolBackward(dx, dy, x kernels.View, p kernels.Pool) {
	if c.begin(poolBackward).writes(&dx).reads(&dy, &x).pool(&p).end() {
		c.device.PoolBackward(dx, dy, x, p)
	}
}

// Resize is that of kernels.Imaging.
func (c *Calls) Resize(y, x kernels.View, bilinear bool) {
	if c.begin(resize).writes(&y).reads(&x).bools(&bilinear).end() {
		c.device.Resize(y, x, bilinear)
	}
}

// ResizeBackward is that of kernels.Imaging.
func (c *Calls) ResizeBackward(dx, dy kernels.View, bilinear bool) {
	if c.begin(resizeBackward).writes(&dx).reads(&dy).bools(&bilinear).end() {
		c.device.ResizeBackward(dx, dy, bilinear)
	}
}

// list records the length of a slice. In a replay it makes a slice of that length, for the caller to fill in.
func list[T any](c *Calls, items *[]T) {
	n := len(*items)
	if flags(c, &n); c.queue == nil {
		*items = make([]T, n)
	}
}

func (c *Calls) span(s *kernels.Span, use plan.Use) {
	c.address(&s.Addr, use)
	flags(c, &s.DType)
	flags(c, &s.Len)
}

// Update is that of kernels.Optimizing.
func (c *Calls) Update(u kernels.Update, slots []kernels.Slot) {
	const changed = plan.Read | plan.Write
	flags(c.begin(update).floats(&u.Rate, &u.Beta1, &u.Beta2, &u.Eps, &u.WeightDecay).bools(&u.Nesterov), &u.Rule)
	c.address(&u.Factor, plan.Read)
	list(c, &slots)
	for i := range slots {
		s := &slots[i]
		c.span(&s.Param, changed)
		c.span(&s.Grad, plan.Read)
		for _, state := range [...]*kernels.Addr{&s.M, &s.V, &s.Step, &s.Shadow} {
			c.address(state, changed)
		}
	}
	if c.queue != nil && (u.Rule == kernels.AdamW || u.Rule == kernels.SGD) {
		c.queue.stepState = afterUpdate
	}
	if c.end() {
		c.device.Update(u, slots)
	}
}

// Norms is that of kernels.Optimizing.
func (c *Calls) Norms(dst kernels.Addr, spans []kernels.Span, scale float64) {
	list(c.begin(norms).floats(&scale), &spans)
	lengths := kernels.View{Addr: dst, Shape: []int{len(spans)}, Strides: []int{1}}
	c.writes(&lengths)
	for i := range spans {
		c.span(&spans[i], plan.Read)
	}
	if c.end() {
		c.device.Norms(lengths.Addr, spans, scale)
	}
}

// upload keeps the bytes among the scalars.
func (c *Calls) upload(dst kernels.Addr, src []byte) {
	list(c.begin(upload), &src)
	to := kernels.View{Addr: dst, DType: kernels.Bool, Shape: []int{len(src)}, Strides: []int{1}}
	c.writes(&to)
	for i := 0; i < len(src); i += 8 {
		var bytes [8]byte
		copy(bytes[:], src[i:])
		word := binary.LittleEndian.Uint64(bytes[:])
		if c.word(&word); c.queue == nil {
			copy(src[i:], binary.LittleEndian.AppendUint64(bytes[:0], word))
		}
	}
	if c.end() {
		c.device.Upload(to.Addr, src)
	}
}
