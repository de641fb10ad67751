package ops

import (
	"math"
	"slices"
)

// LossOptions are the optional settings of [L1], [Huber] and [KLDiv].
type LossOptions struct {
	// PerTarget returns each target's loss in place of their mean.
	PerTarget bool
}

// lossOperands checks that a prediction and a target have one shape, and returns them as float32 temporaries.
// They do not broadcast, as that is nearly always a mistake in a loss.
func (c *call) lossOperands(prediction, target *Tensor) (_, _ *Tensor) {
	if !slices.Equal(prediction.shape, target.shape) {
		c.failf("needs a prediction and a target of one shape, got %v and %v", prediction.shape, target.shape)
	}
	return c.inner(prediction).To(Float32), c.inner(target).To(Float32)
}

func meanUnless(perTarget bool, losses *Tensor) *Tensor {
	if perTarget {
		return losses
	}
	return losses.Mean()
}

// MSE returns the mean squared difference of two tensors of one shape, as float32.
// They do not broadcast, as that is nearly always a mistake in a loss.
func MSE(prediction, target *Tensor) *Tensor {
	c := begin("MSE", prediction, target)
	defer c.end()
	x, y := c.lossOperands(prediction, target)
	return c.result(x.Sub(y).sumSquares(1 / float64(x.count())))
}

// L1 returns the mean absolute difference of two tensors of one shape, as float32.
func L1(prediction, target *Tensor, options ...LossOptions) *Tensor {
	c := begin("L1", prediction, target)
	defer c.end()
	x, y := c.lossOperands(prediction, target)
	return c.result(meanUnless(option(c, options).PerTarget, x.Sub(y).Abs()))
}

// Huber is half of [MSE] for differences up to delta, and grows as delta times [L1] beyond.
// PyTorch's default delta is 1, at which it is also its smooth L1 loss.
func Huber(prediction, target *Tensor, delta float64, options ...LossOptions) *Tensor {
	c := begin("Huber", prediction, target)
	defer c.end()
	if !(delta > 0) {
		c.failf("needs a positive delta, got %g", delta)
	}
	x, y := c.lossOperands(prediction, target)
	difference := x.Sub(y)
	slope := difference.Clamp(-delta, delta)
	return c.result(meanUnless(option(c, options).PerTarget, slope.Mul(difference.Sub(slope.Scale(0.5)))))
}

// KLDiv returns the mean divergence KL(target ‖ prediction) between distributions along the last axis.
// As in PyTorch the prediction is log-probabilities and the target probabilities. For a
// matrix this is its reduction "batchmean".
func KLDiv(logProbabilities, target *Tensor, options ...LossOptions) *Tensor {
	c := begin("KLDiv", logProbabilities, target)
	defer c.end()
	logQ, p := c.lossOperands(logProbabilities, target)
	logP := Where(p.To(Bool), p, c.scalar(1)).Log()
	return c.result(meanUnless(option(c, options).PerTarget, p.Mul(logP).Sub(c.weightedLogs(p, logQ)).Sum(-1)))
}

// weightedLogs returns p·log, and takes 0·log(0) as 0.
func (c *call) weightedLogs(p, log *Tensor) *Tensor {
	return p.Mul(keepWhere(p.Or(log.Ne(c.scalar(math.Inf(-1)))), log))
}

// BCEOptions are the optional settings of [BCEWithLogits].
type BCEOptions struct {
	// PerTarget returns each target's loss in place of their mean.
	PerTarget bool
	// PositiveWeights, which broadcast to the logits, multiply the loss of targets of 1.
	PositiveWeights *Tensor
}

// BCEWithLogits returns the mean binary cross-entropy of targets, from 0 to 1, under the Sigmoid of
// logits of the same shape. It is float32, and accurate for logits of any size.
func BCEWithLogits(logits, targets *Tensor, options ...BCEOptions) *Tensor {
	c := begin("BCEWithLogits", logits, targets)
	defer c.end()
	o := option(c, options)
	x, y := c.lossOperands(logits, targets)
	positive := c.weightedLogs(y, LogSigmoid(x))
	if w := o.PositiveWeights; w != nil {
		if !broadcastsTo(w.present(c.op).shape, logits.shape) {
			c.failf("the weights' shape %v does not broadcast to the logits' %v", w.shape, logits.shape)
		}
		positive = positive.Mul(w)
	}
	return c.result(meanUnless(o.PerTarget, positive.Add(c.weightedLogs(y.Neg().AddScalar(1), LogSigmoid(x.Neg()))).Neg()))
}
