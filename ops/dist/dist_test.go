package dist_test

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"kiln/internal/ranks"
	"kiln/ops"
	"kiln/ops/dist"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
)

// The tests of this package hold for any number of ranks. Run plainly they have one, and TestUnderMPI runs them again
// with more. With KILN_DEVICE=cuda they test NCCL, or under the build tag simulator its stand-in.
func TestMain(m *testing.M) {
	ops.SetPrecision(ops.FP32)
	alone = runAlone()
	dist.Init()
	m.Run()
	if err := dist.Close(); err != nil {
		log.Fatal(err)
	}
}

func TestUnderMPI(t *testing.T) {
	if dist.Size() > 1 {
		return
	}
	for _, size := range []int{2, 3} {
		job := exec.CommandContext(t.Context(), "mpiexec", "-n", strconv.Itoa(size), os.Args[0], "-test.skip", flag.Lookup("test.skip").Value.String())
		job.Env = append(os.Environ(), "KILN_DEVICE="+cmp.Or(os.Getenv("KILN_DEVICE"), "cpu"), "GOMAXPROCS=1", ranks.TimeoutSetting+"=60")
		if out, err := job.CombinedOutput(); err != nil {
			t.Errorf("on %d ranks of MPI, which `make test` installs: %v\n%s", size, err, out)
		}
	}
}

// sharedPath returns a path that is the same on every rank.
func sharedPath(t *testing.T) string {
	own := ops.NewInts([]int{os.Getpid()})
	dist.Broadcast(own, 0)
	path := filepath.Join(os.TempDir(), fmt.Sprintf("kiln-%s-%d", t.Name(), own.Ints()[0]))
	t.Cleanup(func() {
		dist.Barrier()
		os.Remove(path)
	})
	return path
}

// requireSame checks that tensors have the same bits on all ranks.
func requireSame(t *testing.T, what string, tensors ...*ops.Tensor) {
	t.Helper()
	for i, tensor := range tensors {
		for all, rank := dist.AllGather(tensor), 0; rank < dist.Size(); rank++ {
			if !slices.Equal(all.Select(0, rank).Floats(), tensor.Floats()) {
				t.Errorf("tensor %d of %s differs between ranks %d and %d", i, what, rank, dist.Rank())
			}
		}
	}
}

func TestCollectives(t *testing.T) {
	rank, size := float64(dist.Rank()), float64(dist.Size())
	pair := func(dtype ops.DType) *ops.Tensor {
		return ops.New([]float32{float32(rank), 9, float32(-rank), 9}, 2, 2).To(dtype).Select(1, 0)
	}
	sum := size * (size - 1) / 2
	for i, reduction := range []dist.Reduction{dist.Sum, dist.Max, dist.Min} {
		want := [][2]float64{{sum, -sum}, {size - 1, 0}, {0, 1 - size}}[i]
		for _, dtype := range []ops.DType{ops.Float32, ops.BFloat16, ops.Int64} {
			x := pair(dtype)
			if dist.AllReduce(x, reduction); [2]float64{x.At(0), x.At(1)} != want {
				t.Errorf("reduction %d in %v gives %v, want %v", reduction, dtype, x, want)
			}
		}
	}
	expect.Near(t, "the mean", dist.AllReduce(ops.Scalar(rank), dist.Mean).Item(), (size-1)/2, 1e-6)
	expect.Equal(t, "an empty sum", dist.AllReduce(ops.Zeros(0, 2)).Shape(), "[0 2]")
	for _, dtype := range []ops.DType{ops.BFloat16, ops.Int64} {
		expect.Close(t, "the gathered values", dist.AllGather(pair(dtype)).Select(1, 0), ops.Arange(dist.Size()), 0)
	}
	ops.Seed(dist.Rank())
	net := nn.Sequential{nn.NewConv2D(2, 3, 3), nn.NewBatchNorm(3)}
	net.Forward(ops.Randn(2, 2, 4, 4))
	dist.Broadcast(net, dist.Size()-1)
	ops.Seed(dist.Size() - 1)
	expect.Close(t, "the broadcast filter", nn.Params(net)[0], nn.NewConv2D(2, 3, 3).Weight, 0)
	requireSame(t, "the buffers", nn.Buffers(net)[0].Tensor)
	mixed := []*ops.Tensor{ops.Full(rank, 2).RequireGrad(), ops.Full(rank, 3).To(ops.BFloat16).RequireGrad(), ops.Zeros(0).RequireGrad(), ops.Full(rank).RequireGrad()}
	dist.Broadcast(mixed, dist.Size()-1)
	expect.Near(t, "the ends of tensors of two types", mixed[0].At(1)+mixed[1].At(2)+mixed[3].Item(), 3*(size-1), 0)
	expect.Panic(t, "needs a root", func() { dist.Broadcast(net, dist.Size()) })
}

func TestAPlainLoopAveragesGradients(t *testing.T) {
	large, rare, unused := ops.Zeros(7<<20).RequireGrad(), ops.Zeros(1).To(ops.BFloat16).RequireGrad(), ops.Zeros(1).RequireGrad()
	model := []*ops.Tensor{rare, large, unused} // in two buckets
	for range 2 {
		loss := large.Sum().Scale(float64(dist.Rank() + 1))
		if dist.Rank() == dist.Size()-1 {
			loss = loss.Add(rare.Scale(float64(3 * dist.Size())))
		}
		loss.Backward()
		dist.AverageGradients(model)
		opt := optim.NewSGD(model, 1)
		opt.Step()
		opt.ZeroGrad()
	}
	expect.Close(t, "the parameters", ops.Concat(0, large.Slice(0, 7<<20-1, 7<<20), rare), ops.New([]float32{-float32(dist.Size() + 1), -6}, 2), 1e-6)
	large.Sum().Backward()
	if dist.AverageGradients(model); unused.HasGrad() {
		t.Error("a parameter that no rank used has a gradient")
	}
}

// cell runs f as a session would, and returns the error with which it ends on this rank.
func cell(f func()) (failure string) {
	func() {
		defer func() {
			if cause := recover(); cause != nil {
				failure = fmt.Sprint(cause)
			}
		}()
		f()
		ops.Synchronize()
	}()
	if g := ranks.Joined(); g != nil {
		if _, err := g.End(ranks.EndOfCell, failure); err != nil {
			return err.Error()
		}
	}
	return failure
}

func last() bool { return dist.Rank() == dist.Size()-1 }

func TestRanksThatGoDifferentWaysGetAnErrorAndGoOn(t *testing.T) {
	if dist.Size() == 1 {
		expect.Equal(t, "the sum of one rank", dist.AllReduce(ops.Scalar(math.Pi)).Item(), fmt.Sprint(float64(float32(math.Pi))))
		return
	}
	for _, c := range []struct {
		want     string
		lastRank func()
	}{
		{"has come to the end of the cell", func() {}},
		{"out of luck", func() { panic("out of luck") }},
		{"is at a barrier", dist.Barrier},
		{"sum of float32 [3]", func() { dist.AllReduce(ops.Ones(3)) }},
	} {
		expect.Error(t, fmt.Errorf("%s", cell(func() {
			if last() {
				c.lastRank()
			} else {
				dist.AllReduce(ops.Ones(2))
			}
		})), c.want)
		expect.Near(t, "the next sum", dist.AllReduce(ops.Ones(1)).Item(), float64(dist.Size()), 0)
	}
}
