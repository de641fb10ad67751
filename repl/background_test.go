package repl

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"kiln/repl/wire"
)

// stuckTrainer declares a trainer whose third step runs the given statement, which never ends.
func stuckTrainer(statement string) string {
	return `net, never, stuck := nn.NewLinear(1, 1), make(chan bool), true
	var trainer *train.Trainer
	trainer = train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
		if stuck && trainer.Steps() == 2 {
			os.WriteFile("stuck", nil, 0o600)
			` + statement + `
		}
		return net.Forward(ops.Ones(1, 1)).Sum()
	}})
	`
}

func TestABackgroundStepThatNeverEndsIsEnded(t *testing.T) {
	const napUntilStuck = "for _, err := os.Stat(`stuck`); err != nil; _, err = os.Stat(`stuck`) { time.Sleep(time.Millisecond) }\n"
	for name, way := range map[string]struct{ statement, cell, reason string }{
		"an interrupt":        {"for {}", napUntilStuck, "it was interrupted"},
		"an interrupted Wait": {"<-never", "trainer.Wait()", "it was interrupted"},
		"Stop":                {"<-never", napUntilStuck + "trainer.Stop()", "Stop was called"},
		"Stop during Wait":    {"time.Sleep(time.Hour)", "go func() {" + napUntilStuck + "trainer.Stop() }()\n_ = trainer.Wait()", "Stop was called"},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t)
			c.must(stuckTrainer(way.statement))
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			if strings.Contains(name, "interrupt") {
				go func() {
					for !exists("stuck") && ctx.Err() == nil {
						time.Sleep(time.Millisecond)
					}
					interrupt()
				}()
			}
			c.Execute(ctx, wire.Cell{Code: "trainer.Start(5)\n" + way.cell})
			c.must("report := trainer.Wait()")
			c.take()
			c.expect("stuck = false\nfmt.Print(report.Stopped, `; `, trainer.Steps(), trainer.Run(3).Step)", way.reason+"; 2 5")
		})
	}
}

func TestABackgroundRunSaysWhyItStopped(t *testing.T) {
	c := start(t)
	c.must(stuckTrainer("ops.Ones(2).Add(ops.Ones(3))"))
	const run = "trainer.Start(5)\nfor trainer.Running() { time.Sleep(time.Millisecond) }"
	for cell, wants := range map[string][]string{
		"trainer.StopOn()\n" + run: {"stopped after step 2, because of an error", "Add", "In[1]:6"},
		"trainer.StopOn(train.Condition{`it is Monday`, func(train.Check) bool { return true }})\nstuck = false\n" + run + "\nstuck = true": {"because it is Monday"},
	} {
		c.Execute(t.Context(), wire.Cell{Code: cell})
		for shown, i := c.take(), 0; i < len(wants); i++ {
			if !strings.Contains(shown, wants[i]) {
				t.Errorf("it showed %q, want %q", shown, wants[i])
			}
		}
	}
	c.fails("trainer.StopOn()\ntrainer.Start(5)\ntrainer.Wait()", "Add")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
