package repl

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"kiln/ops"
	"kiln/repl/wire"
)

func TestOutputStaysWithTheCellThatStartedIt(t *testing.T) {
	c := start(t)
	c.must(`ready, done := make(chan bool), make(chan bool)
		go func() {
			<-ready
			fmt.Print("a")
			println("b")
			display.Clear()
			display.Show("c")
			display.New("d")
			json.NewEncoder(os.Stdout).Encode(1)
			os.Stdout.WriteString("x")
			os.Stderr.Write([]byte("y"))
			fmt.Fprint(io.MultiWriter(io.Discard, os.Stdout), "z")
			time.AfterFunc(0, func() { fmt.Fprint(os.Stderr, "e"); close(done) })
		}()`)
	c.must(`w := ops.Ones(1).RequireGrad()
		trainer := train.New(train.Config{Model: w, Loss: func(_, _ *ops.Tensor) *ops.Tensor { <-done; fmt.Print("step"); return w.Sum() }})`)
	c.must(`close(ready); <-done; trainer.Start(1)`)
	c.must(`for trainer.Running() { time.Sleep(time.Millisecond) }; fmt.Print("mine"); io.StringWriter(os.Stdout).WriteString("!"); _ = 0`)
	for origin, want := range []string{1: "ab\n(clear)cd1\nxyze", 3: "step", 4: "mine!"} {
		if got := c.under[wire.Origin(origin)]; got != want {
			t.Errorf("cell %d shows %q, want %q", origin, got, want)
		}
	}
}

func TestAWidgetPrintsUnderItsControls(t *testing.T) {
	c := start(t)
	c.must(`widget.Interact(func(n int) { fmt.Print("twice is ", 2*n) }, widget.Slider("n", 0, 4))`)
	c.must("_ = 0")
	slider := c.comms[slices.IndexFunc(c.comms, func(m wire.Comm) bool { return bytes.Contains(m.Data, []byte("IntSliderModel")) })]
	c.Comm(t.Context(), wire.Comm{Kind: wire.CommMessage, ID: slider.ID, Data: []byte(`{"method": "update", "state": {"value": 4}}`)})
	if !strings.HasSuffix(c.under[1], "twice is 8") || c.under[0]+c.under[2] != "" {
		t.Errorf("the cells show %v", c.under)
	}
}

func TestRunningAWidgetsCellAgainFreesWhatItHeld(t *testing.T) {
	c := start(t)
	const code = `{ big := ops.Ones(1 << 20); widget.Interact(func(n int) any { return big.At(n) }, widget.Slider("n", 0, 4)) }`
	before := ops.MemoryInUse()
	for range 5 {
		c.Execute(t.Context(), wire.Cell{Code: code, Origin: 1})
	}
	if held := (ops.MemoryInUse() - before) >> 20; held != 4 {
		t.Errorf("%d MiB are held by one view of 4 MiB", held)
	}
	c.Execute(t.Context(), wire.Cell{Origin: 2, Deleted: []wire.Origin{1}})
	if held := (ops.MemoryInUse() - before) >> 20; held != 0 {
		t.Errorf("%d MiB are held by a deleted cell", held)
	}
}
