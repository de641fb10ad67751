package repl

import (
	"strings"
	"testing"
)

const (
	netCell     = "net := nn.NewSequential(nn.NewLinear(2, 2))\n"
	trainerCell = `opt := optim.NewSGD(nn.Params(net), 0.1)
		trainer := func(m nn.Sequential) *train.Trainer {
			return train.New(train.Config{Model: m, Optimizer: opt, Loss: func(_, _ *ops.Tensor) *ops.Tensor { return m.Forward(ops.Ones(1, 2)).Square().Mean() }})
		}(net)
`
)

func TestADeclarationNamesWhatIsLeftOnTheEarlierValue(t *testing.T) {
	const both, remedy = "«trainer and opt still hold the earlier net: declare them again to use the new one.\n»", ": declare it again to use the new one.\n»"
	for _, c := range []struct{ before, cell, want string }{
		{"", netCell, both},
		{"", "var (\n n, net = 1, nn.NewLinear(2, 2)\n)", both},
		{"", "%time net := 1\n_ = 0", "trainer and opt still hold"},
		{"", "opt := optim.NewAdamW(nn.Params(net), 1)", "«trainer still holds the earlier opt" + remedy},
		{"w := nn.NewLinear(1, 1); byName := map[string]any{`a`: []any{w}}", "w := 1", "«byName still holds the earlier w" + remedy},
		{"set := dataset.FromTensors(ops.Ones(4, 2), nil); batches := dataset.NewLoader(set, 2)", "set := 1", "«batches still holds the earlier set" + remedy},
		{"type T struct{ a int }; var boxed any = &T{}; var none []T", "type T struct{ b int }", "«none and boxed still hold the earlier type T"},
		{"type G[X any] struct{ a X }; g := G[int]{}", "type G[X any] struct{}", "«g still holds the earlier type G" + remedy},
		{"", netCell + trainerCell, ""},
		{"", "net := net", ""},
		{"", "trainer := 1", ""},
		{"layer := net[0]", "layer := 1", ""},
		{"params := nn.Params(net); other := optim.NewSGD(params, 1)", "params := 1", ""},
		{"x := ops.Ones(2); xs := []*ops.Tensor{x}", "x := 1", ""},
		{"type T struct{ a int }; v := T{}", "type T struct{ a int }", ""},
		{"", "if net := 1; net > 0 {}", ""},
	} {
		t.Run("", func(t *testing.T) {
			s := start(t)
			s.must(netCell + trainerCell + c.before)
			if got := s.must(c.cell); !strings.Contains(got, c.want) || c.want == "" && got != "" {
				t.Errorf("%s\nshowed %q\n  want %q", c.cell, got, c.want)
			}
		})
	}
}

func TestAStaleTrainerIsMarkedAndSaysSo(t *testing.T) {
	c := start(t)
	c.must(netCell + trainerCell)
	c.fails(`net := func() int { panic("no") }()`, "no")
	c.expect("_ = trainer.Run(1)", "")
	c.must(netCell)
	if got := c.must("%vars"); strings.Count(got, "holds the earlier net") != 2 {
		t.Errorf("opt and trainer should be marked in:\n%s", got)
	}
	mentions(t, c.must("_ = trainer.Run(1)"), "trainer still trains with the earlier net")
	c.must(trainerCell)
	if got := c.must("_ = trainer.Run(1)\n%vars"); strings.Contains(got, "earlier") {
		t.Errorf("nothing is stale, but got:\n%s", got)
	}
	c.must("first := net")
	c.must(netCell)
	c.expect("_ = trainer.Run(1)", "")
}

func TestRestoringOverAModelNamesItsHolders(t *testing.T) {
	c := start(t)
	c.must(netCell + "%save\n" + trainerCell)
	mentions(t, c.must("%restore"), "trainer and opt still hold the earlier net")
}

func TestABackgroundRunWithNoVariableIsStopped(t *testing.T) {
	c := start(t)
	c.must(netCell + trainerCell + "reason := make(chan string, 1); trainer.Watch(func(p train.Progress) { if p.Done { reason <- p.Stopped } }); trainer.Start(1 << 30)")
	c.must("kept := []any{trainer}")
	c.expect("trainer := 1", "«kept still holds the earlier trainer: declare it again to use the new one.\n»")
	c.expect("kept[0].(*train.Trainer).Running()", "=> true\n")
	mentions(t, c.must("kept := 1"), "The earlier kept was training in the background", "stopped")
	mentions(t, c.must("<-reason"), "=> kept was declared again")
}

func TestResetPutsTheModesBack(t *testing.T) {
	c := start(t)
	const modes = "fmt.Print(ops.CurrentModes(), ops.Randn(1))"
	want := c.must("%reset\n" + modes)
	c.must("ops.SetModes(ops.Modes{NoGrad: true, Eval: true, Precision: ops.BF16, Seed: 5})")
	c.expect("%reset\n"+modes, want)
}
