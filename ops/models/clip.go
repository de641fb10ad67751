package models

import (
	"cmp"
	"fmt"

	"kiln/internal/interrupt"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// CLIPTextConfig is the shape of a CLIPText. The zero value is Stable Diffusion 1's, with 123,060,480 parameters.
type CLIPTextConfig struct {
	// Vocab is the number of tokens (49408), and Context the longest sequence (77).
	Vocab, Context int
	// Layers is the number of blocks (12), Width of features (768), and Hidden of the MLP's (4 times Width).
	Layers, Width, Hidden int
	// Heads is the number of attention heads (one for every 64 features).
	Heads int
	// ExactGELU replaces the "quick" x·sigmoid(1.702·x), as in Stable Diffusion 2.
	ExactGELU bool
	// Eps is that of the norms (1e-5).
	Eps float64
}

func (c CLIPTextConfig) withDefaults() (CLIPTextConfig, error) {
	c.Vocab, c.Context, c.Layers, c.Width = cmp.Or(c.Vocab, 49408), cmp.Or(c.Context, 77), cmp.Or(c.Layers, 12), cmp.Or(c.Width, 768)
	c.Hidden, c.Heads, c.Eps = cmp.Or(c.Hidden, 4*c.Width), cmp.Or(c.Heads, max(c.Width/64, 1)), cmp.Or(c.Eps, 1e-5)
	if !sizesValid(c.Vocab, c.Context, c.Layers, c.Width, c.Hidden, c.Heads) || c.Layers > maxLevelLayers || !(c.Eps > 0) {
		return c, fmt.Errorf("needs sizes from 1 to %d, at most %d layers and a positive Eps, got %+v", maxSize, maxLevelLayers, c)
	}
	if c.Width%c.Heads != 0 {
		return c, fmt.Errorf("needs a Width that its %d heads divide, got %d", c.Heads, c.Width)
	}
	return c, nil
}

// CLIPText is CLIP's text encoder, transformers' CLIPTextModel, whose names its layers have.
type CLIPText struct {
	Config            CLIPTextConfig
	TokenEmbedding    *nn.Embedding `nn:"embeddings.token_embedding"`
	PositionEmbedding *nn.Embedding `nn:"embeddings.position_embedding"`
	Layers            []*CLIPLayer  `nn:"encoder.layers"`
	FinalLayerNorm    *nn.LayerNorm
}

// A CLIPLayer is causal self-attention and an MLP, each after a norm.
type CLIPLayer struct {
	LayerNorm1 *nn.LayerNorm
	SelfAttn   *CLIPAttention
	LayerNorm2 *nn.LayerNorm
	MLP        *CLIPMLP
}

// A CLIPAttention is causal multi-head self-attention.
type CLIPAttention struct {
	QProj, KProj, VProj, OutProj *nn.Linear
	Heads                        int
}

// A CLIPMLP is two layers with a GELU between them.
type CLIPMLP struct {
	FC1, FC2  *nn.Linear
	ExactGELU bool
}

// NewCLIPText returns an untrained CLIPText.
func NewCLIPText(config CLIPTextConfig) *CLIPText {
	c := complete("models.NewCLIPText", config)
	norm := func() *nn.LayerNorm { return nn.NewLayerNorm(c.Width, nn.Eps(c.Eps)) }
	square := func() *nn.Linear { return nn.NewLinear(c.Width, c.Width) }
	m := &CLIPText{Config: c, TokenEmbedding: nn.NewEmbedding(c.Vocab, c.Width), PositionEmbedding: nn.NewEmbedding(c.Context, c.Width)}
	for range c.Layers {
		m.Layers = append(m.Layers, &CLIPLayer{
			LayerNorm1: norm(), SelfAttn: &CLIPAttention{square(), square(), square(), square(), c.Heads},
			LayerNorm2: norm(), MLP: &CLIPMLP{nn.NewLinear(c.Width, c.Hidden), nn.NewLinear(c.Hidden, c.Width), c.ExactGELU},
		})
	}
	m.FinalLayerNorm = norm()
	return m
}

// Forward maps tokens (B, T) to their features (B, T, Width), the last hidden state.
func (m *CLIPText) Forward(tokens *ops.Tensor) *ops.Tensor {
	const op = "models.CLIPText"
	if tokens == nil {
		panic(ops.Errorf(op, "needs tokens, got nil"))
	}
	if tokens.Rank() != 2 || tokens.Dim(1) > m.Config.Context {
		panic(ops.Errorf(op, "needs tokens (B, T) with T at most %d, got %v", m.Config.Context, tokens.Shape()))
	}
	return layer.Call(m, func() *ops.Tensor {
		h := m.TokenEmbedding.Forward(tokens).Add(m.PositionEmbedding.Forward(ops.Arange(tokens.Dim(1))))
		for _, l := range m.Layers {
			h = l.Forward(h)
		}
		return m.FinalLayerNorm.Forward(h)
	}, &tokens)
}

// String draws the model as a tree.
func (m *CLIPText) String() string { return nn.Describe(m).String() }

// Forward maps (B, T, Width) to the same shape.
func (l *CLIPLayer) Forward(x *ops.Tensor) *ops.Tensor {
	interrupt.Poll()
	return layer.Call(l, func() *ops.Tensor {
		h := l.SelfAttn.Forward(l.LayerNorm1.Forward(x)).Add(x)
		return l.MLP.Forward(l.LayerNorm2.Forward(h)).Add(h)
	}, &x)
}

// Forward maps (B, T, Width) to the same shape.
func (a *CLIPAttention) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(a, func() *ops.Tensor {
		return a.OutProj.Forward(attendInHeads(a.QProj.Forward(x), a.KProj.Forward(x), a.VProj.Forward(x), a.Heads, ops.AttentionOptions{Causal: true}))
	}, &x)
}

// Forward maps (B, T, Width) to the same shape.
func (m *CLIPMLP) Forward(x *ops.Tensor) *ops.Tensor {
	return layer.Call(m, func() *ops.Tensor {
		h := m.FC1.Forward(x)
		if m.ExactGELU {
			return m.FC2.Forward(ops.GELU(h))
		}
		return m.FC2.Forward(h.Mul(ops.Sigmoid(h.Scale(1.702))))
	}, &x)
}
