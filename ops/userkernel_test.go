package ops

import (
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"kiln/kernels"
)

// A hostKernel shows what a launch hands to the back end. It writes 1, 2, ... through its second argument.
type hostKernel struct{ launched string }

func (*hostKernel) Name() string { return "count" }

func (*hostKernel) Params() []string { return []string{"const float *", "float *", "int", "float"} }

func (k *hostKernel) Check(_, _ [3]int, _ int) error { return nil }

func (k *hostKernel) Launch(grid, block [3]int, sharedBytes int, args [][]byte) error {
	k.launched = fmt.Sprintf("%v %v %d %x %x %x", grid, block, sharedBytes, args[0], args[2], args[3])
	device.Upload(kernels.Addr(binary.LittleEndian.Uint64(args[1])), bytesOf([]float32{1, 2, 3, 4}))
	return nil
}

func TestALaunchPassesItsArguments(t *testing.T) {
	host := &hostKernel{}
	k, y := &Kernel{compiled: host}, Zeros(2, 2)
	for shared, launcher := range map[int]*Kernel{0: k, 512: k.WithShared(512)} {
		launcher.Launch(Dim3{X: 3}, Dim3{X: 32, Y: 2}, nil, y.T(), -2, 1)
		Synchronize()
		if want := fmt.Sprintf("[3 1 1] [32 2 1] %d 0000000000000000 feffffff 0000803f", shared); host.launched != want {
			t.Errorf("got %s, want %s", host.launched, want)
		}
	}
	if got := fmt.Sprint(y.Floats()); got != "[1 3 2 4]" {
		t.Errorf("a kernel that wrote to a transposed view left %s", got)
	}
}

func TestALaunchRefusesArgumentsThatDoNotFit(t *testing.T) {
	k, y := &Kernel{compiled: &hostKernel{}}, Zeros(4)
	for want, args := range map[string][]any{
		"takes 4 arguments, got 1":  {y},
		"int64 needs long long *":   {Arange(4), y, 1, 1},
		"is an expanded tensor":     {y, Zeros(1).Expand(4), 1, 1},
		"needs a tensor, got int":   {1, y, 1, 1},
		"cannot hold 4294967296":    {y, y, 1 << 32, 1},
		"cannot hold 1.5":           {y, y, 1.5, 1},
		"is float, got *ops.Tensor": {y, y, 1, y},
	} {
		func() {
			defer func() {
				if err, ok := recover().(*Error); !ok || !strings.Contains(err.Message, want) {
					t.Errorf("got %v, want %q", err, want)
				}
			}()
			k.Launch(Dim3{}, Dim3{}, args...)
		}()
	}
}

func TestAKernelWithDynamicSharedMemory(t *testing.T) {
	if Device() == "cpu" {
		t.Skip("needs a GPU")
	}
	compiled, err := CompileCUDA("cell", `
__global__ void reverse(float* x, int gap) {
  extern __shared__ float room[];
  room[threadIdx.x * gap] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = room[(blockDim.x - 1 - threadIdx.x) * gap];
}`)
	if strings.Contains(fmt.Sprint(err), "needs NVRTC") {
		t.Skip("needs a GPU toolkit's NVRTC")
	} else if err != nil {
		t.Fatal(err)
	}
	x := New([]float32{1, 2, 3}, 3)
	compiled[0].WithShared(80004).Launch(Dim3{}, Dim3{X: 3}, x, 10000)
	if got := fmt.Sprint(x.Floats()); got != "[3 2 1]" {
		t.Errorf("got %s", got)
	}
}
