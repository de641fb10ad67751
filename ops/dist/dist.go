// Package dist trains on several GPUs and machines. Each has a process, a rank, that runs the same code.
//
// [Init] joins the job that torchrun, srun or mpirun started; in a notebook, %ranks does. From then on loaders share
// each batch out among the ranks, and a train.Trainer sums their gradients. A plain loop calls [AverageGradients].
// GPUs talk through NCCL, and CPUs through MPI. With one rank every call here works, and needs neither.
//
// Every rank must make the same calls in the same order. If one fails or goes another way, the others get an error that says so.
package dist

import (
	"slices"

	"kiln/internal/ranks"
	"kiln/kernels"
	"kiln/ops"
	"kiln/ops/internal/buffers"
	"kiln/ops/internal/collective"
	"kiln/ops/internal/fields"
	"kiln/ops/nn"
)

// Rank returns this process's number among the ranks, from 0.
func Rank() int { return ranks.Rank() }

// Size returns the number of ranks. It is 1 before Init.
func Size() int { return ranks.Size() }

// Barrier returns once every rank has called it.
func Barrier() {
	if g := ranks.Joined(); g != nil {
		ops.Synchronize()
		collective.Meet(g, "dist.Barrier", "a barrier", nil)
	}
}

// A Reduction is how AllReduce combines the ranks' values.
type Reduction int

// The reductions.
const (
	Sum Reduction = iota
	Mean
	Max
	Min
)

// AllReduce replaces t's values with their sum over the ranks, or with another reduction, and returns t.
// No gradient flows through it.
//
//	meanLoss := dist.AllReduce(loss.Detach().Clone(), dist.Mean)
func AllReduce(t *ops.Tensor, reduction ...Reduction) *ops.Tensor {
	const op = "dist.AllReduce"
	how := append(slices.Clip(reduction), Sum)[0]
	if requireTensor(op, t); len(reduction) > 1 || how < Sum || how > Min {
		panic(ops.Errorf(op, "takes one of dist.Sum, Mean, Max and Min, got %v", reduction))
	}
	dtype := ops.Float32
	if !t.DType().IsFloat() {
		if dtype = ops.Int64; how == Mean {
			panic(ops.Errorf(op, "needs floats for a mean, got %v", t.DType()))
		}
	}
	g := ranks.Joined()
	if g == nil {
		return t
	}
	staged, kind := collective.Staged(t, dtype), [...]kernels.CollectiveKind{kernels.AllSum, kernels.AllSum, kernels.AllMax, kernels.AllMin}[how]
	collective.InPlace(g, op, "an all-reduce for the "+[...]string{"sum", "mean", "maximum", "minimum"}[how], staged, kind, 0)
	if how == Mean {
		staged.ScaleInPlace(1 / float64(g.Size))
	}
	ops.NoGrad(func() { t.CopyFrom(staged) })
	return t
}

// AllGather returns every rank's t, stacked along a new first axis. No gradient flows through it.
func AllGather(t *ops.Tensor) *ops.Tensor {
	const op = "dist.AllGather"
	requireTensor(op, t)
	all := collective.Staged(t.Unsqueeze(0).Expand(append([]int{Size()}, t.Shape()...)...), t.DType())
	if g := ranks.Joined(); g != nil {
		collective.InPlace(g, op, "an all-gather", all, kernels.AllGather, 0)
	}
	return all
}

// Broadcast gives a tensor, or all the parameters and buffers of a model, the values that they have on rank root.
func Broadcast(model any, root int) {
	const op = "dist.Broadcast"
	if root < 0 || root >= Size() {
		panic(ops.Errorf(op, "needs a root from 0 to %d, got %d", Size()-1, root))
	}
	var tensors []*ops.Tensor
	tree := fields.Walk(op, model)
	for _, n := range tree.Tensors() {
		if n == tree || n.First == nil && (n.Tensor.IsParameter() || buffers.Is(n.Tensor) && !buffers.Expanded(n.Tensor)) {
			tensors = append(tensors, n.Tensor)
		}
	}
	if len(tensors) == 0 {
		panic(ops.Errorf(op, "needs a tensor, or a model with parameters or buffers, got %T", model))
	}
	if g := ranks.Joined(); g != nil {
		collective.Broadcast(g, op, "a tensor or a model", tensors, root)
	}
}

// AverageGradients replaces the gradient of each of a model's parameters with its mean over the ranks. Call it between
// Backward and the optimizer's Step. A rank on which a parameter has no gradient counts as zero.
func AverageGradients(model any) {
	params := slices.DeleteFunc(nn.Params(model), func(p *ops.Tensor) bool { return !p.RequiresGrad() })
	if g := ranks.Joined(); g != nil {
		sum := collective.Sum{Op: "dist.AverageGradients", What: "averaging the gradients", Scale: 1 / float64(g.Size), Lend: true}
		collective.NewReducer(g, params, nil, 0).Sum(sum)
	}
}

func requireTensor(op string, t *ops.Tensor) {
	if t == nil {
		panic(ops.Errorf(op, "needs a tensor, got nil"))
	}
}
