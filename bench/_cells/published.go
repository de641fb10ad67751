// Compares kiln with what peer/published_reference.py saved, in each precision.

// %%
folder := "published"

// %%
tolerances := map[ops.Precision]float64{ops.FP32: 1e-4, ops.TF32: 1e-2, ops.BF16: 5e-2}
var failures []string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// compare prints how far each of run's results is from diffusers', as a share of its length.
func compare(model string, run func(want map[string]*ops.Tensor) map[string]*ops.Tensor) {
	want, _, err := tensorio.ReadSafetensors(filepath.Join(folder, model, "want.safetensors"))
	if err != nil {
		panic(err)
	}
	for _, precision := range []ops.Precision{ops.FP32, ops.TF32, ops.BF16} {
		ops.SetPrecision(precision)
		for name, got := range run(want) {
			miss := got.Detach().To(ops.Float32).Sub(want[name]).Norm().Item() / want[name].Norm().Item()
			line := fmt.Sprintf("%s %s in %v is off by %.2g", model, name, precision, miss)
			if fmt.Println(line); !(miss <= tolerances[precision]) {
				failures = append(failures, line)
			}
		}
	}
}

for _, entry := range must(os.ReadDir(folder)) {
	switch model, path := entry.Name(), filepath.Join(folder, entry.Name()); model {
	case "sd15":
		net := must(models.LoadUNet2D(path))
		nn.Freeze(net)
		compare(model, func(want map[string]*ops.Tensor) map[string]*ops.Tensor {
			return map[string]*ops.Tensor{"y": net.ForwardText(want["x"], want["t"], want["text"])}
		})
	case "vae":
		vae := must(models.LoadVAE(path))
		nn.Freeze(vae)
		compare(model, func(want map[string]*ops.Tensor) map[string]*ops.Tensor {
			mean, _ := vae.Encode(want["x"])
			return map[string]*ops.Tensor{"mean": mean, "y": vae.Decode(want["z"])}
		})
	case "ddpm":
		net := must(models.LoadUNet2D(path))
		compare(model, func(want map[string]*ops.Tensor) map[string]*ops.Tensor {
			y := net.Forward(want["x"], want["t"])
			return map[string]*ops.Tensor{"y": y, "gradient": ops.Gradients(ops.MSE(y, want["x"]), net.ConvIn.Weight)[0]}
		})
	}
}
if len(failures) > 0 {
	panic("too far from diffusers:\n" + strings.Join(failures, "\n"))
}
