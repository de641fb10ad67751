package cuda

import (
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/library"
)

// firstPlans returns up to so many of a library's plans for t.
func (b *Backend) firstPlans(t task, most int) (plans []*libraryPlan) {
	defer b.enter().leave()
	if !t.fitsLibrary {
		return nil
	}
	for plan := range b.libraryPlans(t.problem, 0) {
		if plans = append(plans, plan); len(plans) == most {
			break
		}
	}
	return plans
}

// checkPlans checks each plan that could be chosen for c.
func (r *rig) checkPlans(c task, result *operand, verify func()) {
	plans := r.gpu.firstPlans(c, c.plansToTime(time.Second, time.Second))
	if len(plans) == 0 {
		r.Skip("needs a GPU library that has a plan for this")
	}
	for _, plan := range plans {
		r.gpu.Map(kernels.Map{Op: kernels.Fill, Dst: result.View, Alpha: 1e9})
		r.run(func() { c.run(plan) })
		verify()
	}
}

func TestCuBLASLtPlans(t *testing.T) {
	for i, layout := range matMulLayouts {
		for _, c := range []matMulCase{
			{batch: 1, m: 136, n: 72, k: 2048, layout: layout, fused: i%2 == 0, activation: kernels.Activation(i)},
			{batch: 3, m: 33, n: 17, k: 65, layout: layout, gap: 3, fused: i%2 == 1, sharedWeight: i > 1},
		} {
			inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
				m, verify := c.build(r, 500)
				r.checkPlans(r.gpu.matMulTask(m, nil), &operand{View: m.C}, verify)
			})
		}
	}
}

func TestLibraryConvPlans(t *testing.T) {
	for _, c := range []convCase{
		sameConv(4, 64, 16, 128, 3), sameConv(2, 3, 13, 64, 3), sameConv(2, 64, 13, 3, 3), sameConv(3, 72, 7, 64, 1),
		sameConv(2, 16, 12, 32, 3).strided(2).grouped(2),
	} {
		for pass := range cudnn.BackwardFilter + 1 {
			inEachPrecision(t, fmt.Sprint(c, pass), func(r *rig) {
				p := c.build(r).passes()[pass]
				r.checkPlans(r.gpu.convTask(p.call), p.result, func() { r.expect(p.name, p.result, 300, p.want) })
			})
		}
	}
}

func TestCuDNNsAttentionInAGraph(t *testing.T) {
	for _, c := range []attentionCase{
		{b: 3, h: 12, tq: 1000, tk: 1000, d: 64, dv: 64, gap: 2 * 12 * 64},
		{b: 14, h: 6, tq: 640, tk: 640, d: 64, dv: 64, causal: true, group: 2},
		{b: 14, h: 8, tq: 1024, tk: 477, d: 40, dv: 40},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			r := newRig(t, productPrecisions[0])
			if !library.Installed(library.CuDNN, r.gpu.gpu.Version) {
				t.Skip("needs a GPU and cuDNN")
			}
			trial, g := c.build(r), r.gpu.NewGraph()
			defer g.Close()
			var calls []func()
			for _, gradients := range []*attentionGradients{nil, trial.gradients()} {
				task := r.gpu.attentionTask(trial.call(), gradients)
				plan := append(r.gpu.firstPlans(task, 1), nil)[0]
				if t.Log("cuDNN has a plan:", plan != nil); plan == nil && gradients == nil {
					t.Errorf("cuDNN has no plan for %+v", task.problem)
				}
				calls = append(calls, func() { task.run(plan) })
			}
			for range 4 {
				g.Begin()
				r.gpu.Map(kernels.Map{Op: kernels.Fill, Dst: trial.out.View})
				r.gpu.Map(kernels.Map{Op: kernels.Fill, Dst: trial.dq.View})
				r.run(calls...)
				g.End()
			}
			trial.checkForward(trial.group)
			trial.checkBackward(trial.group)
		})
	}
}

func TestChoicesOutliveAProcessAndADamagedLine(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", t.TempDir())
	gpu := driver.Properties{Name: "one"}
	small, large := problem{matMul: cublaslt.MatMul{M: 1}}, problem{matMul: cublaslt.MatMul{M: 2}}
	f := openChoices(gpu)
	f.put(small, choice{130100, 3})
	f.put(large, choice{130100, 12})
	info, err := os.Stat(f.path)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(f.path, info.Size()-5); err != nil {
		t.Fatal(err)
	}
	if got, known := openChoices(gpu).get(small); !known || got != (choice{130100, 3}) {
		t.Errorf("got %v, %v", got, known)
	}
	if got, known := openChoices(gpu).get(large); known {
		t.Errorf("a cut line gave %v", got)
	}
	if _, known := openChoices(driver.Properties{Name: "another"}).get(small); known {
		t.Error("another GPU got this one's choice")
	}
}

func TestTimingSaysWhyAPlanFailed(t *testing.T) {
	b := openGPU(t)
	fill := kernels.Map{Op: kernels.Fill, Dst: kernels.View{Addr: allocate(t, b, 4), Shape: []int{1}, Strides: []int{1}}}
	timeAll := func(failure *kernels.DeviceError) (winner *libraryPlan, fair bool, err *kernels.DeviceError) {
		defer b.enter().leave()
		c := task{own: func() { b.apply(fill) }, library: func(*libraryPlan) { panic(failure) }}
		err = kernels.Attempt(func() { winner, fair = b.timeAll(c, slices.Values([]*libraryPlan{{}})) })
		return winner, fair, err
	}
	if winner, fair, err := timeAll(&kernels.DeviceError{Err: os.ErrInvalid}); winner != nil || !fair || err != nil {
		t.Errorf("against a plan that does not work: %v, %v, %v", winner, fair, err)
	}
	if winner, fair, err := timeAll(&kernels.DeviceError{Err: noRoom(1)}); winner != nil || fair || err != nil {
		t.Errorf("against a plan that is short of memory: %v, %v, %v", winner, fair, err)
	}
	if _, _, err := timeAll(&kernels.DeviceError{Err: os.ErrInvalid, Lost: true}); err == nil {
		t.Error("a lost device was not reported")
	}
}
