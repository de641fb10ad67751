package models

import (
	"fmt"

	"kiln/ops"
	"kiln/ops/nn"
)

// WordAttention is where a picture's pixels attended to each word of its prompt.
// plot.WordAttention draws it over the picture.
type WordAttention struct {
	Image *ops.Tensor // (1, C, H, W)
	Words []string
	// Maps is (words, h, w), at the size of the latents: the cross-attention weights of each
	// word's tokens, summed, and averaged over heads, layers and steps.
	Maps *ops.Tensor
	// ByStep is (steps, words, h, w), the same before the last average.
	ByStep *ops.Tensor
}

// String describes the maps.
func (w WordAttention) String() string {
	return fmt.Sprintf("attention to %q; plot.WordAttention draws it", w.Words)
}

// WordAttention draws one picture, and keeps the cross-attention of each word (Tang et al., 2022).
func (p *Pipeline) WordAttention(prompt string) WordAttention {
	const op = "Pipeline.WordAttention"
	if p.TextEncoder == nil || p.batchSize(op, []string{prompt}) != 1 {
		panic(ops.Errorf(op, "needs a pipeline with a text encoder, set to draw one picture"))
	}
	words, membership := p.wordTokens(prompt)
	if len(words) == 0 {
		panic(ops.Errorf(op, "needs a prompt with a word, got %q", prompt))
	}
	model, noise, options := p.prepare(op, []string{prompt})
	height, width := noise.Dim(2), noise.Dim(3)

	var sums []*ops.Tensor // by step
	var counts []float32
	keep := nn.EditOutput("**.attn2:weights", func(weights *ops.Tensor) *ops.Tensor {
		byPixel := weights.Select(0, 0).To(ops.Float32).Mean(0) // the prompt's half of the batch
		rows, columns := p.UNet.levelSize(height, width, byPixel.Dim(0))
		byWord := byPixel.T().Mul(membership.Unsqueeze(2)).Sum(1) // not a product, which BF16 would round
		maps := ops.ResizeBilinear(byWord.Reshape(1, len(words), rows, columns), height, width)
		if step := nn.Step(); step == len(sums) {
			sums, counts = append(sums, maps), append(counts, 1)
		} else {
			sums[step], counts[step] = sums[step].Add(maps), counts[step]+1
		}
		return weights
	})
	result := WordAttention{Words: words}
	nn.Intervene(p.UNet, func() { result.Image = p.Scheduler.Sample(model, noise, p.steps(), options...).Clamp(-1, 1) }, keep)
	result.ByStep = ops.Concat(0, sums...).Div(ops.New(counts, len(counts), 1, 1, 1))
	result.Maps = result.ByStep.Mean(0)
	return result
}

// wordTokens returns the words of a prompt that the encoder reads, and (words, tokens), which is 1 at each word's own.
func (p *Pipeline) wordTokens(prompt string) (words []string, membership *ops.Tensor) {
	var ones []float32
	length, position := p.Tokenizer.length, 1 // after the start token
	for _, word := range p.Tokenizer.Words(prompt) {
		if position >= length-1 {
			break
		}
		row := make([]float32, length)
		for end := min(position+len(word.Tokens), length-1); position < end; position++ {
			row[position] = 1
		}
		words, ones = append(words, word.Text), append(ones, row...)
	}
	return words, ops.New(ones, len(words), length)
}

// levelSize returns the size of the level that has so many pixels, for an input of the given size.
func (u *UNet2D) levelSize(height, width, pixels int) (rows, columns int) {
	padding := 1
	if u.Config.PadAfter {
		padding = 0
	}
	for rows, columns = height, width; rows*columns > pixels; {
		rows, columns = (rows+padding)/2, (columns+padding)/2
	}
	return rows, columns
}
