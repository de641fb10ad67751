package models

import (
	"fmt"
	"io"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/nn"
)

// The versions of llm.c's checkpoint.
const (
	llmcFloat32  = 3
	llmcBFloat16 = 5
)

func readLLMC(f *binfile.File) (*GPT2, error) {
	h, err := f.Header(binfile.GPT2Checkpoint)
	if err != nil {
		return nil, err
	}
	dtype, width := ops.Float32, 4
	if h[1] == llmcBFloat16 {
		dtype, width = ops.BFloat16, 2
	} else if h[1] != llmcFloat32 {
		return nil, f.Errorf("is a GPT-2 checkpoint of version %d; kiln reads versions %d and %d", h[1], llmcFloat32, llmcBFloat16)
	}
	c, err := GPT2Config{Context: h[2], Vocab: h[3], Layers: h[4], Heads: h[5], Width: h[6], PaddedVocab: h[7]}.withDefaults()
	if !sizesValid(h[2:8]...) || err != nil {
		return nil, f.Errorf("has a damaged header: max_T, V, layers, heads, C and padded V are %v", h[2:8])
	}
	if err := f.NeedExactly(byteSize(c.values(), width), fmt.Sprintf("a GPT-2 of %.0f parameters", c.values())); err != nil {
		return nil, err
	}
	g, err := blank(f, NewGPT2, c)
	if err != nil {
		return nil, err
	}
	return g, readInto(f, g.llmcOrder(), dtype, width)
}

// WriteLLMC saves the model as a checkpoint of llm.c, in ops.Float32 or
// ops.BFloat16, atomically. The format has no place for an Alphabet.
func (g *GPT2) WriteLLMC(path string, dtype ops.DType) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		version, ok := map[ops.DType]int{ops.Float32: llmcFloat32, ops.BFloat16: llmcBFloat16}[dtype]
		if !ok {
			return fmt.Errorf("llm.c's checkpoints hold float32 or bfloat16, not %v", dtype)
		}
		c := g.Config
		if err := binfile.WriteHeader(w, binfile.GPT2Checkpoint, version, c.Context, c.Vocab, c.Layers, c.Heads, c.Width, c.PaddedVocab); err != nil {
			return err
		}
		return writeAll(w, g.llmcOrder(), dtype)
	})
}

// llmcOrder has each kind of parameter for all layers together.
func (g *GPT2) llmcOrder() []*ops.Tensor {
	var blocks [][]*ops.Tensor
	for _, block := range g.Blocks {
		blocks = append(blocks, nn.Params(block))
	}
	order := []*ops.Tensor{g.WTE, g.WPE}
	for kind := range blocks[0] {
		for _, params := range blocks {
			order = append(order, params[kind])
		}
	}
	return append(order, g.LNF.Weight, g.LNF.Bias)
}
