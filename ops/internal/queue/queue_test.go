package queue

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"kiln/kernels"
	"kiln/kernels/cpu"
	"kiln/ops/internal/pool"
)

var testSettings = Settings{BytesPerSecond: 1e30, FLOPS: 1e30, MostSeconds: 1, CollectAbove: 1, LaunchBound: 64}

// A device is the CPU with little memory, of which another program may take some.
type device struct {
	kernels.Backend
	free int
	// working is the memory that a softmax or Norms needs to find free.
	working int
}

func newDevice(bytes int) *device { return &device{Backend: cpu.New(), free: bytes} }

func (d *device) Available() int64 { return int64(d.free) }

func (d *device) Alloc(bytes int) (kernels.Addr, error) {
	if bytes > d.free {
		return 0, kernels.ErrOutOfMemory
	}
	d.free -= bytes
	return d.Backend.Alloc(bytes)
}

func (d *device) Free(addr kernels.Addr, bytes int) {
	d.free += bytes
	d.Backend.Free(addr, bytes)
}

func (d *device) needWorkingMemory() {
	if d.working > d.free {
		panic(&kernels.DeviceError{Call: "a kernel", Err: kernels.ErrOutOfMemory})
	}
}

func (d *device) Softmax(dst, src kernels.View, log bool) {
	d.needWorkingMemory()
	d.Backend.Softmax(dst, src, log)
}

func (d *device) Norms(dst kernels.Addr, spans []kernels.Span, scale float64) {
	d.needWorkingMemory()
	d.Backend.Norms(dst, spans, scale)
}

const mebi = 1 << 20

// An array is a mebibyte of floats.
type array struct{ *pool.Buffer }

func (a array) view() kernels.View {
	return kernels.View{Addr: Address(a.Buffer), Shape: []int{a.Bytes / 16, 4}, Strides: []int{4, 1}}
}

func newArray(t *testing.T, q *Queue) array {
	t.Helper()
	a := array{&pool.Buffer{Bytes: mebi}}
	if err := q.Take(a.Buffer); err != nil {
		t.Fatal(err)
	}
	return a
}

func filled(t *testing.T, q *Queue, value float64) array {
	a := newArray(t, q)
	q.Map(kernels.Map{Op: kernels.Fill, Dst: a.view(), Alpha: value})
	return a
}

func plusOne(t *testing.T, q *Queue, x array) array {
	y := newArray(t, q)
	q.Map(kernels.Map{Op: kernels.Affine, Dst: y.view(), A: x.view(), Alpha: 1, Beta: 1})
	runtime.KeepAlive(x)
	return y
}

func (a array) first(q *Queue) (value float32, err error) {
	if failure := kernels.Attempt(func() { q.Download(unsafe.Slice((*byte)(unsafe.Pointer(&value)), 4), Address(a.Buffer)) }); failure != nil {
		err = failure
	}
	runtime.KeepAlive(a)
	return value, err
}

func TestDeadTemporariesTakeNoMemory(t *testing.T) {
	q := New(newDevice(1<<30), testSettings)
	x := filled(t, q, 1)
	q.Flush()
	y := x
	for range 20 {
		y = plusOne(t, q, y)
	}
	value, err := y.first(q)
	q.Memory(func(p *pool.Pool) {
		if _, peak, _ := p.Stats(); value != 21 || err != nil || peak != 2*mebi {
			t.Errorf("got %g and %v, with a peak of %d bytes", value, err, peak)
		}
	})
	runtime.KeepAlive(x)
}

func TestTheOpThatAsksForTooMuchIsRefused(t *testing.T) {
	q := New(newDevice(16*mebi), testSettings)
	var kept []array
	for {
		a := array{&pool.Buffer{Bytes: mebi}}
		if err := q.Take(a.Buffer); err != nil {
			break
		}
		q.Map(kernels.Map{Op: kernels.Fill, Dst: a.view(), Alpha: float64(len(kept))})
		kept = append(kept, a)
	}
	for i, a := range kept {
		if value, err := a.first(q); value != float32(i) || err != nil || len(kept) != 16 {
			t.Fatalf("array %d of %d has %g: %v", i, len(kept), value, err)
		}
	}
}

func TestWhatCouldNotBeComputedIsNeverRead(t *testing.T) {
	d := newDevice(64 * mebi)
	q := New(d, testSettings)
	old := filled(t, q, 5)
	q.Flush()
	fits := plusOne(t, q, old)
	lost := plusOne(t, q, fits)
	q.Map(kernels.Map{Op: kernels.Copy, Dst: old.view(), A: lost.view()})
	d.free = mebi // Another program took the rest.
	if _, err := fits.first(q); !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Errorf("the flush gave %v", err)
	}
	d.free = 64 * mebi
	for want, a := range map[float32]array{5: old, 6: fits} {
		if value, err := a.first(q); value != want || err != nil {
			t.Errorf("got %g and %v, want %g", value, err, want)
		}
	}
	if _, err := lost.first(q); !errors.Is(err, errLost) {
		t.Errorf("reading gave %v", err)
	}
	if failure := kernels.Attempt(func() { plusOne(t, q, lost) }); failure == nil || !errors.Is(failure, errLost) {
		t.Errorf("computing gave %v", failure)
	}
}

func TestAKernelThatLacksWorkingMemoryGetsIdleBlocks(t *testing.T) {
	for want, call := range map[float32]func(q *Queue, y, x kernels.View){
		0.25: func(q *Queue, y, x kernels.View) { q.Softmax(y, x, false) },
		2: func(q *Queue, y, x kernels.View) {
			q.Norms(y.Addr, slices.Repeat([]kernels.Span{{Addr: x.Addr, Len: 4}}, 100), 1)
		},
	} {
		d := newDevice(16 * mebi)
		q := New(d, testSettings)
		x := filled(t, q, 1)
		var idle []array
		for range 10 {
			idle = append(idle, filled(t, q, 0))
		}
		q.Flush()
		for _, a := range idle {
			q.Release(a.Buffer)
		}
		d.working = 8 * mebi
		y := newArray(t, q)
		call(q, y.view(), x.view())
		if value, err := y.first(q); value != want || err != nil {
			t.Errorf("got %g and %v, want %g", value, err, want)
		}
		runtime.KeepAlive(x)
	}
}

func TestShortStepsShareACollection(t *testing.T) {
	settings := testSettings
	settings.BytesPerSecond, settings.LeastSeconds, settings.MostSeconds = mebi, 12, 100 // A step moves 4 MiB.
	q := New(newDevice(1<<30), settings)
	x := filled(t, q, 0)
	q.Flush()
	var waiting []int
	for range 7 {
		q.Step(func() { x = plusOne(t, q, plusOne(t, q, x)) })
		waiting = append(waiting, q.batch.records/2)
	}
	if value, err := x.first(q); value != 14 || err != nil || !slices.Equal(waiting, []int{1, 2, 0, 1, 2, 0, 1}) {
		t.Errorf("got %g and %v, and the steps that waited were %v", value, err, waiting)
	}
}

func TestACallWithNoOperandsIsPlannedToo(t *testing.T) {
	q, ran := New(newDevice(1<<30), testSettings), false
	x := filled(t, q, 1)
	q.Call(nil, nil, func([]kernels.Addr) error {
		ran = true
		return nil
	})
	if value, err := x.first(q); value != 1 || err != nil || !ran {
		t.Errorf("got %g and %v; the call ran: %t", value, err, ran)
	}
}

// inEveryWayToRun tests a batch that runs call by call, as a plan, and as a graph. To reach the last,
// the test must first run its batch earlierRuns times.
func inEveryWayToRun(t *testing.T, test func(t *testing.T, d *device, q *Queue, earlierRuns int)) {
	for name, way := range map[string]struct{ lightCalls, earlierRuns int }{"call by call": {1000, 0}, "planned": {0, 0}, "as a graph": {0, 3}} {
		t.Run(name, func(t *testing.T) {
			d, settings := newDevice(256*mebi), testSettings
			settings.Replays, settings.HeavyBytes, settings.LightCalls = true, 1<<40, way.lightCalls
			test(t, d, New(d, settings), way.earlierRuns)
		})
	}
}

func TestAKernelThatFailsSpoilsOnlyWhatNeedsIt(t *testing.T) {
	inEveryWayToRun(t, func(t *testing.T, d *device, q *Queue, earlierRuns int) {
		x, edited := filled(t, q, 1), filled(t, q, 0)
		q.Flush()
		var before, failed, dependent, after array
		step := func() error {
			before, failed = plusOne(t, q, x), newArray(t, q)
			q.Softmax(failed.view(), before.view(), false)
			dependent = plusOne(t, q, failed)
			q.Map(kernels.Map{Op: kernels.Affine, Dst: edited.view(), A: edited.view(), Alpha: 1, Beta: 1})
			after = filled(t, q, 3)
			_, err := x.first(q)
			return err
		}
		check := func(a array, want float32) {
			t.Helper()
			if value, err := a.first(q); value != want || err != nil {
				t.Errorf("got %g and %v, want %g", value, err, want)
			}
		}
		for range earlierRuns {
			_ = step()
		}
		d.working = 1000 * mebi
		if err := step(); !errors.Is(err, kernels.ErrOutOfMemory) || strings.Contains(err.Error(), "in place") {
			t.Errorf("the flush gave %v", err)
		}
		check(before, 2)
		check(edited, float32(earlierRuns+1))
		check(after, 3)
		for _, a := range []array{failed, dependent} {
			if value, err := a.first(q); !errors.Is(err, errLost) {
				t.Errorf("reading gave %g and %v", value, err)
			}
		}
		d.working = 0
		for range 3 {
			_ = step()
			check(dependent, 1.25)
		}
		check(edited, float32(earlierRuns+4))
	})
}

func TestAFailureSaysThatItSkippedAnEdit(t *testing.T) {
	inEveryWayToRun(t, func(t *testing.T, d *device, q *Queue, earlierRuns int) {
		x, total := filled(t, q, 1), filled(t, q, 0)
		q.Flush()
		step := func() error {
			y := newArray(t, q)
			q.Softmax(y.view(), x.view(), false)
			q.Map(kernels.Map{Op: kernels.Axpby, Dst: total.view(), A: total.view(), B: y.view(), Alpha: 1, Beta: 1})
			q.Release(y.Buffer)
			_, err := x.first(q)
			return err
		}
		for range earlierRuns {
			_ = step()
		}
		d.working = 1000 * mebi
		if err := step(); !errors.Is(err, kernels.ErrOutOfMemory) || !strings.Contains(err.Error(), "edits in place") {
			t.Errorf("the flush gave %v", err)
		}
		if value, err := total.first(q); value != 0.25*float32(earlierRuns) || err != nil {
			t.Errorf("the total is %g: %v", value, err)
		}
	})
}

func TestAResultThatGotItsMemoryEarlyIsLostToo(t *testing.T) {
	d := newDevice(2 * mebi)
	q := New(d, testSettings)
	x, y := filled(t, q, 1), newArray(t, q)
	d.working = mebi
	q.Softmax(y.view(), x.view(), false)
	if _, err := x.first(q); !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Errorf("the flush gave %v", err)
	}
	if value, err := y.first(q); !errors.Is(err, errLost) {
		t.Errorf("reading gave %g and %v", value, err)
	}
}
