package cuda

import (
	"errors"
	"strings"
	"testing"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/library"
	"kiln/kernels/cuda/internal/nvrtc"
)

func TestALaunchMustSizeSharedMemory(t *testing.T) {
	one := [3]int{1, 1, 1}
	k := &userKernel{signature: nvrtc.Kernel{NeedsShared: true}, maxThreads: 1, maxShared: 1024}
	if g, err := k.geometry(one, one, 1024); err != nil || g.SharedBytes != 1024 {
		t.Errorf("got %+v, %v", g, err)
	}
	for bytes, want := range map[int]string{0: "WithShared", -4: "at most 1024", 1025: "at most 1024"} {
		if err := k.Launch(one, one, bytes, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%d bytes gave %v, want %q", bytes, err, want)
		}
	}
}

func TestUserKernelRunsAloneAndInGraphs(t *testing.T) {
	b := openGPU(t)
	compiled, err := b.Compile("cell", `
__global__ void add(bool twice, float* x, float by) {
  extern __shared__ float shared[];
  shared[20000 + threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = shared[20000 + threadIdx.x] + (twice ? 2 * by : by);
}`)
	if errors.Is(err, library.ErrNotFound) {
		t.Skip("needs NVRTC")
	} else if err != nil {
		t.Fatal(err)
	}
	w := &twin{Backend: b}
	defer w.free()
	x, g := w.filled(func() float64 { return 0 }, kernels.Float32, 2), b.NewGraph()
	defer g.Close()
	add := func(threads int, by float32) error {
		return compiled[0].Launch([3]int{1, 1, 1}, [3]int{threads, 1, 1}, 81000, [][]byte{{1}, bytesOf(&x.Addr), bytesOf(&by)})
	}
	for run := range 4 {
		g.Begin()
		for range 5 {
			b.Map(kernels.Map{Op: kernels.Affine, Dst: x, A: x, Alpha: 1, Beta: 1})
			if err := add(2, float32(run)); err != nil {
				t.Fatal(err)
			}
		}
		g.End()
	}
	compare(t, "x", w.values(spanOf(x)), []float64{80, 80}, 0, 0)
	if err := add(2000, 1); err == nil || !strings.Contains(err.Error(), "block's X must be 1 to 1024") {
		t.Errorf("a block too large gave %v", err)
	}
}
