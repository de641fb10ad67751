package models

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"kiln/internal/interrupt"
	"kiln/internal/layerhook"
	"kiln/ops"
	"kiln/ops/internal/layer"
)

// A Generator continues texts with any language model. GPT2 and Llama have its methods themselves.
//
//	writer := models.Generator{Forward: net.Forward, Context: 64, Tokenizer: tokenizer}
//	writer.Complete("The ", 100, models.Sampling{TopP: 0.9})
type Generator struct {
	// Forward maps tokens (1, T), which follow those in cache, to logits (1, T, Vocab), of which
	// only the last are used. A model that never attends through the cache gets the whole text each time.
	Forward func(tokens *ops.Tensor, cache *KVCache) *ops.Tensor
	// Context is the most tokens that the model takes, or 0 for no limit.
	Context int
	// Tokenizer is needed only for text.
	Tokenizer *Tokenizer
	// EndTokens end a text, as the Tokenizer's end-of-text token does.
	EndTokens []int
}

// Generate yields n tokens that continue prompt, as they are chosen. When the
// Context is full, the model goes on from the latest three quarters of it.
func (g Generator) Generate(prompt []int, n int, sampling Sampling) iter.Seq[int] {
	const op = "models.Generate"
	switch {
	case g.Forward == nil || g.Context < 0:
		panic(ops.Errorf(op, "needs a Generator with a Forward, and a Context of at least 0"))
	case len(prompt) == 0:
		panic(ops.Errorf(op, "needs a prompt of at least one token"))
	case n < 0 || !sampling.isValid():
		panic(ops.Errorf(op, "needs a count, Temperature and TopK of at least 0, and a TopP from 0 to 1, got %d and %+v", n, sampling))
	}
	g.Context = cmp.Or(g.Context, maxSize)
	prompt = slices.Clone(prompt[max(0, len(prompt)-g.Context):])
	return func(yield func(int) bool) {
		run := newGeneration(g, prompt, n, sampling)
		for run.step < n {
			for _, token := range run.advance(min(n-run.step, lookahead())) {
				if !yield(token) {
					return
				}
			}
		}
	}
}

// lookahead returns how many tokens to choose before the host waits to read them.
// While layers are recorded or edited it is one, so that no step runs that the caller did not ask for.
var lookahead = func() int {
	if ops.Device() == "cpu" || layerhook.Active() {
		return 1
	}
	return 32
}

// A generation is one run of Generate.
type generation struct {
	Generator
	sampling Sampling
	// modes has a random stream of the run's own, so that how far it looks ahead changes no later draw.
	modes ops.Modes
	text  []int // all that is in the context
	cache KVCache
	step  int

	// next reads input, and writes one element each of token and score.
	input, token, score *ops.Tensor
}

func newGeneration(g Generator, prompt []int, n int, sampling Sampling) *generation {
	const likelyEnough = 2048 // tokens; the cache grows if the caller takes more
	run := &generation{Generator: g, sampling: sampling, text: slices.Clone(prompt), modes: ops.CurrentModes()}
	if sampling.TopK != 1 {
		run.modes.Seed, run.modes.Counter = uint64(ops.RandInt(0, 1<<32, 1).Ints()[0]), 0
	}
	run.cache.reserve(min(g.Context, len(prompt)+min(n, likelyEnough)))
	return run
}

// advance chooses at least one token, and at most limit.
func (g *generation) advance(limit int) []int {
	if len(g.text) > g.Context {
		g.text, g.cache.length = g.text[len(g.text)-(g.Context-g.Context/4):], 0
	}
	if len(g.cache.layers) == 0 {
		g.cache.length = 0
	}
	unseen, count, next := g.text[g.cache.length:], 1, g.next
	if g.cache.length > 0 {
		count, next = min(limit, g.Context+1-len(g.text)), ops.Capture(g.next).Run
	}
	tokens, scores := ops.NewInts(make([]int, count), 1, count), ops.Zeros(1, count)
	g.input = ops.NewInts(unseen, 1, len(unseen))
	ops.WithModes(g.modes, func() {
		for i := range count {
			interrupt.Poll()
			g.token, g.score = tokens.Slice(1, i, i+1), scores.Slice(1, i, i+1)
			next()
			g.input, g.step = g.token, g.step+1
		}
		g.modes = ops.CurrentModes()
	})
	for i, score := range scores.Floats() {
		if math.IsNaN(float64(score)) || math.IsInf(float64(score), 0) {
			panic(ops.Errorf("models.Generate", "the logits of step %d hold NaN or +Inf, or are all -Inf; nn.DetectNaN finds the layer", g.step-count+i))
		}
	}
	chosen := tokens.Ints()
	g.text = append(g.text, chosen...)
	return chosen
}

func (g *generation) next() *ops.Tensor {
	defer layer.AtStep(g.step)()
	logits := g.cache.Extend(g.input, g.Forward)
	if logits == nil || logits.Rank() != 3 || logits.Dim(0) != 1 || logits.Len() == 0 {
		panic(ops.Errorf("models.Generate", "needs logits (1, T, Vocab) from Forward, got %v", logits))
	}
	token, score := g.sampling.choose(logits.Detach().Select(1, -1))
	g.token.CopyFrom(token)
	g.score.CopyFrom(score)
	return nil
}

// Stream is Generate for text. It yields whole characters only, and ends early at an end token.
func (g Generator) Stream(prompt string, n int, sampling Sampling) iter.Seq[string] {
	if g.Tokenizer == nil {
		panic(ops.Errorf("models.Stream", "needs a Generator with a Tokenizer; Generate takes tokens"))
	}
	tokens := g.Generate(g.Tokenizer.prompt(prompt), n, sampling)
	return func(yield func(string) bool) {
		pending := ""
		for token := range tokens {
			if token == g.Tokenizer.endOfText || slices.Contains(g.EndTokens, token) {
				break
			}
			if token >= g.Tokenizer.Len() { // a row that only pads the model's table
				continue
			}
			var whole string
			whole, pending = splitUnfinished(pending + g.Tokenizer.pieces[token])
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
func (g Generator) Complete(prompt string, n int, sampling Sampling) string {
	return strings.Join(slices.Collect(g.Stream(prompt, n, sampling)), "")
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
