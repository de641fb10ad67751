package models

import (
	"cmp"
	"fmt"
	"math"
	"unicode/utf8"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/temps"
	"kiln/ops/internal/weights"
	"kiln/ops/nn"
)

// GPT2Config is the shape of a GPT-2. The zero value is the one of 124 million parameters.
type GPT2Config struct {
	// Context is the longest sequence (1024).
	Context int
	// Vocab is the number of tokens (50257, or the length of Alphabet).
	Vocab int
	// PaddedVocab is the number of rows in the token table, of which those past
	// Vocab are never predicted (Vocab rounded up to a multiple of 128, which is faster).
	PaddedVocab int
	// Layers is the number of blocks (12).
	Layers int
	// Width is the number of features (768), and Heads of attention heads (one for every 64).
	Width, Heads int
	// Hidden is the number of features inside each MLP (4 times Width).
	Hidden int
	// Dropout is the share dropped from the embeddings and each residual branch in training (0).
	// It may be changed at any time.
	Dropout float64
	// Eps is what the norms add to the variance (1e-5).
	Eps float64
	// Alphabet makes the model one of characters: token i is its character i.
	// Without one the tokens are GPT-2's own.
	Alphabet string
}

func (c GPT2Config) withDefaults() (GPT2Config, error) {
	characters := utf8.RuneCountInString(c.Alphabet)
	c.Context, c.Layers, c.Width = cmp.Or(c.Context, 1024), cmp.Or(c.Layers, 12), cmp.Or(c.Width, 768)
	c.Vocab, c.Heads = cmp.Or(c.Vocab, characters, gpt2Vocab), cmp.Or(c.Heads, max(c.Width/64, 1))
	c.PaddedVocab, c.Eps = cmp.Or(c.PaddedVocab, (c.Vocab+127)/128*128), cmp.Or(c.Eps, 1e-5)
	c.Hidden = cmp.Or(c.Hidden, min(4*c.Width, maxSize))
	switch {
	case !sizesValid(c.Hidden, c.Context, c.Vocab, c.PaddedVocab, c.Layers, c.Width, c.Heads):
		return c, fmt.Errorf("needs sizes from 1 to %d, got %+v", maxSize, c)
	case c.Width%c.Heads != 0:
		return c, fmt.Errorf("cannot split a Width of %d into %d equal Heads", c.Width, c.Heads)
	case c.PaddedVocab < c.Vocab:
		return c, fmt.Errorf("needs a PaddedVocab of at least the Vocab, %d, got %d", c.Vocab, c.PaddedVocab)
	case characters > 0 && characters != c.Vocab:
		return c, fmt.Errorf("has an Alphabet of %d characters for a Vocab of %d", characters, c.Vocab)
	case !(c.Dropout >= 0 && c.Dropout < 1 && c.Eps > 0):
		return c, fmt.Errorf("needs a Dropout of at least 0 and below 1, and a positive Eps, got %v and %v", c.Dropout, c.Eps)
	}
	return c, nil
}

func (c GPT2Config) values() float64 {
	w, hidden := float64(c.Width), float64(c.Hidden)
	block := 4*w + dense(w, 3*w) + dense(w, w) + dense(w, hidden) + dense(hidden, w)
	return float64(c.PaddedVocab+c.Context)*w + float64(c.Layers)*block + 2*w
}

// GPT2 is OpenAI's language model, whose token table is also its output layer.
// Its parameters have the names of llm.c and of the PyTorch model in bench/peer.
type GPT2 struct {
	Config GPT2Config
	WTE    *ops.Tensor // (PaddedVocab, Width), the tokens
	WPE    *ops.Tensor // (Context, Width), the positions
	Blocks []*GPT2Block
	LNF    *nn.LayerNorm

	text textSettings
}

// A GPT2Block is causal self-attention and then an MLP, each a residual
// branch that starts with a norm.
type GPT2Block struct {
	LN1     *nn.LayerNorm
	QKV     *nn.Linear
	AttProj *nn.Linear `nn:"attproj"`
	LN2     *nn.LayerNorm
	FC      *nn.Linear
	FCProj  *nn.Linear `nn:"fcproj"`

	heads int
}

// NewGPT2 returns an untrained model, initialised as GPT-2 was: normal weights
// of deviation 0.02, less on the layers that end a residual branch, and zero biases.
func NewGPT2(config GPT2Config) *GPT2 {
	const deviation = 0.02
	c := complete("models.NewGPT2", config)
	normal := weights.Normal
	linear := func(deviation float64, in, out int) *nn.Linear {
		return &nn.Linear{Weight: normal(deviation, out, in), Bias: ops.Zeros(out).RequireGrad()}
	}
	w, eps, residual := c.Width, nn.Eps(c.Eps), deviation/math.Sqrt(2*float64(c.Layers))
	g := &GPT2{Config: c, WTE: normal(deviation, c.PaddedVocab, w), WPE: normal(deviation, c.Context, w), LNF: nn.NewLayerNorm(w, eps)}
	for range c.Layers {
		g.Blocks = append(g.Blocks, &GPT2Block{
			nn.NewLayerNorm(w, eps), linear(deviation, w, 3*w), linear(residual, w, w),
			nn.NewLayerNorm(w, eps), linear(deviation, w, c.Hidden), linear(residual, c.Hidden, w),
			c.Heads,
		})
	}
	return g
}

// Forward maps integer tokens (B, T) to the logits of each one's successor, (B, T, Vocab).
func (g *GPT2) Forward(tokens *ops.Tensor) *ops.Tensor {
	return layer.Call(g, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		return tmp.Keep(ops.Linear(tmp.Keep(g.features(tokens, nil)), g.WTE, nil)).Slice(2, 0, g.Config.Vocab)
	}, &tokens)
}

// ForwardCached is Forward of tokens that follow those in cache, and gives only the last one's logits, (B, 1, Vocab).
func (g *GPT2) ForwardCached(tokens *ops.Tensor, cache *KVCache) *ops.Tensor {
	return layer.Call(g, func() *ops.Tensor {
		return ops.Linear(lastPosition(g.features(tokens, cache)), g.WTE, nil).Slice(2, 0, g.Config.Vocab)
	}, &tokens)
}

// Loss returns the mean cross-entropy of targets (B, T), the successors of
// tokens. It needs less time and memory than CrossEntropy of Forward.
func (g *GPT2) Loss(tokens, targets *ops.Tensor) *ops.Tensor {
	return layer.Call(g, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		logits := tmp.Keep(ops.Linear(tmp.Keep(g.features(tokens, nil)), g.WTE, nil))
		return ops.CrossEntropy(logits, targets, ops.CrossEntropyOptions{Classes: g.Config.Vocab})
	}, &tokens)
}

// features returns the last norm's output, (B, T, Width), for tokens that follow those in cache, if any.
func (g *GPT2) features(tokens *ops.Tensor, cache *KVCache) *ops.Tensor {
	const op = "models.GPT2"
	requireTokens(op, tokens)
	start := cache.Len()
	if start+tokens.Dim(1) > g.Config.Context {
		panic(ops.Errorf(op, "takes at most %d tokens, its Context, got %d", g.Config.Context, start+tokens.Dim(1)))
	}
	var tmp temps.List
	defer tmp.Discard()
	// The table's padding rows are sliced off, so that a token of Vocab or more is an error.
	table := g.WTE
	if g.Config.PaddedVocab > g.Config.Vocab {
		table = tmp.Keep(table.Slice(0, 0, g.Config.Vocab))
	}
	positions := tmp.Keep(g.WPE.Slice(0, start, start+tokens.Dim(1)))
	x := ops.Dropout(tmp.Keep(tmp.Keep(ops.Embedding(table, tokens)).Add(positions)), g.Config.Dropout)
	var branch *ops.Tensor
	for _, block := range g.Blocks {
		interrupt.Poll()
		nextX, nextBranch := block.extend(x, branch, cache, g.Config.Dropout)
		ops.Discard(x, branch)
		x, branch = nextX, nextBranch
	}
	sum, normed := addNorm(g.LNF, tmp.Keep(x), tmp.Keep(branch))
	ops.Discard(sum)
	return normed
}

// String draws the model as a tree.
func (g *GPT2) String() string { return nn.Describe(g).String() }

// Forward maps (B, T, Width) to the same shape, without dropout.
func (b *GPT2Block) Forward(x *ops.Tensor) *ops.Tensor {
	y, branch := b.extend(x, nil, nil, 0)
	if branch != nil {
		temps.Replace(&y, y.Add(branch))
		ops.Discard(branch)
	}
	return y
}

// extend is Forward of x + pending, returned as y + branch, so that the next
// norm can add the two. Either addend may be nil.
func (b *GPT2Block) extend(x, pending *ops.Tensor, cache *KVCache, dropout float64) (y, branch *ops.Tensor) {
	y = layer.Call(b, func() *ops.Tensor {
		var tmp temps.List
		defer tmp.Discard()
		sum, normed := addNorm(b.LN1, x, pending)
		mixed := tmp.Keep(cache.attendPacked(tmp.Keep(b.QKV.Forward(tmp.Keep(normed))), b.heads))
		attended := tmp.Keep(ops.Dropout(tmp.Keep(b.AttProj.Forward(mixed)), dropout))
		sum, normed = b.LN2.AddForward(attended, tmp.Keep(sum))
		hidden := tmp.Keep(ops.GELUTanh(tmp.Keep(b.FC.Forward(tmp.Keep(normed)))))
		branch = ops.Dropout(tmp.Keep(b.FCProj.Forward(hidden)), dropout)
		if layer.Unfused() {
			sum, branch = sum.Add(branch), nil
		}
		return sum
	}, &x)
	return y, branch
}

// addNorm returns new handles of x + branch and its norm. The branch may be nil.
func addNorm(norm *nn.LayerNorm, x, branch *ops.Tensor) (sum, normed *ops.Tensor) {
	if branch == nil {
		return x.To(x.DType()), norm.Forward(x)
	}
	return norm.AddForward(branch, x)
}
