package ops

import "kiln/internal/layerhook"

// An attentionHook runs in place of Attention while package nn records or edits a model.
type attentionHook func(q, k, v *Tensor, o AttentionOptions) *Tensor

func installedAttentionHook() attentionHook {
	hook, _ := layerhook.Attention.Get().(func(q, k, v *Tensor, o AttentionOptions) *Tensor)
	return hook
}

// splitsIntoHeads reports whether qkv is an operand of SelfAttention.
func splitsIntoHeads(qkv *Tensor, heads int) bool {
	return qkv.present("SelfAttention").rank() == 3 && heads > 0 && qkv.shape[2] > 0 && qkv.shape[2]%3 == 0 && qkv.shape[2]/3%heads == 0
}

// packed is SelfAttention through the hook.
func (hook attentionHook) packed(qkv *Tensor, heads int, o AttentionOptions) *Tensor {
	batch, length, width := qkv.shape[0], qkv.shape[1], qkv.shape[2]/3
	parts := qkv.Reshape(batch, length, 3, heads, width/heads).Permute(2, 0, 3, 1, 4)
	return hook(parts.Select(0, 0), parts.Select(0, 1), parts.Select(0, 2), o).Transpose(1, 2).Reshape(batch, length, width)
}
