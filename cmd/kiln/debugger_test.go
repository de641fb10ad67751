package main

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"

	"kiln/internal/ptytest"
)

func TestDebugMagicInTheTerminal(t *testing.T) {
	term := ptytest.Start(t, exec.Command(kiln))
	term.Await("In [1]:")
	term.Type("func at(i int) int { squares := []int{0, 1, 4}; return squares[i] }\rat(7)\r")
	term.Await("In [3]:")
	term.Type("%debug\r")
	term.Await("debug>")
	term.Type("squares[2] * i\r")
	term.Await("\n28\n")
	term.Type("quit\r")
	term.Await("In [4]:")
}

// clickAt clicks where the middle of one element's width meets the middle of another's height.
func (lab *jupyterLab) clickAt(column, row string) {
	at := lab.MustEval(fmt.Sprintf(`() => {
		const column = %s.getBoundingClientRect(), row = %s.getBoundingClientRect()
		return {x: column.x + column.width / 2, y: row.y + row.height / 2}
	}`, column, row))
	lab.Mouse.MustMoveTo(at.Get("x").Num(), at.Get("y").Num()).MustClick(proto.InputMouseButtonLeft)
}

func (lab *jupyterLab) debugAForward() {
	lab.t.Log("setting a breakpoint in a Forward")
	lab.create("debugger.ipynb")
	const bug = panel + ".node.querySelector('.jp-DebuggerBugButton[aria-disabled=false]')"
	lab.await(bug)
	const debugging = panel + ".node.dataset.jpDebugger"
	lab.clickAt(bug, bug)
	// JupyterLab drops a click that comes while it is still asking the kernel for debugInfo: it never sends initialize.
	if lab.Timeout(20*time.Second).Wait(rod.Eval("() => Boolean("+debugging+")")) != nil {
		lab.clickAt(bug, bug)
	}
	lab.await(debugging)
	cell := lab.write(`type Net struct{ Layer *nn.Linear } // é
func (n *Net) Forward(x *ops.Tensor) *ops.Tensor {
	doubled := x.Scale(2)
	y := n.Layer.Forward(doubled)
	return y
}`)
	lab.do("notebook:run-cell")
	lab.await(cell + ".querySelector('.jp-InputPrompt').textContent == '[1]:' && " + cell + ".querySelector('.cm-breakpoint-gutter')")
	toggleBreakpoint := func(line int) {
		lab.clickAt(cell+".querySelector('.cm-breakpoint-gutter')", fmt.Sprintf("%s.querySelectorAll('.cm-line')[%d]", cell, line-1))
	}
	toggleBreakpoint(3)
	lab.await("document.querySelector('.jp-DebuggerBreakpoint')")

	lab.t.Log("stopping there in a trainer's step, and looking at a tensor")
	output := lab.run(`net := &Net{nn.NewLinear(8, 8)}
trainer := train.New(train.Config{Model: net, Loss: func(_, _ *ops.Tensor) *ops.Tensor { return net.Forward(ops.Ones(4, 8)).Mean() }})
trainer.Run(3)
fmt.Println("took", trainer.Steps(), "steps")`)
	const variables = "document.querySelector('.jp-DebuggerVariables')"
	awaitLine := func(text string) {
		lab.await(fmt.Sprintf("%s.querySelector('.jp-DebuggerEditor-highlight')?.textContent.includes(%q)", cell, text))
	}
	awaitLine("doubled := ")
	lab.awaitText("document.querySelector('.jp-DebuggerCallstack')", "Net.Forward")
	lab.awaitText(variables, "Tensor [4 8] float32, min 1 max 1")

	lab.t.Log("stepping")
	lab.do("debugger:next")
	awaitLine("y := ")
	lab.awaitText(variables, "Tensor [4 8] float32, min 2 max 2")
	lab.screenshot("debugger")
	lab.eval("void window.jupyterapp.commands.execute('debugger:render-mime-variable', {name: 'doubled'})")
	lab.await("document.querySelector('.jp-DebuggerRichVariable')?.textContent.includes('Tensor [4 8]')")
	lab.screenshot("debugger-tensor")
	lab.eval("[...window.jupyterapp.shell.widgets('main')].find(w => w.hasClass('jp-DebuggerRichVariable')).dispose()")
	lab.eval("window.jupyterapp.commands.execute('docmanager:open', {path: 'debugger.ipynb'}).then(() => 0)")
	lab.await(panel + "?.title.label == 'debugger.ipynb'")

	lab.t.Log("continuing to the next step, and then to the end")
	lab.do("debugger:continue")
	awaitLine("doubled := ")
	toggleBreakpoint(3)
	lab.await("!document.querySelector('.jp-DebuggerBreakpoint')")
	lab.do("debugger:continue")
	lab.awaitText(output, "took 3 steps")
	lab.awaitText(variables, "trainer")
}
