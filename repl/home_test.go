package repl

import (
	"os"
	"testing"
)

func TestReadersAndWritersTakeWhatTabCompletes(t *testing.T) {
	c := start(t)
	t.Setenv("HOME", t.TempDir())
	c.must(`!mkdir ~/images
		check := func(_ any, err error) { if err != nil { panic(err) } }
		net := nn.NewLinear(2, 2)
		trainer := train.New(train.Config{Model: net, TensorBoard: "~/board", Loss: func(_, _ *ops.Tensor) *ops.Tensor { return net.Weight.Sum() }})
		trainer.Run(1)
		trainer.Save("~/run.safetensors")
		trainer.Load("~/run.safetensors")
		nn.Save("~/net.safetensors", net)
		nn.Load("~/net.safetensors", net)
		tensorio.WriteNPY("~/x.npy", ops.Zeros(2, 1, 8, 8))
		check(tensorio.ReadNPY("~/x.npy"))
		check(dataset.Open("~/x.npy", 0))
		plot.Images(ops.Randn(8, 8)).Save("~/images/a.png")
		check(dataset.Open("~/images", 8))
		check(dataset.ImageFolder("~/images", 8))
		dataset.WriteTokenFile("~/tokens.bin", []int{1, 2, 3, 4})
		check(dataset.TokenFile("~/tokens.bin", 2))
		%save ~/session.kiln
		!test -d ~/board`)
	if made, _ := os.ReadDir("."); len(made) > 0 {
		t.Errorf("the working folder got %v", made)
	}
	for code, want := range map[string]int{`nn.Load("~/ne`: 1, `os.Open("~/ne`: 0} {
		if got := c.Complete(code, len(code)).Matches; len(got) != want {
			t.Errorf("%s completes to %v", code, got)
		}
	}
}
