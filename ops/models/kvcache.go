package models

import (
	"kiln/internal/layerhook"
	"kiln/ops"
	"kiln/ops/internal/layer"
	"kiln/ops/nn"
)

// A KVCache holds the keys and values of the positions that a language model has seen, so
// that the next token costs one position's work. The zero KVCache is empty. A nil one is no
// cache: its methods then act on the whole sequence, so one Forward serves training too.
//
//	func (b *Block) Forward(x *ops.Tensor, cache *models.KVCache) *ops.Tensor {
//		positions := cache.Positions(x.Dim(1))
//		q, k, v := ... // (B, heads, T, D)
//		mixed := cache.Attend(ops.Rotary(q, positions), ops.Rotary(k, positions), v)
//		...
type KVCache struct {
	length int
	// positions counts from 0 to the capacity. It and the layers keep their size from token to
	// token, so that each step has the same ops and shapes, and can be replayed as a graph.
	positions *ops.Tensor
	layers    []cachedLayer
	// extending is set during Extend, and attended counts the calls of Attend since it began.
	extending bool
	attended  int
}

// A cachedLayer has tensors (B, heads, capacity, D).
type cachedLayer struct{ keys, values *ops.Tensor }

// Extend returns forward(tokens, c) for tokens (B, T) that follow those in the cache, and adds them
// to it. It runs in evaluation mode, without gradients. It is for loops of your own: see Generator.
func (c *KVCache) Extend(tokens *ops.Tensor, forward func(tokens *ops.Tensor, cache *KVCache) *ops.Tensor) (logits *ops.Tensor) {
	const op = "KVCache.Extend"
	if c == nil || forward == nil {
		panic(ops.Errorf(op, "needs a cache and a function, got nil"))
	}
	requireTokens(op, tokens)
	if end := c.length + tokens.Dim(1); end > c.capacity() {
		c.reserve(2 * end)
	}
	c.extending, c.attended = true, 0
	defer func() { c.extending = false }()
	layer.Infer(func() { logits = forward(tokens, c) })
	if c.attended != len(c.layers) {
		panic(ops.Errorf(op, "the model attended %d times, but %d times for the earlier tokens", c.attended, len(c.layers)))
	}
	c.length += tokens.Dim(1)
	return logits
}

func requireTokens(op string, tokens *ops.Tensor) {
	if tokens == nil || tokens.Rank() != 2 || tokens.DType() != ops.Int64 {
		panic(ops.Errorf(op, "needs integer tokens (B, T), got %v", tokens))
	}
}

func (c *KVCache) capacity() int {
	if c.positions == nil {
		return 0
	}
	return c.positions.Len()
}

// reserve raises the capacity.
func (c *KVCache) reserve(capacity int) {
	grow := func(t *ops.Tensor) *ops.Tensor { return ops.Pad(t, 0, 0, 0, 0, capacity-t.Dim(2)) }
	for i, l := range c.layers {
		c.layers[i] = cachedLayer{grow(l.keys), grow(l.values)}
	}
	c.positions = ops.Arange(capacity)
}

// Len returns the number of positions in the cache, which is the position of the next token.
func (c *KVCache) Len() int {
	if c == nil {
		return 0
	}
	return c.length
}

// Positions returns the positions of the next n tokens, as integers (n).
func (c *KVCache) Positions(n int) *ops.Tensor {
	if c == nil || c.length+n > c.capacity() {
		return ops.Arange(n).AddScalar(float64(c.Len()))
	}
	return c.positions.Slice(0, c.length, c.length+n)
}

// Attend is causal ops.Attention of q (B, heads, T, D) to the cached keys and values and to
// k and v, which it stores. Layers are told apart by the order in which they call it.
func (c *KVCache) Attend(q, k, v *ops.Tensor) *ops.Tensor { return c.attendWithin(0, q, k, v) }

// attendWithin is Attend in which a query sees only the latest window keys, or all if that is 0.
func (c *KVCache) attendWithin(window int, q, k, v *ops.Tensor) *ops.Tensor {
	if c != nil {
		k, v = c.store(k, v)
	}
	options := ops.AttentionOptions{Causal: true, Offset: c.Len()}
	if keys := k.Dim(-2); window > 0 && window < keys {
		options.Mask = c.Positions(q.Dim(-2)).AddScalar(float64(-window)).Unsqueeze(1).Lt(ops.Arange(keys))
	}
	return ops.Attention(q, k, v, options)
}

// store writes k and v into the next layer's tensors, and returns those. Causal attention hides their unused end.
func (c *KVCache) store(k, v *ops.Tensor) (keys, values *ops.Tensor) {
	const op = "KVCache.Attend"
	switch {
	case !c.extending:
		panic(ops.Errorf(op, "works only inside Extend or a Generator; pass a nil cache to run a whole sequence"))
	case k.Rank() != 4 || v.Rank() != 4:
		panic(ops.Errorf(op, "needs keys and values (B, heads, T, D), got %v and %v", k.Shape(), v.Shape()))
	case c.attended == len(c.layers) && c.length > 0:
		panic(ops.Errorf(op, "was called more than the %d times that it was for the earlier tokens", len(c.layers)))
	case c.attended == len(c.layers):
		room := func(t *ops.Tensor) *ops.Tensor {
			return ops.Zeros(t.Dim(0), t.Dim(1), c.capacity(), t.Dim(3)).To(t.DType())
		}
		c.layers = append(c.layers, cachedLayer{room(k), room(v)})
	}
	l, end := c.layers[c.attended], c.length+k.Dim(2)
	if k.Dim(0) != l.keys.Dim(0) {
		panic(ops.Errorf(op, "holds a batch of %d, got one of %d", l.keys.Dim(0), k.Dim(0)))
	}
	c.attended++
	l.keys.Slice(2, c.length, end).CopyFrom(k)
	l.values.Slice(2, c.length, end).CopyFrom(v)
	if layerhook.Active() { // a recording or an edit should see only the real positions
		return l.keys.Slice(2, 0, end).Clone(), l.values.Slice(2, 0, end).Clone()
	}
	return l.keys, l.values
}

// SelfAttend is attention.Forward(x) with the cache, for a causal layer and x (B, T, width).
func (c *KVCache) SelfAttend(attention *nn.SelfAttention, x *ops.Tensor) *ops.Tensor {
	if !attention.Causal {
		panic(ops.Errorf("KVCache.SelfAttend", "needs a layer that was made with nn.Causal()"))
	}
	return layer.Call(attention, func() *ops.Tensor {
		return attention.Proj.Forward(c.attendPacked(attention.QKV.Forward(x), attention.Heads))
	}, &x)
}

// attendPacked is Attend in the layout of ops.SelfAttention.
func (c *KVCache) attendPacked(qkv *ops.Tensor, heads int) *ops.Tensor {
	if c == nil {
		return ops.SelfAttention(qkv, heads, ops.AttentionOptions{Causal: true})
	}
	split := qkv.Reshape(qkv.Dim(0), qkv.Dim(1), 3, heads, -1)
	parts := split.Permute(2, 0, 3, 1, 4)
	q, k, v := parts.Select(0, 0), parts.Select(0, 1), parts.Select(0, 2)
	mixed := c.Attend(q, k, v)
	byPosition := mixed.Transpose(1, 2)
	// A token's step is too small for a collection, so these would be stored. An edit may have given its own tensor as mixed.
	if !layerhook.Active() {
		defer ops.Discard(split, parts, q, k, v, mixed, byPosition)
	}
	return byPosition.Flatten(2)
}

// splitHeads maps (B, T, heads·D) to (B, heads, T, D).
func splitHeads(x *ops.Tensor, heads int) *ops.Tensor {
	return x.Reshape(x.Dim(0), x.Dim(1), heads, x.Dim(2)/heads).Transpose(1, 2)
}

// joinHeads undoes splitHeads.
func joinHeads(x *ops.Tensor) *ops.Tensor { return x.Transpose(1, 2).Flatten(2) }
