package cuda

import (
	"fmt"
	"slices"
	"testing"

	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// largeRig makes operands that are the last batch of arrays with more than 2³¹ elements.
func largeRig(t *testing.T, batchElements int) *rig {
	r := newRig(t, productPrecisions[0])
	if r.gpu.Capacity() < 60<<30 {
		t.Skip("needs a GPU with 60 GiB")
	}
	r.lead = 1<<31/batchElements + 1
	return r
}

// whole extends views back over the batches that lead up to them.
func (r *rig) whole(views ...*kernels.View) {
	for _, v := range views {
		v.Addr, v.Shape = advance(v.Addr, v.DType, -r.lead*v.Strides[0]), slices.Concat([]int{r.lead + 1}, v.Shape[1:])
	}
}

func TestOwnConvOfLargeImages(t *testing.T) {
	for _, c := range []convCase{
		sameConv(1, 64, 32, 64, 3), sameConv(1, 64, 32, 256, 3).strided(2), sameConv(1, 3, 32, 64, 3), sameConv(1, 64, 32, 3, 3),
		sameConv(1, 64, 32, 64, 3).grouped(64), sameConv(1, 64, 32, 64, 3).grouped(8), sameConv(1, 1, 32, 1, 3),
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := largeRig(t, max(c.c, c.k/c.stride[0]/c.stride[1])*c.h*c.w)
			last := c.build(r)
			all := *last
			for _, o := range []**operand{&all.x, &all.add, &all.y, &all.dy, &all.dx} {
				*o = &operand{View: (*o).View}
				r.whole(&(*o).View)
			}
			for i, pass := range last.passes() {
				r.run(func() { r.gpu.convolve(all.passes()[i].call) })
				r.expect(pass.name, pass.result, 2000, pass.want)
			}
		})
	}
}

// A missing barrier shows as results that vary when the GPU is full.
func TestOwnKernelsRepeatTheirBits(t *testing.T) {
	r := newRig(t, productPrecisions[0])
	if r.gpu.gpu.Multiprocessors < 8 {
		t.Skip("needs a GPU with 8 multiprocessors to fill")
	}
	repeat := func(name string, work func(), results ...*operand) {
		first := map[*operand][]float32{}
		for range 6 {
			r.run(work, work, work)
			for _, o := range results {
				r.receive(o)
				if first[o] == nil {
					first[o] = slices.Clone(o.values)
				} else if !slices.Equal(first[o], o.values) {
					t.Fatalf("%s changed between runs", name)
				}
			}
		}
	}
	batch := intmath.CeilDiv(r.gpu.gpu.Multiprocessors, 8)
	for _, c := range []convCase{sameConv(batch, 64, 64, 64, 3), sameConv(batch, 192, 32, 128, 1), sameConv(batch, 64, 48, 64, 3).strided(2)} {
		for _, pass := range c.build(r).passes() {
			repeat(fmt.Sprint(c, pass.name), pass.work, pass.result)
		}
	}
	a := attentionCase{b: batch, h: 4, tq: 512, tk: 512, d: 64, dv: 64, causal: true}.build(r)
	repeat("attention", a.forward, a.out)
	repeat("attention's gradient", a.backward, a.dq, a.dk, a.dV)
}

func TestOwnMatMulOfLargeBatches(t *testing.T) {
	r := largeRig(t, 128*128)
	m, verify := matMulCase{batch: 1, m: 128, n: 128, k: 128, layout: "nn", fused: true}.build(r, 2000)
	r.whole(&m.A, &m.B, &m.C, &m.Add)
	r.run(func() { r.gpu.ownMatMul(m) })
	verify()
}

func TestOwnAttentionOfLargeBatches(t *testing.T) {
	r := largeRig(t, 2*64*64)
	trial := attentionCase{b: 1, h: 2, tq: 64, tk: 64, d: 64, dv: 64}.build(r)
	a, dq, dk, dv, dOut := trial.call(), trial.dq.View, trial.dk.View, trial.dV.View, trial.dOut.View
	r.whole(&a.Q, &a.K, &a.V, &a.Out, &a.LogSumExp, &dq, &dk, &dv, &dOut)
	r.run(func() {
		r.gpu.attend(a, nil)
		r.gpu.attend(a, &attentionGradients{dOut, dq, dk, dv})
	})
	trial.checkForward(2)
	trial.checkBackward(2)
}
