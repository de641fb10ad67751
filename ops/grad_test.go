package ops_test

import (
	"sync"
	"testing"

	"kiln/ops"
)

func vector(values ...float32) tensor { return ops.New(values) }

func TestGradientsAddUpUntilZeroed(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	x.Mul(x).Sum().Backward()
	first := x.Grad()
	x.Sum().Backward()
	checkValues(t, x.Grad(), 3, 5)
	checkValues(t, first, 2, 4)
	if x.ZeroGrad(); x.Grad() != nil {
		t.Errorf("ZeroGrad left %v", x.Grad())
	}
}

func TestLeavesDoNotShareAGradient(t *testing.T) {
	a, b, seed := vector(1, 2).RequireGrad(), vector(3, 4).RequireGrad(), vector(5, 6)
	a.Add(b).BackwardWith(seed)
	a.Grad().Fill(0)
	checkValues(t, a.Grad(), 0, 0)
	checkValues(t, b.Grad(), 5, 6)
	checkValues(t, seed, 5, 6)
}

func TestMisuseOfBackwardChangesNoGradient(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	hidden := x.Exp()
	loss := hidden.Sum()
	loss.Backward()
	before := x.Grad().Floats()
	checkFails(t, "second Backward", loss.Backward)
	checkFails(t, "second Backward", hidden.Mean().Add(x.Sum()).Backward)
	checkFails(t, "one element", x.Backward)
	checkFails(t, "no history", vector(1).Backward)

	factor := vector(3, 4)
	loss = x.Mul(factor).Sum().Add(x.Sum())
	factor.Slice(0, 0, 1).Fill(9)
	checkFails(t, "that Mul needs for its gradient was changed in place", loss.Backward)
	checkValues(t, x.Grad(), before...)
}

func TestAStepBetweenForwardAndBackwardIsCaught(t *testing.T) {
	for _, p := range []ops.Precision{ops.FP32, ops.BF16} {
		usePrecision(t, p)
		w, x := ops.Randn(3, 3).RequireGrad(), ops.Randn(2, 3).RequireGrad()
		ops.Linear(x, w, nil).Sum().Backward()
		loss := ops.Linear(x, w, nil).Sum()
		ops.SGDStep([]tensor{w}, nil, ops.SGDOptions{Rate: 1})
		checkFails(t, "changed in place", loss.Backward)
	}
}

func TestAViewOfAWeightServesManySteps(t *testing.T) {
	w := ops.New([]float32{1, 2, 3, 4}, 2, 2).RequireGrad()
	tied := w.T()
	for range 2 {
		tied.Select(0, 0).Sum().Backward()
	}
	checkValues(t, w.Grad(), 2, 0, 2, 0)
}

func TestNoGradAndDetach(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	ops.NoGrad(func() {
		ops.NoGrad(func() {})
		if x.Exp().RequiresGrad() {
			t.Error("an op was recorded under NoGrad")
		}
		x.AddInPlace(vector(1))
	})
	checkFails(t, "Reshape", func() { ops.NoGrad(func() { x.Reshape(3) }) })
	checkFails(t, "cannot change a leaf", func() { x.Slice(0, 0, 1).Fill(0) })
	x.Detach().ScaleInPlace(2)
	x.Mul(x.Detach()).Sum().Backward()
	checkValues(t, x.Grad(), 4, 6)
}

func TestWritingIntoPartOfAPlainTensorIsRecorded(t *testing.T) {
	x, out := vector(1, 2).RequireGrad(), ops.Zeros(3, 2)
	column := out.Select(1, 1)
	for i := range 3 {
		out.Select(0, i).CopyFrom(x.Scale(float64(i + 1)))
	}
	out.Set(7, 2, 1)
	checkValues(t, out, 1, 2, 2, 4, 3, 7)
	out.Sum().Add(column.Sum().Scale(10)).Backward()
	checkValues(t, x.Grad(), 6, 33)
}

func TestEditsReadOverlappingValuesFirst(t *testing.T) {
	x := ops.Arange(5000).To(ops.Float32)
	x.Slice(0, 1, 5000).CopyFrom(x.Slice(0, 0, 4999))
	checkValues(t, x.Slice(0, 4998, 5000), 4997, 4998)
	m := ops.New([]float32{1, 2, 3, 4}, 2, 2)
	checkValues(t, m.AddInPlace(m.T()), 2, 5, 5, 8)
}

func TestCustomGrad(t *testing.T) {
	x, unused := vector(0.4, 1.6).RequireGrad(), vector(1).RequireGrad()
	y := ops.CustomGrad(x.Round(), []tensor{x, unused}, func(g tensor) []tensor { return []tensor{g.ScaleInPlace(3), nil} })
	checkValues(t, y, 0, 2)
	y.Add(x).Sum().Backward()
	checkValues(t, x.Grad(), 4, 4)

	wrong := ops.CustomGrad(x, []tensor{x}, func(g tensor) []tensor { return []tensor{g.Sum()} })
	checkFails(t, "in its input's shape [2]", wrong.Sum().Backward)
	checkValues(t, x.Grad(), 4, 4)
}

func TestLookingAtInnerGradients(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	h := x.Scale(3).RetainGrad()
	var seen tensor
	h.OnGrad(func(g tensor) { seen = g })
	h.Square().Sum().Backward()
	checkValues(t, h.Grad(), 6, 12)
	checkValues(t, seen, 6, 12)

	other := vector(5).RequireGrad()
	grads := ops.Gradients(x.Square().Sum(), x, other)
	checkValues(t, grads[0], 2, 4)
	checkValues(t, grads[1], 0)
	checkValues(t, x.Grad(), 18, 36)
}

func TestGradientsAtAwkwardPoints(t *testing.T) {
	for name, c := range map[string]struct {
		x    []float32
		f    func(tensor) tensor
		want []float32
	}{
		"Prod with a zero":    {[]float32{2, 0, 3}, func(x tensor) tensor { return x.Prod() }, []float32{0, 6, 0}},
		"Prod with two zeros": {[]float32{0, 0, 3}, func(x tensor) tensor { return x.Prod() }, []float32{0, 0, 0}},
		"Norm of zeros":       {[]float32{0, 0}, func(x tensor) tensor { return x.Norm() }, []float32{0, 0}},
		"Std of equals":       {[]float32{3, 3}, func(x tensor) tensor { return x.Std() }, []float32{0, 0}},
		"Max of ties":         {[]float32{3, 1, 3}, func(x tensor) tensor { return x.Max() }, []float32{0.5, 0, 0.5}},
		"Pow 0 at 0":          {[]float32{0, 2}, func(x tensor) tensor { return x.Pow(0).Sum() }, []float32{0, 0}},
		"ReLU at 0":           {[]float32{0, 2}, func(x tensor) tensor { return ops.ReLU(x).Sum() }, []float32{0, 1}},
		"Clamp at its bounds": {[]float32{0, 1, 2}, func(x tensor) tensor { return x.Clamp(0, 1).Sum() }, []float32{1, 1, 0}},
		"SiLU far out":        {[]float32{-200, 200}, func(x tensor) tensor { return ops.SiLU(x).Sum() }, []float32{0, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			x := vector(c.x...).RequireGrad()
			c.f(x).Backward()
			checkValues(t, x.Grad().Scale(1e6).Round().Scale(1e-6), c.want...)
		})
	}
}

func TestOpsFromSeveralGoroutines(t *testing.T) {
	usePrecision(t, ops.BF16)
	const workers, turns = 6, 40
	shared := ops.Ones(8, 8).RequireGrad()
	var group sync.WaitGroup
	for worker := range workers {
		group.Go(func() {
			step := ops.Capture(func() tensor {
				loss := ops.Linear(ops.Full(float64(worker), 1, 8), shared, nil).Sum()
				loss.Backward()
				return loss
			})
			for range turns {
				checkValues(t, step.Run(), float32(64*worker))
				ops.Eval(func() { ops.Randn(64) })
			}
		})
	}
	group.Wait()
	checkValues(t, shared.Grad().Mean(), turns*workers*(workers-1)/2)
	if ops.CurrentModes().Eval {
		t.Error("overlapping calls of Eval left it on")
	}
}

func TestABackwardThatRunsOutOfMemoryChangesNoGradient(t *testing.T) {
	const tooMany = 1 << 50
	a, b, huge := vector(1).RequireGrad(), vector(2).RequireGrad(), vector(3).Expand(tooMany).RequireGrad()
	a.Backward()
	loss := ops.CustomGrad(vector(0), []tensor{a, b, huge, b, a}, func(g tensor) []tensor { return []tensor{g, g, g.Expand(tooMany), g, g} })
	checkFails(t, "out of memory", loss.Backward)
	checkValues(t, a.Grad(), 1)
	if b.Grad() != nil {
		t.Errorf("b has the gradient %v", b.Grad())
	}
}

func TestAHookThatEditsASavedTensorIsCaught(t *testing.T) {
	x, factor := vector(1, 2).RequireGrad(), vector(3, 4)
	y := x.Mul(factor)
	y.OnGrad(func(tensor) { factor.Fill(0) })
	checkFails(t, "changed in place", y.Sum().Backward)
}

func TestRetainGradOutlastsAnEdit(t *testing.T) {
	h := vector(1, 2).RequireGrad().Scale(2).RetainGrad()
	h.ScaleInPlace(3).Square().Sum().Backward()
	checkValues(t, h.Grad(), 12, 24)
}

func TestAnEditOfRepeatedMemoryIsNotRecorded(t *testing.T) {
	rows := ops.Zeros(2).Expand(3, 2).Detach()
	checkFails(t, "expanded", func() { rows.Select(0, 0).CopyFrom(vector(1, 2).RequireGrad()) })
}

func TestCustomGradMayRunTheForwardPassAgain(t *testing.T) {
	x := vector(1, 2).RequireGrad()
	y := ops.CustomGrad(x.Detach().Pow(3), []tensor{x}, func(g tensor) []tensor {
		again := x.Detach().RequireGrad()
		return ops.Gradients(again.Pow(3).Mul(g).Sum(), again)
	})
	y.Scale(2).Sum().Backward()
	checkValues(t, x.Grad(), 6, 24)
}

func TestEqualValuesHaveNoSpread(t *testing.T) {
	for n := 2; n < 60; n++ {
		x := ops.Full(0.1*float64(n), n).RequireGrad()
		spread := x.Std()
		spread.Backward()
		checkValues(t, spread, 0)
		checkValues(t, x.Grad().Norm(), 0)
	}
}

func TestABadIndexStaysInItsGoroutine(t *testing.T) {
	if ops.Device() != "cpu" {
		t.Skip("a GPU reports a bad index at the next read, whoever makes it")
	}
	const turns = 3000
	table, w := ops.Ones(4, 2), vector(0).RequireGrad()
	w.SetGrad(vector(-1))
	var group sync.WaitGroup
	group.Go(func() {
		for range turns {
			checkFails(t, "index 9", func() { ops.Embedding(table, ops.NewInts([]int{9})) })
		}
	})
	for range turns {
		ops.SGDStep([]tensor{w}, nil, ops.SGDOptions{Rate: 1})
		w.Item()
	}
	group.Wait()
	checkValues(t, w, turns)
}

func TestGradientsLeavesTheRestOfTheTape(t *testing.T) {
	x, w := vector(1, 2).RequireGrad(), vector(3, 4).RequireGrad()
	h, u := x.Square(), w.Square()
	checkValues(t, ops.Gradients(h.Mul(u).Sum(), h)[0], 9, 16)
	checkValues(t, ops.Gradients(h.Mul(u).Sum(), w)[0], 6, 32)
	h.Sum().Backward()
	checkValues(t, x.Grad(), 2, 4)
	checkValues(t, ops.Gradients(h.Square().Sum(), h)[0], 2, 8)
	checkFails(t, "second Backward", func() { ops.Gradients(h.Sum(), x) })
}

func TestViewsFollowFreezing(t *testing.T) {
	w := ops.New([]float32{1, 2, 3, 4}, 2, 2).RequireGrad()
	tied := w.T()
	if w.Freeze(); tied.Exp().RequiresGrad() {
		t.Error("a view of a frozen weight requires a gradient")
	}
	w.RequireGrad()
	tied.Select(0, 0).Sum().Backward()
	checkValues(t, w.Grad(), 1, 0, 1, 0)
}

func TestAViewMadeUnderNoGradCannotHideAnEdit(t *testing.T) {
	y := vector(1, 2).RequireGrad().Scale(2)
	var first tensor
	ops.NoGrad(func() { first = y.Slice(0, 0, 1) })
	checkFails(t, "made under NoGrad", func() { first.Set(0, 0) })
	first.Detach().Fill(7)
	checkValues(t, y, 7, 4)
}
