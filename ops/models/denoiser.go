package models

import (
	"math"

	"kiln/ops"
)

// checkDenoiserInputs checks the arguments that all denoising networks take. The labels may be nil.
func checkDenoiserInputs(op string, x, t, labels *ops.Tensor, channels, classes int) {
	checkImages(op, "images", x, channels)
	if t == nil {
		panic(ops.Errorf(op, "needs timesteps, got nil"))
	}
	if t.Len() != x.Dim(0) && t.Len() != 1 {
		panic(ops.Errorf(op, "needs a timestep for each of %d images, got %v", x.Dim(0), t.Shape()))
	}
	if labels != nil && classes == 0 {
		panic(ops.Errorf(op, "got labels, but was made without Classes"))
	}
	if labels != nil && (labels.Rank() != 1 || labels.Len() != x.Dim(0)) {
		panic(ops.Errorf(op, "needs a label for each of %d images, got %v", x.Dim(0), labels.Shape()))
	}
}

func checkImages(op, what string, x *ops.Tensor, channels int) {
	if x == nil {
		panic(ops.Errorf(op, "needs %s, got nil", what))
	}
	if x.Rank() != 4 || x.Dim(1) != channels {
		panic(ops.Errorf(op, "needs %s (B, %d, H, W), got %v", what, channels, x.Shape()))
	}
}

// sinusoids is ops.TimestepEmbedding with a longest period of 10,000 and diffusers' two
// variations: frequency i is 10000^(-i/(width/2 - shift)), and the sines may come first.
func sinusoids(t *ops.Tensor, width int, shift float64, sinesFirst bool) *ops.Tensor {
	half := width / 2
	features := ops.TimestepEmbedding(t, width, math.Pow(10000, float64(half)/(float64(half)-shift)))
	if !sinesFirst {
		return features
	}
	return ops.Concat(1, features.Slice(1, half, 2*half), features.Slice(1, 0, half), features.Slice(1, 2*half, width))
}

// toTokens maps images (B, C, H, W) to (B, H·W, C). It copies nothing if they lie channels-last.
func toTokens(images *ops.Tensor) *ops.Tensor {
	return images.Permute(0, 2, 3, 1).Reshape(images.Dim(0), images.Dim(2)*images.Dim(3), images.Dim(1))
}

// fromTokens undoes toTokens, for images of the height and width of like.
func fromTokens(tokens, like *ops.Tensor) *ops.Tensor {
	return tokens.Reshape(tokens.Dim(0), like.Dim(2), like.Dim(3), tokens.Dim(2)).Permute(0, 3, 1, 2)
}

// modulate is x·(1 + scale) + shift.
func modulate(x, shift, scale *ops.Tensor) *ops.Tensor { return x.Mul(scale.AddScalar(1)).Add(shift) }

// attendInHeads is multi-head attention from q (B, T, C) to k and v (B, S, C). It returns (B, T, C).
func attendInHeads(q, k, v *ops.Tensor, heads int, o ops.AttentionOptions) *ops.Tensor {
	return joinHeads(ops.Attention(splitHeads(q, heads), splitHeads(k, heads), splitHeads(v, heads), o))
}
