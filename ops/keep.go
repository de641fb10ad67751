package ops

// keeping is a reduction whose axes stay, with size 1, so that its result broadcasts against t.
func (t *Tensor) keeping(op string, reduce func(*Tensor, ...int) *Tensor, axes []int) *Tensor {
	c := begin(op, t)
	defer c.end()
	return c.result(reduce(c.inner(t), axes...).Reshape(c.folding(t, axes).kept...))
}

// SumKeep is Sum with the axes kept, at size 1.
func (t *Tensor) SumKeep(axes ...int) *Tensor { return t.keeping("SumKeep", (*Tensor).Sum, axes) }

// MeanKeep is Mean with the axes kept, at size 1.
func (t *Tensor) MeanKeep(axes ...int) *Tensor { return t.keeping("MeanKeep", (*Tensor).Mean, axes) }

// ProdKeep is Prod with the axes kept, at size 1.
func (t *Tensor) ProdKeep(axes ...int) *Tensor { return t.keeping("ProdKeep", (*Tensor).Prod, axes) }

// MaxKeep is Max with the axes kept, at size 1.
func (t *Tensor) MaxKeep(axes ...int) *Tensor { return t.keeping("MaxKeep", (*Tensor).Max, axes) }

// MinKeep is Min with the axes kept, at size 1.
func (t *Tensor) MinKeep(axes ...int) *Tensor { return t.keeping("MinKeep", (*Tensor).Min, axes) }

// NormKeep is Norm with the axes kept, at size 1.
func (t *Tensor) NormKeep(axes ...int) *Tensor { return t.keeping("NormKeep", (*Tensor).Norm, axes) }

// VarKeep is Var with the axes kept, at size 1.
func (t *Tensor) VarKeep(axes ...int) *Tensor { return t.keeping("VarKeep", (*Tensor).Var, axes) }

// StdKeep is Std with the axes kept, at size 1.
func (t *Tensor) StdKeep(axes ...int) *Tensor { return t.keeping("StdKeep", (*Tensor).Std, axes) }

// LogSumExpKeep is LogSumExp with the axes kept, at size 1.
func (t *Tensor) LogSumExpKeep(axes ...int) *Tensor {
	return t.keeping("LogSumExpKeep", (*Tensor).LogSumExp, axes)
}
