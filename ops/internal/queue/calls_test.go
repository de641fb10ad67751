package queue

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"kiln/kernels"
	"kiln/ops/internal/pool"
)

// A witness is a back end that notes the last call that it got.
type witness struct {
	kernels.Backend
	got []any
}

func (w *witness) see(args ...any) { w.got = args }

type view = kernels.View

func (w *witness) Map(m kernels.Map)                                          { w.see(m) }
func (w *witness) Reduce(op kernels.ReduceOp, a, b view, s float64)           { w.see(op, a, b, s) }
func (w *witness) ArgReduce(op kernels.ReduceOp, a, b view, axis int)         { w.see(op, a, b, axis) }
func (w *witness) Random(a view, r kernels.Random)                            { w.see(a, r) }
func (w *witness) Gather(a, b, c view, axis, site int)                        { w.see(a, b, c, axis, site) }
func (w *witness) ScatterAdd(a, b, c view, axis, site int)                    { w.see(a, b, c, axis, site) }
func (w *witness) Softmax(a, b view, log bool)                                { w.see(a, b, log) }
func (w *witness) SoftmaxBackward(a, b, c view, log bool)                     { w.see(a, b, c, log) }
func (w *witness) CrossEntropy(p kernels.CrossEntropy)                        { w.see(p) }
func (w *witness) CrossEntropyBackward(a, b view, p kernels.CrossEntropy)     { w.see(a, b, p) }
func (w *witness) TopK(a, b, c view)                                          { w.see(a, b, c) }
func (w *witness) CumSum(a, b view)                                           { w.see(a, b) }
func (w *witness) Search(a, b, c view)                                        { w.see(a, b, c) }
func (w *witness) GroupNorm(a view, n kernels.GroupNorm)                      { w.see(a, n) }
func (w *witness) GroupNormBackward(g kernels.NormGrads, n kernels.GroupNorm) { w.see(g, n) }
func (w *witness) RowNorm(a, b, c view, n kernels.RowNorm)                    { w.see(a, b, c, n) }
func (w *witness) RowNormBackward(g kernels.NormGrads, n kernels.RowNorm)     { w.see(g, n) }
func (w *witness) MatMul(m kernels.MatMul)                                    { w.see(m) }
func (w *witness) Conv(a, b, c, d, e view, p kernels.Conv)                    { w.see(a, b, c, d, e, p) }
func (w *witness) ConvBackwardData(a, b, c view, p kernels.Conv)              { w.see(a, b, c, p) }
func (w *witness) ConvBackwardFilter(a, b, c view, p kernels.Conv)            { w.see(a, b, c, p) }
func (w *witness) Attention(a kernels.Attention)                              { w.see(a) }
func (w *witness) AttentionBackward(a, b, c, d view, p kernels.Attention)     { w.see(a, b, c, d, p) }
func (w *witness) Pool(a, b view, p kernels.Pool)                             { w.see(a, b, p) }
func (w *witness) PoolBackward(a, b, c view, p kernels.Pool)                  { w.see(a, b, c, p) }
func (w *witness) Resize(a, b view, bilinear bool)                            { w.see(a, b, bilinear) }
func (w *witness) ResizeBackward(a, b view, bilinear bool)                    { w.see(a, b, bilinear) }
func (w *witness) Update(u kernels.Update, slots []kernels.Slot)              { w.see(u, slots) }
func (w *witness) Norms(a kernels.Addr, spans []kernels.Span, s float64)      { w.see(a, spans, s) }

// fill sets every field of v to something of its own, and not zero. Addresses are offsets from base.
func fill(v reflect.Value, base kernels.Addr, next *int) {
	*next++
	switch v.Kind() {
	case reflect.Struct:
		for _, field := range v.Fields() {
			fill(field, base, next)
		}
	case reflect.Slice, reflect.Array:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), 4, 4))
		}
		for i := range v.Len() {
			fill(v.Index(i), base, next)
		}
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Float64:
		v.SetFloat(float64(*next) + 0.5)
	case reflect.Uint8: // an enumeration
		v.SetUint(1)
	case reflect.Uint64:
		if v.SetUint(uint64(*next)); v.Type() == reflect.TypeFor[kernels.Addr]() {
			v.SetUint(uint64(base) + 8*uint64(*next))
		}
	default:
		v.SetInt(int64(*next))
	}
}

// A field that is added to a call of the back end must be listed in calls.go, or this fails.
func TestEveryFieldOfEveryCallReachesTheDevice(t *testing.T) {
	device := &witness{Backend: newDevice(1 << 30)}
	q, buffer := New(device, testSettings), &pool.Buffer{Bytes: 1 << 20}
	if err := q.Take(buffer); err != nil {
		t.Fatal(err)
	}
	unrecorded := []string{"Summarize", "Histogram", "Fuse"}
	for method := range reflect.TypeFor[kernels.Backend]().Methods() {
		if _, manages := reflect.TypeFor[kernels.Device]().MethodByName(method.Name); manages || slices.Contains(unrecorded, method.Name) {
			continue
		}
		arguments := func(base kernels.Addr) (values []reflect.Value, plain []any) {
			next := 0
			for in := range method.Type.Ins() {
				v := reflect.New(in).Elem()
				fill(v, base, &next)
				values, plain = append(values, v), append(plain, v.Interface())
			}
			return values, plain
		}
		virtual, _ := arguments(Address(buffer))
		reflect.ValueOf(q).MethodByName(method.Name).Call(virtual)
		if _, want := arguments(q.Real(Address(buffer))); fmt.Sprint(device.got) != fmt.Sprint(want) {
			t.Errorf("%s got\n%v, want\n%v", method.Name, device.got, want)
		}
	}
}
