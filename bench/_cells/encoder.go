// %% A BERT-like encoder from first principles: its norm, GELU and attention are spelled out, and it has dropout.
%load timing.go
ops.SetPrecision(ops.BF16)
batch, length, width, depth, vocab := 64, 128, 512, 8, 8192

// %%
type Norm struct{ gain, shift *ops.Tensor }

func newNorm() *Norm { return &Norm{ops.Ones(width).RequireGrad(), ops.Zeros(width).RequireGrad()} }

func (n *Norm) Forward(x *ops.Tensor) *ops.Tensor {
	centred := x.Sub(x.Mean(-1).Unsqueeze(-1))
	return centred.Div(centred.Square().Mean(-1).Unsqueeze(-1).AddScalar(1e-5).Sqrt()).Mul(n.gain).Add(n.shift)
}

func gelu(x *ops.Tensor) *ops.Tensor {
	return x.Scale(0.5).Mul(x.Add(x.Pow(3).Scale(0.044715)).Scale(math.Sqrt(2 / math.Pi)).Tanh().AddScalar(1))
}

func split(x *ops.Tensor) *ops.Tensor { return x.Reshape(batch, length, -1, 64).Transpose(1, 2) }

type Block struct {
	q, k, v, o, up, down *nn.Linear
	norm1, norm2         *Norm
}

func (b *Block) Forward(x *ops.Tensor) *ops.Tensor {
	scores := ops.MatMul(split(b.q.Forward(x)), split(b.k.Forward(x)).T()).Scale(1.0 / 8)
	a := ops.MatMul(ops.Dropout(ops.Softmax(scores, -1), 0.1), split(b.v.Forward(x)))
	x = b.norm1.Forward(x.Add(ops.Dropout(b.o.Forward(a.Transpose(1, 2).Reshape(x.Shape()...)), 0.1)))
	return b.norm2.Forward(x.Add(ops.Dropout(b.down.Forward(gelu(b.up.Forward(x))), 0.1)))
}

layers := []nn.Layer{nn.NewEmbedding(vocab, width)}
for range depth {
	layers = append(layers, &Block{nn.NewLinear(width, width), nn.NewLinear(width, width), nn.NewLinear(width, width),
		nn.NewLinear(width, width), nn.NewLinear(width, 4*width), nn.NewLinear(4*width, width), newNorm(), newNorm()})
}
net := nn.NewSequential(append(layers, nn.NewLinear(width, vocab))...)

x, y := ops.RandInt(0, vocab, batch, length), ops.RandInt(0, vocab, batch, length)
timeSteps("encoder", net, func() *ops.Tensor { return ops.CrossEntropy(net.Forward(x), y) })
