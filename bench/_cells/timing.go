// %% Loaded by each model's script: times a training step, plain and captured, and checks it.
func trainingStep(net any, loss func() *ops.Tensor) func() *ops.Tensor {
	opt := optim.NewAdamW(nn.Params(net), 1e-4, optim.WeightDecay(0))
	return func() *ops.Tensor {
		l := loss()
		l.Backward()
		opt.Step()
		opt.ZeroGrad()
		return l
	}
}

// medianMS is the median, over five rounds of so many calls, of the milliseconds for one.
func medianMS(calls int, run func()) float64 {
	var rounds []float64
	for range 5 {
		ops.Synchronize()
		start := time.Now()
		for range calls {
			run()
		}
		ops.Synchronize()
		rounds = append(rounds, time.Since(start).Seconds()*1e3/float64(calls))
	}
	slices.Sort(rounds)
	return rounds[2]
}

func timeSteps(name string, net any, loss func() *ops.Tensor) {
	var initial [][]float32
	for _, p := range nn.Params(net) {
		initial = append(initial, p.Floats())
	}
	// fromTheStart returns the loss of the fifth step from the initial weights, which has four updates behind it.
	fromTheStart := func(step func() *ops.Tensor) (firstSeconds, fifth float64) {
		for i, p := range nn.Params(net) {
			p.Detach().CopyFrom(ops.New(initial[i], p.Shape()...))
		}
		ops.Seed(1)
		ops.Synchronize()
		start := time.Now()
		step()
		ops.Synchronize()
		firstSeconds = time.Since(start).Seconds()
		for range 3 {
			step()
		}
		return firstSeconds, step().Item()
	}

	var lines []string
	var losses []float64
	for _, mode := range []string{"plain", "captured"} {
		step := trainingStep(net, loss)
		if mode == "captured" {
			step = ops.Capture(step).Run
		}
		first, fifth := fromTheStart(step)
		ops.ResetPeakMemory()
		ms := medianMS(10, func() { step() })
		lines, losses = append(lines, fmt.Sprintf(`{"case": "%s:%s", "params": %d, "first_step_s": %.2f, "ms": %.3f, "peak_gib": %.2f, "loss": %.4f}`,
			name, mode, nn.CountParams(net), first, ms, float64(ops.Memory().Peak)/(1<<30), fifth)), append(losses, fifth)
	}
	if os.Getenv("PROFILE") != "" {
		step := trainingStep(net, loss)
		step()
		fmt.Fprintln(os.Stderr, nn.Profile(net, func() { step() }))
	}

	ops.SetFusion(false)
	ops.SetPrecision(ops.FP32)
	_, want := fromTheStart(trainingStep(net, loss))
	for i, line := range lines {
		if !(math.Abs(losses[i]-want) <= 0.03*want) {
			panic(fmt.Sprintf("unfused float32 steps give a loss of %.4f, against %s", want, line))
		}
		fmt.Println(line)
	}
}
