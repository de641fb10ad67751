package repl

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/ops/train"
)

const smallModel = `
type Net struct {
	conv *nn.Conv2D
	norm *nn.GroupNorm
}

func (n *Net) Forward(x *ops.Tensor) *ops.Tensor {
	return x.Add(ops.SiLU(n.norm.Forward(n.conv.Forward(x))))
}

net := &Net{nn.NewConv2D(4, 4, 3), nn.NewGroupNorm(2, 4)}
opt := optim.NewAdamW(nn.Params(net), 1e-2)

func step() float64 {
	x := ops.Randn(2, 4, 8, 8)
	loss := ops.MSE(net.Forward(x), x)
	opt.ZeroGrad()
	loss.Backward()
	opt.Step()
	return loss.Item()
}
`

func TestThousandStepsHoldMemoryFlat(t *testing.T) {
	c := start(t)
	c.must(smallModel)
	c.expect(`var inUse []int64
		var losses []float64
		for i := range 1000 {
			x := ops.Randn(2, 4, 8, 8)
			loss := ops.MSE(net.Forward(x), x)
			opt.ZeroGrad()
			loss.Backward()
			opt.Step()
			losses = append(losses, loss.Item())
			if i%100 == 99 {
				inUse = append(inUse, ops.MemoryInUse())
			}
		}
		fmt.Print(slices.Max(inUse)-inUse[0], losses[999] < losses[0]/10)`, "0 true")
}

func TestCellRunHundredTimesHoldsMemoryFlat(t *testing.T) {
	c := start(t)
	var inUse []int64
	for i := range 100 {
		c.must(smallModel + "for range 3 { step() }\nnet.Forward(ops.Randn(16, 4, 8, 8))")
		if i%20 == 19 {
			inUse = append(inUse, ops.MemoryInUse())
		}
	}
	if slices.Max(inUse) > inUse[0] {
		t.Errorf("bytes in use: %v", inUse)
	}
}

func TestResetFreesTensors(t *testing.T) {
	c := start(t)
	before := ops.MemoryInUse()
	c.must("x := ops.Zeros(1 << 20)\nfunc get() *ops.Tensor { return x }\nget()")
	c.must("%reset")
	if held := ops.MemoryInUse() - before; held > 0 {
		t.Errorf("%d bytes are still held", held)
	}
}

func TestCellsRunBetweenBackgroundSteps(t *testing.T) {
	c := start(t)
	c.must(smallModel + `trainer := train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		return net.Forward(ops.Randn(2, 4, 8, 8)).Mean()
	}})
	trainer.Start(1 << 40)`)
	values, err := c.engine.Load().Run(t.Context(), "test", "trainer")
	if err != nil {
		t.Fatal(err)
	}
	for range 20 {
		c.expect("w := nn.Params(net)[0].Floats()\nfor range 10_000 {}\nslices.Equal(w, nn.Params(net)[0].Floats())", "=> true\n")
	}
	trainer := values[0].(*train.Trainer)
	before := trainer.Running()
	if c.must("%reset"); !before || trainer.Running() {
		t.Errorf("running before %%reset: %t, and after: %t", before, trainer.Running())
	}
}

func TestShapeMistakeIsAnErrorAtItsLine(t *testing.T) {
	c := start(t)
	c.must("a := ops.Ones(2, 3)")
	c.fails("b := a.Add(a)\n\nc := ops.MatMul(a, b)", "In[2]:3:", "MatMul", "[2 3]", "c := ops.MatMul(a, b)")
	c.expect("fmt.Print(a.Sum().Item(), b.Sum().Item())", "6 12")
}

func TestOutOfMemoryNamesVariables(t *testing.T) {
	c := start(t)
	c.must("big := ops.Zeros(1 << 20)")
	c.fails("ops.Zeros(1 << 44)", "out of memory", "64 TiB", "big holds 4.0 MiB")
	c.expect("ops.Ones(4).Sum().Item()", "=> 4\n")
}

func TestVarsAndMem(t *testing.T) {
	c := start(t)
	mentions(t, c.must("%vars"), "no variables")
	c.must(`w := ops.Zeros(512, 512).RequireGrad()
		w.Sum().Backward()
		row := w.Detach().Select(0, 1)
		type Holder struct{ all map[string]any }
		holder := Holder{map[string]any{"a": ops.Zeros(1 << 20), "b": []*ops.Tensor{nil, row}}}
		numbers, name := make([]float64, 1024), "<b>"`)
	squeezed := func(code string) string { return strings.Join(strings.Fields(c.must(code)), " ") }
	mentions(t, squeezed("%vars"), "w *ops.Tensor [512 512] float32 2.0 MiB", "holder Holder holds 2 tensors 5.0 MiB",
		"numbers []float64 len 1,024 8.0 KiB", "name string <b>")
	mentions(t, squeezed("%mem"), ops.Device()+": ", "holder 4.0 MiB shares 1.0 MiB with w", "w 2.0 MiB", "row 0 B shares")
}

func TestLostContextIsFatal(t *testing.T) {
	c := start(t)
	if out := c.execute(t.Context(), `panic("harmless")`); out.Fatal != "" {
		t.Errorf("fatal: %s", out.Fatal)
	}
	c.deviceLost = func() error { return errors.New("an illegal memory access") }
	mentions(t, c.execute(t.Context(), `panic("sync")`).Fatal, "CUDA context was lost", "illegal memory access")
}

func TestCUDAErrors(t *testing.T) {
	c := start(t)
	c.fails("%%cuda", "stands alone")
	c.fails("%cuda", "write %%cuda")
	got := report(cudaError(errors.New("In[2](3): error: identifier \"q\" is undefined\n  y[i] = q;\n         ^")))
	if got.Name != "CompileError" || got.Message != `In[2]:3: error: identifier "q" is undefined` || len(got.Trace) != 3 {
		t.Errorf("got %+v", got)
	}
	if ops.Device() == "cpu" {
		c.fails("%%cuda\n__global__ void f() {}", "need a GPU")
	}
}

func TestCUDACellOnGPU(t *testing.T) {
	if ops.Device() == "cpu" {
		t.Skip("needs a GPU, and KILN_DEVICE=cuda")
	}
	c := start(t)
	c.fails("%%cuda\n\n__global__ void f(float *y) { y[0] = q; }", "In[1]:3:", "q")
	mentions(t, c.must("%%cuda\n__global__ void twice(const float *x, float *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }"), "twice(")
	c.expect(`y := ops.Zeros(3)
		twice.Launch(ops.Dim3{}, ops.Dim3{X: 3}, ops.New([]float32{1, 2, 3}), y)
		y.Floats()`, "=> [2 4 6]\n")
	mentions(t, c.must("%save"), "twice: ")
	c.fails("_ = ops.Embedding(ops.Zeros(2, 2), ops.NewInts([]int{5}))", "index 5")
}

func TestLookingAtAMapThatAGoroutineWrites(t *testing.T) {
	c := start(t)
	c.must(`counts, stop, stopped := map[int]int{}, make(chan bool), make(chan bool)
		go func() {
			defer close(stopped)
			for i := 0; ; i++ {
				select {
				case <-stop:
					return
				default:
					counts[i%5000]++
					delete(counts, (i+2500)%5000)
				}
			}
		}()`)
	defer c.must("close(stop)\n<-stopped")
	save := "%save " + filepath.Join(t.TempDir(), "counts.kiln")
	for range 30 {
		mentions(t, c.must("%vars\n%mem"), "map[int]int")
		mentions(t, c.must("counts"), "map[")
		c.must(save)
	}
}
