package models

import (
	"cmp"
	"fmt"
	"math"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/internal/weights"
	"kiln/ops/nn"
)

// LlamaConfig is the shape of a Llama, or of one of its kin: SmolLM, Mistral and Qwen.
type LlamaConfig struct {
	// Vocab is the number of tokens (32,000), and Context the most that generation looks back on (2,048).
	Vocab, Context int
	// Layers is the number of blocks (12).
	Layers int
	// Width is the number of features (768), and Hidden of those inside each MLP (8/3 as many).
	Width, Hidden int
	// Heads is the number of query heads (one for every 64 features), and KeyHeads of key and value heads (as many).
	Heads, KeyHeads int
	// HeadWidth is the number of features in a head (Width/Heads).
	HeadWidth int
	// Window is how many of the latest positions a query sees, its own included. 0 means all.
	Window int
	// Rotary sets the frequencies of the rotary positions.
	Rotary RotaryConfig
	// Eps is what the norms add to the mean square (1e-5).
	Eps float64
	// Activation gates the MLP: "silu" (the default), "gelu", "gelu_tanh" or "relu".
	Activation string
	// Tied makes the token table the output layer too.
	Tied bool
	// These give biases to the queries, keys and values; to attention's output; and to the MLP.
	QKVBias, OutputBias, MLPBias bool
	// HeadNorms normalizes each head's queries and keys, as Qwen 3 does.
	HeadNorms bool
}

// RotaryConfig sets how fast each pair of a head's features turns with the position.
type RotaryConfig struct {
	// Base is such that the frequencies fall from 1 towards 1/Base (10,000).
	Base float64
	// Stretch divides the frequencies, for a context that many times longer (1).
	Stretch float64
	// As in Llama 3.1, wavelengths under Short are not stretched, those over Long are stretched
	// fully, and those between by degrees. With both 0, all are stretched fully.
	Short, Long float64
}

func (c RotaryConfig) frequencies(headWidth int) *ops.Tensor {
	frequencies := make([]float32, headWidth/2)
	for i := range frequencies {
		f, kept := math.Pow(c.Base, -2*float64(i)/float64(headWidth)), 0.0
		if c.Long > 0 {
			kept = min(max((f/(2*math.Pi)-1/c.Long)/(1/c.Short-1/c.Long), 0), 1)
		}
		frequencies[i] = float32(kept*f + (1-kept)*f/c.Stretch)
	}
	return ops.New(frequencies)
}

func (c LlamaConfig) withDefaults() (LlamaConfig, error) {
	c.Vocab, c.Context, c.Layers, c.Width = cmp.Or(c.Vocab, 32000), cmp.Or(c.Context, 2048), cmp.Or(c.Layers, 12), cmp.Or(c.Width, 768)
	c.Hidden, c.Heads = cmp.Or(c.Hidden, 8*c.Width/3), cmp.Or(c.Heads, max(c.Width/64, 1))
	c.KeyHeads, c.HeadWidth = cmp.Or(c.KeyHeads, c.Heads), cmp.Or(c.HeadWidth, c.Width/c.Heads)
	c.Eps, c.Activation = cmp.Or(c.Eps, 1e-5), cmp.Or(c.Activation, "silu")
	r := &c.Rotary
	r.Base, r.Stretch = cmp.Or(r.Base, 10_000), cmp.Or(r.Stretch, 1)
	switch {
	case !sizesValid(c.Vocab, c.Context, c.Layers, c.Width, c.Hidden, c.Heads, c.KeyHeads, c.HeadWidth, c.Window+1):
		return c, fmt.Errorf("needs sizes from 1 to %d, got %+v", maxSize, c)
	case c.Heads%c.KeyHeads != 0:
		return c, fmt.Errorf("cannot share %d KeyHeads equally among %d Heads", c.KeyHeads, c.Heads)
	case c.HeadWidth%2 != 0:
		return c, fmt.Errorf("needs an even HeadWidth for rotary positions, got %d", c.HeadWidth)
	case !(c.Eps > 0 && r.Base > 0 && r.Stretch > 0 && (r.Short == 0 && r.Long == 0 || 0 < r.Short && r.Short < r.Long)):
		return c, fmt.Errorf("needs a positive Eps, Base and Stretch, and Short below Long, got %v and %+v", c.Eps, *r)
	}
	return c, checkActivation(c.Activation)
}

// Llama is the language model of Meta's Llama and its kin. Its parameters have transformers' names.
type Llama struct {
	Config LlamaConfig
	Embed  *nn.Embedding `nn:"model.embed_tokens"`
	Blocks []*LlamaBlock `nn:"model.layers"`
	Norm   *nn.RMSNorm   `nn:"model.norm"`
	Head   *nn.Linear    `nn:"lm_head"`

	text textSettings
}

// A LlamaBlock is causal self-attention and then a gated MLP, each a residual branch that starts with a norm.
type LlamaBlock struct {
	AttentionNorm *nn.RMSNorm     `nn:"input_layernorm"`
	Attention     *LlamaAttention `nn:"self_attn"`
	MLPNorm       *nn.RMSNorm     `nn:"post_attention_layernorm"`
	MLP           *LlamaMLP
}

// LlamaAttention is causal self-attention with rotary positions, in which groups of query heads share keys and values.
type LlamaAttention struct {
	Q *nn.Linear `nn:"q_proj"`
	K *nn.Linear `nn:"k_proj"`
	V *nn.Linear `nn:"v_proj"`
	// QNorm and KNorm are nil without HeadNorms.
	QNorm, KNorm *nn.RMSNorm
	Out          *nn.Linear `nn:"o_proj"`

	Heads, KeyHeads, Window int
	// Frequencies (HeadWidth/2) come from the configuration, and are in no file.
	Frequencies *ops.Tensor `nn:"-"`
}

// LlamaMLP computes Down(Activation(Gate(x)) · Up(x)).
type LlamaMLP struct {
	Gate       *nn.Linear `nn:"gate_proj"`
	Activation *nn.Func   `nn:"act_fn"`
	Up         *nn.Linear `nn:"up_proj"`
	Down       *nn.Linear `nn:"down_proj"`
}

// NewLlama returns an untrained model, with normal weights of deviation 0.02 and zero biases.
func NewLlama(config LlamaConfig) *Llama {
	const deviation = 0.02
	c := complete("models.NewLlama", config)
	linear := func(in, out int, bias bool) *nn.Linear {
		l := &nn.Linear{Weight: weights.Normal(deviation, out, in)}
		if bias {
			l.Bias = ops.Zeros(out).RequireGrad()
		}
		return l
	}
	norm := func(width int) *nn.RMSNorm { return nn.NewRMSNorm(width, nn.Eps(c.Eps)) }
	l := &Llama{Config: c, Embed: &nn.Embedding{Weight: weights.Normal(deviation, c.Vocab, c.Width)}, Norm: norm(c.Width)}
	frequencies, queries, keys := c.Rotary.frequencies(c.HeadWidth), c.Heads*c.HeadWidth, c.KeyHeads*c.HeadWidth
	for range c.Layers {
		attention := &LlamaAttention{
			Q: linear(c.Width, queries, c.QKVBias), K: linear(c.Width, keys, c.QKVBias), V: linear(c.Width, keys, c.QKVBias),
			Out:   linear(queries, c.Width, c.OutputBias),
			Heads: c.Heads, KeyHeads: c.KeyHeads, Window: c.Window, Frequencies: frequencies,
		}
		if c.HeadNorms {
			attention.QNorm, attention.KNorm = norm(c.HeadWidth), norm(c.HeadWidth)
		}
		l.Blocks = append(l.Blocks, &LlamaBlock{norm(c.Width), attention, norm(c.Width), &LlamaMLP{
			Gate: linear(c.Width, c.Hidden, c.MLPBias), Activation: activationLayers[c.Activation](),
			Up: linear(c.Width, c.Hidden, c.MLPBias), Down: linear(c.Hidden, c.Width, c.MLPBias),
		}})
	}
	if l.Head = (&nn.Linear{Weight: l.Embed.Weight}); !c.Tied {
		l.Head = linear(c.Width, c.Vocab, false)
	}
	return l
}

// Forward maps integer tokens (B, T) to the logits of each one's successor, (B, T, Vocab).
func (l *Llama) Forward(tokens *ops.Tensor) *ops.Tensor {
	return layer.Call(l, func() *ops.Tensor { return l.Head.Forward(l.features(tokens, nil)) }, &tokens)
}

// ForwardCached is Forward of tokens that follow those in cache, and gives only the last one's logits, (B, 1, Vocab).
func (l *Llama) ForwardCached(tokens *ops.Tensor, cache *KVCache) *ops.Tensor {
	return layer.Call(l, func() *ops.Tensor { return l.Head.Forward(lastPosition(l.features(tokens, cache))) }, &tokens)
}

func lastPosition(x *ops.Tensor) *ops.Tensor { return x.Slice(1, -1, x.Dim(1)) }

// Loss returns the mean cross-entropy of targets (B, T), the successors of tokens.
func (l *Llama) Loss(tokens, targets *ops.Tensor) *ops.Tensor {
	return ops.CrossEntropy(l.Forward(tokens), targets)
}

func (l *Llama) features(tokens *ops.Tensor, cache *KVCache) *ops.Tensor {
	requireTokens("models.Llama", tokens)
	x := l.Embed.Forward(tokens)
	for _, block := range l.Blocks {
		interrupt.Poll()
		x = block.forward(x, cache)
	}
	return l.Norm.Forward(x)
}

// String draws the model as a tree.
func (l *Llama) String() string { return nn.Describe(l).String() }

// Forward maps (B, T, Width) to the same shape.
func (b *LlamaBlock) Forward(x *ops.Tensor) *ops.Tensor { return b.forward(x, nil) }

func (b *LlamaBlock) forward(x *ops.Tensor, cache *KVCache) *ops.Tensor {
	return layer.Call(b, func() *ops.Tensor {
		attended := x.Add(b.Attention.forward(b.AttentionNorm.Forward(x), cache))
		return attended.Add(b.MLP.Forward(b.MLPNorm.Forward(attended)))
	}, &x)
}

// Forward maps (B, T, Width) to the same shape.
func (a *LlamaAttention) Forward(x *ops.Tensor) *ops.Tensor { return a.forward(x, nil) }

func (a *LlamaAttention) forward(x *ops.Tensor, cache *KVCache) *ops.Tensor {
	return layer.Call(a, func() *ops.Tensor {
		q, k, v := splitHeads(a.Q.Forward(x), a.Heads), splitHeads(a.K.Forward(x), a.KeyHeads), splitHeads(a.V.Forward(x), a.KeyHeads)
		if a.QNorm != nil {
			q, k = a.QNorm.Forward(q), a.KNorm.Forward(k)
		}
		positions, rotary := cache.Positions(x.Dim(1)), ops.RotaryOptions{Frequencies: a.Frequencies}
		q, k = ops.Rotary(q, positions, rotary), ops.Rotary(k, positions, rotary)
		return a.Out.Forward(joinHeads(cache.attendWithin(a.Window, q, k, v)))
	}, &x)
}

// Forward maps (..., Width) to the same shape.
func (m *LlamaMLP) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(m, func() *ops.Tensor {
		return m.Down.Forward(m.Activation.Forward(m.Gate.Forward(x)).Mul(m.Up.Forward(x)))
	}, &x)
}
