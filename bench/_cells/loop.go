// %% What a user pays for the interpreter: the cases of kiln bench that run from a cell.
// medianMS is the time of one call, where round makes as many as it is told.
func medianMS(calls int, round func(calls int)) float64 {
	var rounds []float64
	for range 5 {
		ops.Synchronize()
		start := time.Now()
		round(calls)
		ops.Synchronize()
		rounds = append(rounds, time.Since(start).Seconds()*1e3/float64(calls))
	}
	slices.Sort(rounds)
	return rounds[2]
}

// %% The UNet's step as the tour writes it, with no capture and nothing discarded.
ops.SetPrecision(ops.BF16)
net, schedule := models.NewUNet(models.UNetConfig{}), diffusion.Linear(1000)
opt := optim.NewAdamW(nn.Params(net), 1e-4, optim.WeightDecay(0))
x0 := ops.Randn(32, 3, 64, 64)
var loss *ops.Tensor

func steps(n int) {
	for range n {
		t, noise := schedule.RandomSteps(32), ops.RandnLike(x0)
		loss = ops.MSE(net.Forward(schedule.AddNoise(x0, t, noise), t), noise)
		opt.ZeroGrad()
		loss.Backward()
		opt.Step()
	}
}

steps(1)
first := loss.Item()
steps(20)
if !(loss.Item() < first) {
	panic(fmt.Sprintf("the loss went from %g to %g", first, loss.Item()))
}
ops.ResetPeakMemory()
ms := medianMS(40, steps)
fmt.Printf(`{"case": "unet:bf16:cell", "ms": %.3f, "peak_gib": %.2f}`+"\n", ms, float64(ops.Memory().Peak)/(1<<30))

// %% One tiny op.
tiny := ops.Ones(16)
if sum := tiny.Add(tiny).Sum().Item(); sum != 32 {
	panic(sum)
}
ms = medianMS(2000, func(n int) {
	for range n {
		tiny.Add(tiny)
	}
})
fmt.Printf(`{"case": "one tiny op from a cell", "us": %.2f}`+"\n", 1e3*ms)
