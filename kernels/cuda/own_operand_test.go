package cuda

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

// A productPrecision comes with the error allowed in it, relative to a result's typical size.
type productPrecision struct {
	name      string
	dtype     kernels.DType
	tf32      bool
	tolerance float64
}

var productPrecisions = []productPrecision{
	{"bf16", kernels.BFloat16, false, 2e-2},
	{"tf32", kernels.Float32, true, 4e-3},
	{"fp32", kernels.Float32, false, 2e-5},
}

// A rig makes operands for one case in one precision.
type rig struct {
	testing.TB
	productPrecision
	gpu    *Backend
	random *rand.Rand
	// shift is how many elements past an aligned address operands start.
	shift int
	// lead is how many more batches, of zeros, lie before an operand that has one.
	lead int
}

func newRig(t testing.TB, p productPrecision) *rig {
	return &rig{TB: t, productPrecision: p, gpu: openGPU(t), random: rand.New(rand.NewPCG(1, 2))}
}

// inEachPrecision takes just one, which depends on the name, in a short run on the simulator.
func inEachPrecision(t *testing.T, name string, test func(r *rig)) {
	precisions := productPrecisions
	if driver.Simulated && testing.Short() {
		precisions = precisions[crc32.ChecksumIEEE([]byte(name))%3:][:1]
	}
	for _, p := range precisions {
		t.Run(name+"/"+p.name, func(t *testing.T) { test(newRig(t, p)) })
	}
}

// run calls unexported methods of the back end.
func (r *rig) run(calls ...func()) {
	defer r.gpu.enter().leave()
	for _, call := range calls {
		call()
	}
}

// An operand is a view with a copy on the host of all the memory that it spans.
// Memory between its elements holds NaN, as does all of a result at first.
type operand struct {
	kernels.View
	values []float32
}

// laidOut returns strides that nest the axes in the given order, outermost first,
// with gap elements after each innermost run.
func laidOut(shape []int, gap int, order ...int) []int {
	strides, next := make([]int, len(shape)), 1
	for i := len(order) - 1; i >= 0; i-- {
		strides[order[i]] = next
		next, gap = next*shape[order[i]]+gap, 0
	}
	return strides
}

func (r *rig) result(dtype kernels.DType, shape, strides []int) *operand {
	span := 1
	for axis, size := range shape {
		span += (size - 1) * strides[axis]
	}
	before := r.shift
	if shape[0] == 1 {
		before += r.lead * strides[0]
	}
	addr := allocate(r, r.gpu, (before+span)*dtype.Size())
	if before > r.shift {
		r.gpu.Map(kernels.Map{Op: kernels.Fill, Dst: kernels.View{Addr: addr, DType: dtype, Shape: []int{before}, Strides: []int{1}}})
	}
	o := &operand{kernels.View{Addr: advance(addr, dtype, before), DType: dtype, Shape: shape, Strides: strides}, make([]float32, span)}
	for i := range o.values {
		o.values[i] = float32(math.NaN())
	}
	r.send(o)
	return o
}

func (r *rig) input(dtype kernels.DType, shape, strides []int) *operand {
	o := r.result(dtype, shape, strides)
	o.each(func(_ []int, offset int) { o.values[offset] = 3.5 * (r.random.Float32() - 0.5) })
	r.send(o)
	return o
}

// send rounds o's values to its type and uploads them.
func (r *rig) send(o *operand) {
	data := make([]byte, 0, len(o.values)*o.DType.Size())
	for i, x := range o.values {
		if o.DType == kernels.BFloat16 {
			data = binary.LittleEndian.AppendUint16(data, kernels.ToBF16(x))
			o.values[i] = kernels.FromBF16(kernels.ToBF16(x))
		} else {
			data = binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
		}
	}
	r.gpu.Upload(o.Addr, data)
}

func (r *rig) receive(o *operand) {
	data := make([]byte, len(o.values)*o.DType.Size())
	r.gpu.Download(data, o.Addr)
	for i := range o.values {
		if o.DType == kernels.BFloat16 {
			o.values[i] = kernels.FromBF16(binary.LittleEndian.Uint16(data[2*i:]))
		} else {
			o.values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
	}
}

func (o *operand) each(visit func(index []int, offset int)) {
	index := make([]int, len(o.Shape))
	for offset, axis := 0, 0; axis >= 0; {
		visit(index, offset)
		for axis = len(index) - 1; axis >= 0; axis-- {
			offset += o.Strides[axis]
			if index[axis]++; index[axis] < o.Shape[axis] {
				break
			}
			offset -= index[axis] * o.Strides[axis]
			index[axis] = 0
		}
	}
}

// at is 0 for an absent operand.
func (o *operand) at(index ...int) float64 {
	if !o.Present() {
		return 0
	}
	offset := 0
	for axis, i := range index {
		offset += i * o.Strides[axis]
	}
	return float64(o.values[offset])
}

// expect downloads a result and compares it with want, at about samples of its
// elements. It checks that every element was written, and nothing between them.
func (r *rig) expect(name string, o *operand, samples int, want func(index []int) float64) {
	r.Helper()
	r.receive(o)
	var worst, squares, count float64
	var where []int
	length, numbers := o.Len(), 0
	o.each(func(index []int, offset int) {
		if length > samples && r.random.IntN(length) >= samples {
			return
		}
		got, exact := float64(o.values[offset]), want(index)
		if got == exact {
			return
		}
		squares, count = squares+exact*exact, count+1
		if miss := math.Abs(got-exact) - r.tolerance/4*math.Abs(exact); !(miss <= worst) && !math.IsNaN(worst) {
			worst, where = miss, append(where[:0], index...)
		}
	})
	if !(worst <= r.tolerance*max(math.Sqrt(squares/max(count, 1)), 0.05)) || math.IsInf(worst, 0) {
		r.Errorf("%s%v is %g, want %g", name, where, o.at(where...), want(where))
	}
	for _, x := range o.values {
		if !math.IsNaN(float64(x)) {
			numbers++
		}
	}
	if numbers != length {
		r.Errorf("%s has %d elements, and %d numbers were written", name, length, numbers)
	}
}

// measure reports the device time of work, replayed in a graph, and its rate.
func (r *rig) measure(b *testing.B, flops int, work func()) {
	const calls = 10
	graph := r.gpu.NewGraph()
	defer graph.Close()
	replay := func() {
		graph.Begin()
		defer graph.End()
		for range calls {
			r.run(work)
		}
	}
	for range 3 {
		replay()
	}
	start := r.gpu.Mark()
	defer start.Close()
	for b.Loop() {
		replay()
	}
	end := r.gpu.Mark()
	defer end.Close()
	seconds := end.Since(start).Seconds() / float64(b.N*calls)
	b.ReportMetric(seconds*1e9, "ns/op")
	b.ReportMetric(float64(flops)/seconds/1e12, "TFLOP/s")
}
