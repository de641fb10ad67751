package train_test

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"kiln/ops"
	"kiln/ops/dataset"
	"kiln/ops/internal/expect"
	"kiln/ops/nn"
	"kiln/ops/optim"
	"kiln/ops/tensorio"
	"kiln/ops/train"
)

func TestResumeIsExact(t *testing.T) {
	want, path := unbroken(t), filepath.Join(t.TempDir(), "run.safetensors")
	first := train.New(config(t))
	first.Run(7)
	first.Advance()
	first.Advance()
	expect.OK(t, first.Save(path))
	resume := func(path string) *train.Trainer {
		c := config(t)
		ops.Seed(99)
		trainer := train.New(c)
		trainer.Run(2)
		expect.OK(t, trainer.Load(path))
		trainer.Run(5)
		return trainer
	}
	expect.Equal(t, "the resumed run", outcome(resume(path)), want)
	expect.Near(t, "the run resumed from the sample", resume("testdata/version1.safetensors").Validate(), resume(path).Validate(), 1e-3)
	expect.OK(t, nn.Load(path, config(t).Model))
}

// photos writes 12 images in two classes, with an empty class between them.
func photos(t *testing.T) string {
	dir := t.TempDir()
	for _, class := range []string{"ant", "bee", "cow"} {
		expect.OK(t, os.Mkdir(filepath.Join(dir, class), 0o777))
	}
	for i := range 12 {
		image := ops.Full(float64(i)/8-0.75, 3, 1, 1)
		expect.OK(t, tensorio.WriteImage(fmt.Sprintf("%s/%s/%d.bmp", dir, []string{"ant", "cow"}[i%2], i), image))
	}
	return dir
}

// photoRun classifies a folder in bfloat16 or float32, with an optimizer that has two groups if it is given options.
func photoRun(t *testing.T, dir string, dtype ops.DType, options ...optim.Option) *train.Trainer {
	expect.Precision(t, ops.FP32)
	set, err := dataset.ImageFolder(dir, 1)
	expect.OK(t, err)
	data, held := set.Split(0.25)
	net := nn.NewLinear(3, 3)
	net.Weight = net.Weight.Detach().To(dtype).RequireGrad()
	opt := optim.NewAdamW(nn.Params(net), 0.1)
	if options != nil {
		opt = optim.NewAdamW([]*ops.Tensor{net.Weight}, 0.1, options...).AddGroup([]*ops.Tensor{net.Bias}, optim.RateScale(2))
	}
	return train.New(train.Config{
		Model: net, Optimizer: opt, Data: dataset.NewLoader(data, 2), Validation: dataset.NewLoader(held, 2), ValidateEvery: 2,
		Loss: func(x, labels *ops.Tensor) *ops.Tensor {
			train.Metric("brightness", x)
			return ops.CrossEntropy(net.Forward(x.Flatten(1)), labels)
		},
	})
}

var update = flag.Bool("update", false, "write the sample checkpoint of the present version")

func TestACheckpointHoldsSettingsAndMetrics(t *testing.T) {
	const sample = "testdata/version2.safetensors"
	dir, path := photos(t), filepath.Join(t.TempDir(), "run.safetensors")
	first := photoRun(t, dir, ops.BFloat16, optim.WeightDecay(0.5), optim.Betas(0.5, 0.9))
	first.Run(5)
	expect.OK(t, first.Save(path))
	if *update {
		expect.OK(t, first.Save(sample))
	}
	first.Run(5)
	for path, tolerance := range map[string]float64{path: 0, sample: 1e-3} {
		second := photoRun(t, photos(t), ops.BFloat16)
		expect.OK(t, second.Load(path))
		expect.Near(t, "the loss", second.Run(5).Loss, first.History().Current().Losses[9], tolerance)
		b := second.History().Current()
		expect.Equal(t, "the curves' lengths", []int{len(b.Validation), len(b.Metrics["brightness"]), len(b.ValidationMetrics["brightness"])}, "[5 10 5]")
	}
	expect.OK(t, photoRun(t, dir, ops.Float32).Load(path))
}

// The first release wrote the sample after 5 steps of photoRun, and then printed the two numbers after 5 more.
func TestAFolderRunOfFormat1GoesOnExactly(t *testing.T) {
	dir, path := photos(t), filepath.Join(t.TempDir(), "run.safetensors")
	first, second := photoRun(t, dir, ops.Float32), photoRun(t, dir, ops.Float32)
	expect.OK(t, first.Load("testdata/version1-folder.safetensors"))
	first.Run(2)
	expect.OK(t, first.Save(path))
	expect.OK(t, second.Load(path))
	expect.Near(t, "the loss", second.Run(3).Loss, 1.04327392578125, 1e-4)
	expect.Near(t, "the validation loss", second.Validate(), 0.8614969253540039, 1e-4)
}

func TestResumingOnOtherDataIsRefusedUnlessAskedFor(t *testing.T) {
	path := filepath.Join(t.TempDir(), "run.safetensors")
	first := photoRun(t, photos(t), ops.Float32)
	first.Run(3)
	expect.OK(t, first.Save(path))
	for want, change := range map[string]func(dir string) error{
		"its classes were [ant bee cow], and are now [ant cow dog]": func(dir string) error { return os.Rename(dir+"/bee", dir+"/dog") },
		"examples were added, removed or changed":                   func(dir string) error { return os.Rename(dir+"/ant/0.bmp", dir+"/cow/0.bmp") },
	} {
		dir := photos(t)
		expect.OK(t, change(dir))
		second := photoRun(t, dir, ops.Float32)
		before, err := second.Validate(), second.Load(path)
		if expect.Error(t, err, path, want, "train.OnOtherData"); !errors.Is(err, train.ErrOtherData) || second.Validate() != before {
			t.Errorf("the error is %v, and the model changed or it does not wrap ErrOtherData", err)
		}
		expect.OK(t, second.Load(path, train.OnOtherData))
		expect.Equal(t, "the step", second.Run(1).Step, "4")
	}
}

func TestLoadRefuses(t *testing.T) {
	withSGD := func(options ...optim.Option) (train.Config, *train.Trainer) {
		c := config(t)
		c.Optimizer = optim.NewSGD(nn.Params(c.Model), 0.1, options...)
		return c, train.New(c)
	}
	path := filepath.Join(t.TempDir(), "run.safetensors")
	c, trainer := withSGD(optim.Momentum(0.9))
	trainer.Run(2)
	expect.OK(t, train.New(config(t)).Save(path))
	expect.Error(t, trainer.Load(path), path, "the optimizer AdamW, not SGD")
	other, plain := withSGD()
	other.Model.(nn.Sequential)[2] = nn.NewLinear(8, 8)
	expect.OK(t, plain.Save(path))
	expect.Error(t, trainer.Load(path), path, "extra (2.bias")
	data, err := os.ReadFile(path)
	expect.OK(t, err)
	expect.OK(t, os.WriteFile(path, data[:len(data)-1], 0o666))
	expect.Error(t, trainer.Load(path), path, "truncated")
	expect.OK(t, nn.Save(path, c.Model))
	expect.Error(t, trainer.Load(path), path, "no training run")

	_, twin := withSGD(optim.Momentum(0.9))
	trainer.Run(3)
	twin.Run(5)
	expect.Equal(t, "the run afterwards", outcome(trainer), outcome(twin))
}
