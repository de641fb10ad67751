package models

import (
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"kiln/ops"
	"kiln/ops/internal/layer"
)

// Sampling says how GPT-2 chooses each token. The zero value draws from the
// model's own distribution.
type Sampling struct {
	// Temperature divides the logits: below 1 is safer, above 1 wilder. 0 means 1.
	Temperature float64
	// TopK draws among this many likeliest tokens only; 1 is greedy. 0 means all.
	TopK int
}

// Generate yields n tokens that continue prompt, each as soon as it is chosen.
// Keys and values are cached, so a token costs one position's work. When the
// Context is full, the model goes on from the latest three quarters of it.
func (g *GPT2) Generate(prompt []int, n int, sampling Sampling) iter.Seq[int] {
	const op = "GPT2.Generate"
	if len(prompt) == 0 {
		panic(ops.Errorf(op, "needs a prompt of at least one token"))
	}
	if !(sampling.Temperature >= 0) || sampling.TopK < 0 || n < 0 {
		panic(ops.Errorf(op, "needs a count, Temperature and TopK of at least 0, got %d and %+v", n, sampling))
	}
	prompt = slices.Clone(prompt)
	return func(yield func(int) bool) {
		context := g.Config.Context
		text := slices.Clone(prompt[max(0, len(prompt)-context):])
		cache := newKVCache(len(g.Blocks), min(context, len(text)+min(n, context)))
		defer cache.discard()
		for range n {
			if len(text) > context {
				text, cache.filled = text[len(text)-(context-context/4):], 0
			}
			var token int
			layer.Infer(func() { token = g.next(text[cache.filled:], cache, sampling) })
			text, cache.filled = append(text, token), len(text)
			if !yield(token) {
				return
			}
		}
	}
}

// Stream is Generate for text, with the model's Tokenizer. It yields whole
// characters only, and ends early at GPT-2's end-of-text token.
func (g *GPT2) Stream(prompt string, n int, sampling Sampling) iter.Seq[string] {
	tokenizer := g.Tokenizer()
	ids := tokenizer.Encode(prompt)
	if len(ids) == 0 {
		ids = []int{max(tokenizer.EndOfText(), 0)}
	}
	tokens := g.Generate(ids, n, sampling)
	return func(yield func(string) bool) {
		pending := ""
		for token := range tokens {
			if token == tokenizer.EndOfText() {
				break
			}
			var whole string
			whole, pending = splitUnfinished(pending + tokenizer.Decode([]int{token}))
			if whole != "" && !yield(strings.ToValidUTF8(whole, "\uFFFD")) {
				return
			}
		}
		if pending != "" {
			yield("\uFFFD")
		}
	}
}

// Complete returns all that Stream yields, without the prompt.
func (g *GPT2) Complete(prompt string, n int, sampling Sampling) string {
	return strings.Join(slices.Collect(g.Stream(prompt, n, sampling)), "")
}

// Tokenizer returns the tokenizer of the model's Alphabet, or else GPT-2's own.
func (g *GPT2) Tokenizer() *Tokenizer {
	if g.Config.Alphabet != "" {
		return characterTokenizer([]rune(g.Config.Alphabet))
	}
	if g.Config.Vocab != gpt2Vocab {
		panic(ops.Errorf("GPT2.Tokenizer", "the model has %d tokens, not GPT-2's %d, and no Alphabet in its Config; "+
			"use Generate, which takes tokens", g.Config.Vocab, gpt2Vocab))
	}
	return GPT2Tokenizer()
}

// splitUnfinished cuts off the first bytes of a character whose last have yet to come.
func splitUnfinished(text string) (whole, rest string) {
	for i := len(text) - 1; i >= max(0, len(text)-utf8.UTFMax); i-- {
		if utf8.RuneStart(text[i]) && !utf8.FullRuneInString(text[i:]) {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// next chooses the successor of tokens, which follow those in cache.
func (g *GPT2) next(tokens []int, cache *kvCache, sampling Sampling) int {
	var tmp layer.Temps
	defer tmp.Discard()
	features := tmp.Keep(g.features(tmp.Keep(ops.NewInts(tokens, 1, len(tokens))), cache))
	logits := tmp.Keep(ops.Linear(tmp.Keep(features.Select(1, len(tokens)-1)), g.WTE, nil))
	logits = tmp.Keep(tmp.Keep(logits.Slice(1, 0, g.Config.Vocab)).To(ops.Float32))
	if sampling.TopK == 1 {
		return tmp.Keep(logits.ArgMax(1)).Ints()[0]
	}
	var candidates *ops.Tensor
	if sampling.TopK > 0 && sampling.TopK < g.Config.Vocab {
		logits, candidates = logits.TopK(sampling.TopK, 1)
		defer ops.Discard(logits, candidates)
	}
	if sampling.Temperature > 0 {
		logits = tmp.Keep(logits.Scale(1 / max(sampling.Temperature, 1e-20)))
	}
	choice := tmp.Keep(ops.Multinomial(tmp.Keep(ops.Softmax(logits, 1)), 1, true))
	if candidates != nil {
		choice = tmp.Keep(ops.Gather(candidates, 1, choice))
	}
	return choice.Ints()[0]
}

// A kvCache holds the keys and values of the positions that a model has seen.
// Nil is no cache.
type kvCache struct {
	filled, capacity int
	layers           []layerCache
}

type layerCache struct {
	*kvCache
	stored *ops.Tensor // (2, B, heads, capacity, D), made on first use
}

func newKVCache(layers, capacity int) *kvCache {
	c := &kvCache{capacity: capacity}
	c.layers = slices.Repeat([]layerCache{{kvCache: c}}, layers)
	return c
}

func (c *kvCache) length() int {
	if c == nil {
		return 0
	}
	return c.filled
}

func (c *kvCache) layer(i int) *layerCache {
	if c == nil {
		return nil
	}
	return &c.layers[i]
}

func (c *kvCache) discard() {
	for _, l := range c.layers {
		ops.Discard(l.stored)
	}
}

// attend is causal self-attention of qkv (B, T, 3C) to itself and to what is cached.
func (c *layerCache) attend(qkv *ops.Tensor, heads int) *ops.Tensor {
	if c == nil {
		return ops.SelfAttention(qkv, heads, ops.AttentionOptions{Causal: true})
	}
	var tmp layer.Temps
	defer tmp.Discard()
	b, t, d := qkv.Dim(0), qkv.Dim(1), qkv.Dim(2)/3/heads
	parts := tmp.Keep(tmp.Keep(qkv.Reshape(b, t, 3, heads, d)).Permute(2, 0, 3, 1, 4))
	if c.stored == nil {
		c.stored = tmp.Keep(ops.Zeros(2, b, heads, c.capacity, d)).To(qkv.DType())
	}
	tmp.Keep(c.stored.Slice(3, c.filled, c.filled+t)).CopyFrom(tmp.Keep(parts.Slice(0, 1, 3)))
	seen := tmp.Keep(c.stored.Slice(3, 0, c.filled+t))
	q, k, v := tmp.Keep(parts.Select(0, 0)), tmp.Keep(seen.Select(0, 0)), tmp.Keep(seen.Select(0, 1))
	mixed := tmp.Keep(ops.Attention(q, k, v, ops.AttentionOptions{Causal: true, Offset: c.filled}))
	return tmp.Keep(mixed.Transpose(1, 2)).Reshape(b, t, heads*d)
}
