package models

import (
	"cmp"
	"math"

	"kiln/ops"
)

// Sampling says how each token is chosen. The zero value draws from the model's own distribution.
type Sampling struct {
	// Temperature divides the logits: below 1 is safer, above 1 wilder. 0 means 1.
	Temperature float64
	// TopK draws among this many likeliest tokens only; 1 is greedy. 0 means all.
	TopK int
	// TopP then keeps the fewest likeliest tokens whose probabilities add up to this much. 0 means 1.
	TopP float64
}

func (s Sampling) isValid() bool {
	return s.Temperature >= 0 && s.Temperature <= math.MaxFloat32 && s.TopK >= 0 && s.TopP >= 0 && s.TopP <= 1
}

// choose draws a token for each row of logits (B, Vocab), on the device and with no wait.
// It returns the tokens (B, 1) and their scores, which are finite unless the logits were unusable.
func (s Sampling) choose(logits *ops.Tensor) (tokens, scores *ops.Tensor) {
	const tiny = 1e-20 // in float32 it is still above 0, and its inverse is finite
	temperature, vocab := max(cmp.Or(s.Temperature, 1), tiny), logits.Dim(1)
	count, nucleus := min(cmp.Or(s.TopK, vocab), vocab), s.TopP > 0 && s.TopP < 1
	var candidates *ops.Tensor
	if scores = logits.To(ops.Float32); count > 1 {
		if count < vocab || nucleus {
			scores, candidates = scores.TopK(count, 1)
		}
		if nucleus {
			p := ops.Softmax(scores.Sub(scores.Slice(1, 0, 1)).Scale(1/temperature), 1)
			likelier := p.CumSum(1).Sub(p)
			inside := likelier.Lt(ops.Scalar(max(s.TopP, tiny)))
			scores = scores.Add(inside.Log()) // -Inf outside the nucleus
		}
		// The largest of the logits plus Gumbel noise is a draw from their softmax.
		scores = scores.Sub(ops.RandLike(scores).Clamp(1e-12, 1).Log().Neg().Log().Scale(temperature))
	}
	tokens = scores.ArgMax(1).Unsqueeze(1)
	if scores = ops.Gather(scores, 1, tokens); candidates != nil {
		tokens = ops.Gather(candidates, 1, tokens)
	}
	return tokens, scores
}
