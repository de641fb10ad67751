package cuda

import (
	"fmt"
	"os"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/cublaslt"
	"kiln/kernels/cuda/internal/cudnn"
	"kiln/kernels/cuda/internal/driver"
)

// checkEntrants checks each plan that could win c.
func (r *rig) checkEntrants(c contest, result *operand, verify func()) {
	var plans []*libraryPlan
	r.run(func() {
		for plan := range r.gpu.libraryPlans(c.problem, 0) {
			if plans = append(plans, plan); len(plans) == entrants {
				break
			}
		}
	})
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
			{batch: 1, m: 136, n: 72, k: 2048, layout: layout, fused: i%2 == 0},
			{batch: 3, m: 33, n: 17, k: 65, layout: layout, gap: 3, fused: i%2 == 1, sharedWeight: i > 1},
		} {
			inEachPrecision(t, fmt.Sprint(c), func(r *rig) {
				m, verify := c.build(r, 500)
				r.checkEntrants(r.gpu.matMulContest(m, nil), &operand{View: m.C}, verify)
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
				trial, none := c.build(r), kernels.View{}
				x, w, y, bias, add := trial.x.View, trial.w.View, trial.y.View, trial.bias.View, trial.add.View
				switch pass {
				case cudnn.BackwardData:
					x, y, bias, add = trial.dx.View, trial.dy.View, none, none
				case cudnn.BackwardFilter:
					w, y, bias, add = trial.dw.View, trial.dy.View, none, none
				}
				p := trial.passes()[pass]
				r.checkEntrants(r.gpu.convContest(pass, x, w, y, bias, add, trial.geometry(), nil), p.result,
					func() { r.expect(p.name, p.result, 300, p.want) })
			})
		}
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

func TestARaceSaysWhyAnEntrantFailed(t *testing.T) {
	b := openGPU(t)
	fill := kernels.Map{Op: kernels.Fill, Dst: kernels.View{Addr: allocate(t, b, 4), Shape: []int{1}, Strides: []int{1}}}
	race := func(failure *kernels.DeviceError) (winner *libraryPlan, fair bool, err error) {
		defer b.enter().leave()
		c := contest{own: func() { b.apply(fill) }, borrowed: func(*libraryPlan) { panic(failure) }}
		err = attempt(func() { winner, fair = b.race(c, []*libraryPlan{nil, {}}) })
		return winner, fair, err
	}
	if winner, fair, err := race(&kernels.DeviceError{Err: os.ErrInvalid}); winner != nil || !fair || err != nil {
		t.Errorf("against a plan that does not work: %v, %v, %v", winner, fair, err)
	}
	if winner, fair, err := race(&kernels.DeviceError{Err: noRoom(1)}); winner != nil || fair || err != nil {
		t.Errorf("against a plan that is short of memory: %v, %v, %v", winner, fair, err)
	}
	if _, _, err := race(&kernels.DeviceError{Err: os.ErrInvalid, Lost: true}); err == nil {
		t.Error("a lost device was not reported")
	}
}
