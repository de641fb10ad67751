package models

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"kiln/internal/atomicfile"
	"kiln/ops"
	"kiln/ops/internal/binfile"
	"kiln/ops/internal/fields"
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
// ops.BFloat16, atomically. A model that the format cannot hold is an errors.ErrUnsupported.
// llm.c keeps the tokenizer in a file of its own: see Tokenizer.Write.
func (g *GPT2) WriteLLMC(path string, dtype ops.DType) error {
	return atomicfile.Save(path, func(w io.Writer) error {
		version, ok := map[ops.DType]int{ops.Float32: llmcFloat32, ops.BFloat16: llmcBFloat16}[dtype]
		if !ok {
			return fmt.Errorf("llm.c's checkpoints hold float32 or bfloat16, not %v", dtype)
		}
		c := g.Config
		if err := g.checkFitsLLMC(); err != nil {
			return fmt.Errorf("%w: %w; use nn.Save", errors.ErrUnsupported, err)
		}
		if err := binfile.WriteHeader(w, binfile.GPT2Checkpoint, version, c.Context, c.Vocab, c.Layers, c.Heads, c.Width, c.PaddedVocab); err != nil {
			return err
		}
		return writeAll(w, g.llmcOrder(), dtype)
	})
}

// checkFitsLLMC checks the layers themselves, as any of them may have been replaced or edited.
func (g *GPT2) checkFitsLLMC() error {
	const eps = 1e-5
	c, w := g.Config, g.Config.Width
	want := map[string][]int{"wte": {c.PaddedVocab, w}, "wpe": {c.Context, w}, "lnf.weight": {w}, "lnf.bias": {w}}
	norms := []*nn.LayerNorm{g.LNF}
	for i, block := range g.Blocks {
		if norms = append(norms, block.LN1, block.LN2); block.heads != c.Heads {
			return fmt.Errorf("block %d has %d heads, but the Config says %d", i, block.heads, c.Heads)
		}
		for name, shape := range map[string][]int{"ln1": {w}, "qkv": {3 * w, w}, "attproj": {w, w}, "ln2": {w}, "fc": {4 * w, w}, "fcproj": {w, 4 * w}} {
			prefix := fmt.Sprintf("blocks.%d.%s.", i, name)
			want[prefix+"weight"], want[prefix+"bias"] = shape, shape[:1]
		}
	}
	if len(g.Blocks) != c.Layers || c.Layers == 0 || c.Vocab > c.PaddedVocab {
		return fmt.Errorf("the model has %d blocks and a Config of %d Layers, with a Vocab of %d in %d rows", len(g.Blocks), c.Layers, c.Vocab, c.PaddedVocab)
	}
	for _, node := range fields.Walk("GPT2.WriteLLMC", g).Tensors() {
		if shape, known := want[node.Path]; !known {
			return fmt.Errorf("llm.c's format has no place for %s", node.Path)
		} else if !slices.Equal(node.Tensor.Shape(), shape) {
			return fmt.Errorf("llm.c's format needs %s to be %v, but it is %v", node.Path, shape, node.Tensor.Shape())
		}
		delete(want, node.Path)
	}
	if len(want) > 0 {
		return fmt.Errorf("llm.c's format needs %s, which the model lacks", slices.Min(slices.Collect(maps.Keys(want))))
	}
	for _, norm := range norms {
		if float32(norm.Eps) != eps {
			return fmt.Errorf("llm.c's norms have an eps of %v, and its format has no place for this model's %v", eps, norm.Eps)
		}
	}
	return nil
}

// llmcOrder lists the parameters as llm.c stores them: the first norm's weight of every block, then its bias of every block, and so on.
func (g *GPT2) llmcOrder() []*ops.Tensor {
	var blocks [][]*ops.Tensor
	for _, b := range g.Blocks {
		blocks = append(blocks, []*ops.Tensor{
			b.LN1.Weight, b.LN1.Bias, b.QKV.Weight, b.QKV.Bias, b.AttProj.Weight, b.AttProj.Bias,
			b.LN2.Weight, b.LN2.Bias, b.FC.Weight, b.FC.Bias, b.FCProj.Weight, b.FCProj.Bias,
		})
	}
	order := []*ops.Tensor{g.WTE, g.WPE}
	for kind := range blocks[0] {
		for _, params := range blocks {
			order = append(order, params[kind])
		}
	}
	return append(order, g.LNF.Weight, g.LNF.Bias)
}
