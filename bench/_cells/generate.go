// %% GPT-2 124M writes one sequence, by greedy choice.
%load timing.go
ops.SetPrecision(ops.BF16)
const length = 512
net, prompt := models.NewGPT2(models.GPT2Config{}), []int{464, 2068, 7586, 21831}
var text []int
ms := medianMS(1, func() { text = slices.Collect(net.Generate(prompt, length, models.Sampling{TopK: 1})) })

// Unfused float32 logits of the whole text must put each token at the top, to within rounding.
ops.SetFusion(false)
ops.SetPrecision(ops.FP32)
logits := net.Forward(ops.NewInts(append(prompt, text...), 1, len(prompt)+length)).Select(0, 0).Slice(0, len(prompt)-1, -1)
if short := logits.Max(1).Sub(ops.Gather(logits, 1, ops.NewInts(text, length, 1)).Squeeze(1)).Max().Item(); !(short < 0.1) {
	panic(fmt.Sprint("a token's logit is below the best by ", short))
}
fmt.Printf(`{"case": "GPT-2 generation", "tokens_per_s": %.0f}`+"\n", 1e3*length/ms)
