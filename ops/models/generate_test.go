package models

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"kiln/ops"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
)

func tinyLlama() *Llama {
	l := NewLlama(LlamaConfig{Vocab: 31, Context: 16, Layers: 2, Width: 16, Heads: 4, KeyHeads: 2})
	for _, p := range nn.Params(l) {
		p.Detach().CopyFrom(ops.RandnLike(p).Scale(0.4))
	}
	return l
}

// lookingAhead makes the CPU generate as a GPU does.
func lookingAhead(t *testing.T, tokens int) {
	usual := lookahead
	t.Cleanup(func() { lookahead = usual })
	lookahead = func() int { return tokens }
}

// fixed is a model whose probabilities are always the same.
func fixed(probabilities ...float32) Generator {
	logits := ops.New(probabilities, 1, 1, len(probabilities)).Log()
	return Generator{Forward: func(*ops.Tensor, *KVCache) *ops.Tensor { return logits }, Context: 2}
}

func TestSamplingDrawsTheRightShares(t *testing.T) {
	expect.Precision(t, ops.FP32)
	const draws = 20_000
	logits := ops.New([]float32{0.1, 0.4, 0, 0.2, 0.3}).Log().Expand(draws, 5)
	for sampling, want := range map[Sampling][]float64{
		{}:                             {0.1, 0.4, 0, 0.2, 0.3},
		{Temperature: 0.5}:             {1.0 / 30, 16.0 / 30, 0, 4.0 / 30, 9.0 / 30},
		{Temperature: 1e-300}:          {0, 1, 0, 0, 0},
		{TopK: 2}:                      {0, 4.0 / 7, 0, 0, 3.0 / 7},
		{TopP: 0.75}:                   {0, 4.0 / 9, 0, 2.0 / 9, 3.0 / 9},
		{TopP: 1e-300}:                 {0, 1, 0, 0, 0},
		{TopP: 0.75, TopK: 3}:          {0, 4.0 / 7, 0, 0, 3.0 / 7},
		{TopP: 0.75, Temperature: 0.5}: {0, 16.0 / 25, 0, 0, 9.0 / 25},
	} {
		tokens, _ := sampling.choose(logits)
		for token, count := range tokens.To(ops.Float32).Histogram(0, 5, 5) {
			if share := float64(count) / draws; math.Abs(share-want[token]) > 0.015 || want[token] == 0 && count > 0 {
				t.Errorf("%+v draws %d with a share of %v, want %v", sampling, token, share, want[token])
			}
		}
	}
}

func TestTopPKeepsNoTokenBeyondItsShare(t *testing.T) {
	tokens, _ := Sampling{TopP: 0.5}.choose(ops.Zeros(200, 4))
	expect.Equal(t, "how many of four equal tokens are drawn", len(slices.Compact(slices.Sorted(slices.Values(tokens.Ints())))), "2")
}

func TestLookingAheadChangesNothing(t *testing.T) {
	expect.Precision(t, ops.FP32)
	llama := tinyLlama()
	uncached := Generator{Forward: func(tokens *ops.Tensor, _ *KVCache) *ops.Tensor { return llama.Forward(tokens) }, Context: 16}
	run := func(g Generator, ahead int) string {
		lookingAhead(t, ahead)
		ops.Seed(3)
		var tokens []int
		for token := range g.Generate([]int{1, 2, 3}, math.MaxInt, Sampling{TopP: 0.9}) {
			if tokens = append(tokens, token); len(tokens) == 45 {
				break
			}
		}
		return fmt.Sprint(tokens, ops.Rand(1).Item())
	}
	want := run(uncached, 7)
	for _, ahead := range []int{1, 5, 16} {
		expect.Equal(t, "the tokens and the next random number", run(llama.generator(nil), ahead), want)
	}
}

func TestEveryStepHasTheSameOpsAndShapes(t *testing.T) {
	for _, g := range []Generator{tinyLlama().generator(nil), referenceGPT2().generator(nil)} {
		lookingAhead(t, 1)
		var steps []string
		var step string
		stop := ops.Watch(func(e ops.OpEvent) {
			step += e.Op
			for _, input := range e.Inputs {
				step += fmt.Sprint(input.Shape())
			}
		})
		for range g.Generate([]int{1, 2}, 9, Sampling{TopK: 5, TopP: 0.9}) {
			steps, step = append(steps, step), ""
		}
		stop()
		expect.Equal(t, "the kinds of step after the prompt's", len(slices.Compact(steps[1:])), "1")
	}
}

func TestEditsHoldInGeneration(t *testing.T) {
	expect.Precision(t, ops.FP32)
	llama, gpt := tinyLlama(), referenceGPT2()
	for _, c := range []struct {
		model     nn.Layer
		generator Generator
		attention string
	}{{llama, llama.generator(nil), "model.layers.0.self_attn"}, {gpt, gpt.generator(nil), "blocks.0"}} {
		run := func(g Generator, edits ...nn.Edit) (tokens []int) {
			nn.Intervene(c.model, func() { tokens = slices.Collect(g.Generate([]int{1, 2, 3}, 9, Sampling{TopK: 1})) }, edits...)
			return tokens
		}
		uncached := Generator{Forward: func(tokens *ops.Tensor, _ *KVCache) *ops.Tensor { return c.model.Forward(tokens) }}
		edit := nn.EditOutput(c.attention+":values", func(v *ops.Tensor) *ops.Tensor { return v.Scale(-9) }).At(2, 1)
		edited := run(c.generator, edit)
		if expect.Equal(t, "the edited tokens with a cache", edited, fmt.Sprint(run(uncached, edit))); slices.Equal(edited, run(c.generator)) {
			t.Errorf("the edit of %s changed nothing", c.attention)
		}
		recording := nn.Record(c.model, func() { run(c.generator) }, c.attention)
		expect.Equal(t, "the keys that the last step saw", recording.Attention(c.attention+"#9").Dim(3), "11")
		force := nn.EditOutput(":output", func(logits *ops.Tensor) *ops.Tensor { return logits.Set(1e9, 0, 0, 7) })
		expect.Equal(t, "the token forced at step 4", run(c.generator, force.AtSteps(4))[4], "7")
	}
}

func TestACacheOfYourOwn(t *testing.T) {
	expect.Precision(t, ops.FP32)
	embed, positions, attention := nn.NewEmbedding(9, 8), nn.NewEmbedding(40, 8), nn.NewSelfAttention(8, 2, nn.Causal())
	forward := func(tokens *ops.Tensor, cache *KVCache) *ops.Tensor {
		x := embed.Forward(tokens).Add(positions.Forward(cache.Positions(tokens.Dim(1))))
		return cache.SelfAttend(attention, cache.SelfAttend(attention, x))
	}
	var cache KVCache
	var parts []*ops.Tensor
	tokens := ops.RandInt(0, 9, 3, 30)
	for _, part := range tokens.Split(1, 2, 1, 1, 1, 20, 5) { // which outgrows the cache twice
		parts = append(parts, cache.Extend(part, forward))
	}
	expect.Close(t, "the output in parts", ops.Concat(1, parts...), forward(tokens, nil), 1e-5)
	expect.Panic(t, "holds a batch of 3", func() { cache.Extend(ops.NewInts([]int{1}, 1, 1), forward) })
	expect.Panic(t, "only inside Extend", func() { forward(tokens.Slice(1, 0, 1), &cache) })
	expect.Panic(t, "attended 0 times", func() { cache.Extend(tokens, func(x *ops.Tensor, _ *KVCache) *ops.Tensor { return x }) })
	expect.Equal(t, "the length after the failures", cache.Len(), "30")
}

func TestGenerateRefusesMisuse(t *testing.T) {
	nan := float32(math.NaN())
	for _, sampling := range []Sampling{{}, {TopK: 1}, {TopK: 2}, {TopP: 0.5}} {
		for _, g := range []Generator{fixed(0.5, 0.3, nan, 0.2), fixed(0, 0, 0)} {
			expect.Panic(t, "the logits of step 0", func() { _ = slices.Collect(g.Generate([]int{0}, 1, sampling)) })
		}
	}
	expect.Panic(t, "a TopP from 0 to 1", func() { fixed(1).Generate([]int{0}, 1, Sampling{TopP: 90}) })
	expect.Panic(t, "with a Tokenizer", func() { fixed(1).Complete("a", 1, Sampling{}) })
	expect.Panic(t, "with a Forward", func() { Generator{}.Generate([]int{0}, 1, Sampling{}) })
}

func TestStreamStopsAtAnEndToken(t *testing.T) {
	g := fixed(0, 1)
	g.Tokenizer = CharTokenizer("ab")
	expect.Equal(t, "the text", g.Complete("a", 3, Sampling{}), "bbb")
	g.EndTokens = []int{1}
	expect.Equal(t, "the text with an end token", g.Complete("a", 3, Sampling{}), "")
}
