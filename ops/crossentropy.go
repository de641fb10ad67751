package ops

import (
	"cmp"
	"slices"

	"kiln/kernels"
)

// ignoredTarget is PyTorch's ignore_index.
const ignoredTarget = -100

// CrossEntropyOptions are the optional settings of [CrossEntropy].
type CrossEntropyOptions struct {
	// Classes is how many leading logits are real, where the rest are padding. 0 means all.
	Classes int
	// PerTarget returns each target's loss in place of their mean.
	PerTarget bool
	// Smoothing is the share of each target that is spread over all the classes.
	Smoothing float64
	// Weights (classes) multiply each class's term. As in PyTorch, the mean for integer
	// targets then divides by the sum of their weights.
	Weights *Tensor
}

// CrossEntropy returns the mean negative log-probability of integer targets, of
// shape (...), under the softmax of logits, of shape (..., classes). Targets of
// -100 are left out. The loss is float32, and probabilities are never stored.
//
// Targets may instead be probabilities, in the logits' shape. With those, or with
// Smoothing, the log-probabilities are stored.
func CrossEntropy(logits, targets *Tensor, options ...CrossEntropyOptions) *Tensor {
	c := begin("CrossEntropy", logits, targets)
	defer c.end()
	o := option(c, options)
	c.needFloat("the logits", logits)
	last, soft := logits.rank()-1, targets.dtype.IsFloat() && slices.Equal(logits.shape, targets.shape)
	if !soft {
		c.needInts("the targets", targets)
	}
	if last < 0 || !soft && !slices.Equal(logits.shape[:last], targets.shape) {
		c.failf("needs logits of shape (..., classes) and targets of shape (...), got %v and %v", logits.shape, targets.shape)
	}
	classes := cmp.Or(o.Classes, logits.shape[last])
	if classes < 1 || classes > logits.shape[last] {
		c.failf("needs 1 to %d classes for logits of shape %v, got %d", logits.shape[last], logits.shape, classes)
	}
	if soft || o.Smoothing != 0 || o.Weights != nil {
		return c.result(c.generalCrossEntropy(logits, targets, classes, o))
	}
	losses := targetLosses(c.inner(logits), targets, classes)
	if o.PerTarget {
		return c.result(losses)
	}
	counted := c.plain(targets).AddScalar(-ignoredTarget).To(Bool).Sum()
	return c.result(losses.Sum().Div(counted))
}

// targetLosses returns the loss of each integer target, from the fused kernel.
func targetLosses(logits, targets *Tensor, classes int) *Tensor {
	c := begin("CrossEntropy", logits, targets)
	defer c.end()
	rows, site := targets.count(), c.site()
	problem := func(x, labels, logSumExp *Tensor) kernels.CrossEntropy {
		return kernels.CrossEntropy{
			Logits: x.rows(x.rank() - 1), Targets: labels.dense(rows), LogSumExp: logSumExp.dense(rows),
			Classes: classes, Ignore: ignoredTarget, Site: site,
		}
	}
	x, labels := c.contiguous(logits, logits.dtype), c.contiguous(targets, Int64)
	losses, logSumExp := c.empty(Float32, labels.geometry), c.empty(Float32, labels.geometry)
	if rows > 0 {
		p := problem(x, labels, logSumExp)
		p.Loss = losses.dense(rows)
		watchingIndices(func() { backend.CrossEntropy(p) })
	}
	if to := c.target(logits); to != nil {
		x, labels, logSumExp := c.saveOperand(x, logits), c.save(labels), c.save(logSumExp)
		c.backward(func(f *flow) {
			dx := f.empty(x.dtype, x.geometry)
			if rows > 0 {
				backend.CrossEntropyBackward(dx.rows(x.rank()-1), f.grad().To(Float32).Reshape(rows).view(), problem(x, labels, logSumExp))
			}
			f.give(to, dx)
		})
		c.tangent(func(d *tangent) []*Tensor {
			targets := d.value(labels).Unsqueeze(-1)
			slopes := Softmax(d.value(x).Slice(-1, 0, classes).To(Float32), -1).Sub(d.arange(classes).Eq(targets))
			return only(keepWhere(targets.AddScalar(-ignoredTarget).To(Bool), slopes.Mul(d.change(to).Slice(-1, 0, classes))).Sum(-1))
		})
	}
	return c.result(losses)
}

// generalCrossEntropy is CrossEntropy with smoothing, weights, or targets that are probabilities.
func (c *call) generalCrossEntropy(logits, targets *Tensor, classes int, o CrossEntropyOptions) *Tensor {
	if !(o.Smoothing >= 0 && o.Smoothing <= 1) {
		c.failf("needs a Smoothing from 0 to 1, got %g", o.Smoothing)
	}
	weights := c.full(Float32, rowMajor([]int{classes}), 1)
	if o.Weights != nil {
		c.needShape("the weights", o.Weights.present(c.op), classes)
		weights = c.inner(o.Weights).To(Float32)
	}
	logProbabilities := func() *Tensor { return LogSoftmax(c.inner(logits).Slice(-1, 0, classes).To(Float32), -1) }
	spread := o.Smoothing / float64(classes)
	if targets.dtype.IsFloat() {
		shares := c.inner(targets).Slice(-1, 0, classes).To(Float32).Scale(1 - o.Smoothing).AddScalar(spread)
		return meanUnless(o.PerTarget, c.weightedLogs(shares.Mul(weights), logProbabilities()).Sum(-1).Neg())
	}
	losses := targetLosses(c.inner(logits), targets, classes)
	counted := c.plain(targets).AddScalar(-ignoredTarget).To(Bool)
	targetWeights := keepWhere(counted, IndexSelect(weights, 0, keepWhere(counted, c.plain(targets))))
	losses = losses.Mul(targetWeights).Scale(1 - o.Smoothing)
	if o.Smoothing > 0 {
		losses = losses.Sub(keepWhere(counted, c.weightedLogs(weights, logProbabilities()).Sum(-1)).Scale(spread))
	}
	if o.PerTarget {
		return losses
	}
	return losses.Sum().Div(targetWeights.Sum())
}
