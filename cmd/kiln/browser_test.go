package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/input"
	"github.com/go-rod/rod/lib/launcher"
)

// A jupyterLab is `kiln lab`, seen through headless Chromium.
type jupyterLab struct {
	*rod.Page
	t          *testing.T
	dir        string // of the notebooks
	url, token string
}

func startLab(t *testing.T) *jupyterLab {
	chromium, found := launcher.LookPath()
	if !found {
		t.Skip("Chromium is not installed")
	}
	lab := &jupyterLab{t: t, dir: t.TempDir(), token: rand.Text()}
	lab.serve()

	browse := launcher.New().Bin(chromium).Leakless(false).NoSandbox(os.Geteuid() == 0).
		Set("disable-gpu").Set("disable-quic").Set("disable-component-update").
		Set("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	browser := rod.New().ControlURL(browse.MustLaunch()).MustConnect().WithPanic(func(cause any) { t.Fatal(cause) })
	t.Cleanup(func() {
		_ = browser.Close()
		browse.Cleanup()
	})
	lab.Page = browser.MustPage().MustSetViewport(1100, 900, 1, false).Timeout(10 * time.Minute)
	return lab
}

// serve starts JupyterLab on loopback, with all that would reach the network turned off.
func (lab *jupyterLab) serve() {
	t := lab.t
	settings := t.TempDir()
	for plugin, values := range map[string]string{
		"apputils-extension/notification": `{"fetchNews": "false", "checkForUpdates": false}`,
		"notebook-extension/tracker":      `{"windowingMode": "none", "scrollPastEnd": false}`,
	} {
		path := filepath.Join(settings, "@jupyterlab", plugin+".jupyterlab-settings")
		_ = os.MkdirAll(filepath.Dir(path), 0o700)
		write(t, path, values)
	}
	free, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	free.Close()
	lab.url = "http://" + free.Addr().String()
	server := exec.Command(kiln, "lab", "--dir", lab.dir, "--", "--no-browser", "--allow-root", "--ip=127.0.0.1",
		fmt.Sprint("--port=", free.Addr().(*net.TCPAddr).Port), "--IdentityProvider.token="+lab.token,
		"--LabApp.expose_app_in_browser=True", "--LabApp.user_settings_dir="+settings,
		"--LabApp.extension_manager=readonly", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
	var log strings.Builder
	server.Stdout, server.Stderr, server.WaitDelay = &log, &log, 5*time.Second
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = server.Process.Signal(syscall.SIGTERM)
		if _ = server.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	eventually(t, "JupyterLab listens", func() bool {
		conn, err := net.Dial("tcp4", free.Addr().String())
		return err == nil && conn.Close() == nil
	})
}

const panel = "window.jupyterapp?.shell.currentWidget"

// await waits until a JavaScript expression is true.
func (lab *jupyterLab) await(condition string) {
	lab.t.Helper()
	if err := lab.Timeout(2 * time.Minute).Wait(rod.Eval("() => Boolean(" + condition + ")")); err != nil {
		lab.t.Fatalf("%s: %v\n%.3000s", condition, err, lab.eval("document.querySelector('.jp-Notebook')?.innerText"))
	}
}

func (lab *jupyterLab) eval(expression string) string {
	return lab.MustEval("() => " + expression).String()
}

func (lab *jupyterLab) open(notebook string) {
	lab.MustNavigate(fmt.Sprintf("%s/lab/workspaces/%s/tree/%s?token=%s", lab.url, rand.Text(), notebook, lab.token))
	lab.await(panel + "?.sessionContext?.session?.kernel?.status == 'idle' && !document.querySelector('#jupyterlab-splash')")
	lab.eval("window.jupyterapp.shell.collapseLeft()")
}

// do starts one of JupyterLab's commands.
func (lab *jupyterLab) do(command string) {
	lab.eval("void window.jupyterapp.commands.execute('" + command + "')")
}

// write types code into a new last cell, and returns an expression for that cell's element.
func (lab *jupyterLab) write(code string) (cell string) {
	index := lab.eval(fmt.Sprintf(`{
		const notebook = %s.content, index = notebook.widgets.length
		notebook.model.sharedModel.insertCell(index, {cell_type: 'code', metadata: {trusted: true}})
		notebook.activeCellIndex = index
		return index
	}`, panel))
	cell = fmt.Sprintf("%s.content.widgets[%s].node", panel, index)
	lab.await(cell + ".querySelector('.cm-content')")
	lab.MustElementByJS("() => " + cell + ".querySelector('.cm-content')").MustClick()
	lab.MustInsertText(code)
	return cell
}

// run starts code in a new cell, and returns an expression for the element of its output.
func (lab *jupyterLab) run(code string) (output string) {
	cell := lab.write(code)
	lab.do("notebook:run-cell")
	return cell + ".querySelector('.jp-OutputArea')"
}

func (lab *jupyterLab) awaitText(element, text string) {
	lab.t.Helper()
	lab.await(fmt.Sprintf("%s.textContent.includes(%q)", element, text))
}

// awaitRedraw calls act, and waits until the picture in an output is another.
func (lab *jupyterLab) awaitRedraw(output string, act func()) {
	lab.t.Helper()
	picture := output + ".querySelector('img, svg')?.outerHTML"
	lab.await("window.earlier = " + picture)
	act()
	lab.await(picture + " && " + picture + " != window.earlier")
}

func TestJupyterLab(t *testing.T) {
	lab := startLab(t)
	write(t, filepath.Join(lab.dir, "empty.ipynb"),
		`{"cells": [], "metadata": {"kernelspec": {"name": "kiln", "display_name": "kiln"}}, "nbformat": 4, "nbformat_minor": 5}`)
	lab.open("empty.ipynb")
	lab.awaitText(lab.run("layer := nn.NewLinear(8, 8)\nfmt.Println(len(nn.Params(layer)), \"parameters\")"), "2 parameters")

	t.Log("completing a name")
	cell := lab.write("layer.Forw")
	lab.Keyboard.MustType(input.Tab)
	lab.await("document.querySelector('.jp-Completer-item') || " + cell + ".textContent.includes('layer.Forward')")
	if !strings.Contains(lab.eval(cell+".textContent"), "layer.Forward") {
		lab.Keyboard.MustType(input.Enter)
	}
	lab.awaitText(cell, "layer.Forward")

	t.Log("watching a live plot")
	training := lab.run(`trainer := train.New(train.Config{Model: layer, Loss: func(_, _ *ops.Tensor) *ops.Tensor {
	time.Sleep(5 * time.Millisecond)
	x := ops.Randn(4, 8)
	return ops.MSE(layer.Forward(x), x)
}})
plot.Live(trainer)
trainer.Run(1_000_000)`)
	lab.awaitRedraw(training, func() {})

	t.Log("interrupting training, and going on")
	lab.do("notebook:interrupt-kernel")
	lab.await("/interrupted/i.test(" + training + ".textContent)")
	lab.awaitText(lab.run("before := trainer.Steps()\ntrainer.Run(5)\nfmt.Println(before > 0, trainer.Steps()-before, \"more\")"), "true 5 more")

	t.Log("moving a slider")
	slider := lab.run(`widget.Interact(func(n int) any { return plot.Lines([]float64{0, 1, float64(n)}) }, widget.Slider("n", 0, 9))`)
	nudge := func() {
		lab.MustElement(".noUi-handle").MustFocus()
		lab.Keyboard.MustType(input.ArrowRight)
	}
	lab.awaitRedraw(slider, nudge)

	t.Log("moving it again in a reloaded page")
	lab.eval("window.jupyterapp.commands.execute('docmanager:save')")
	lab.open("empty.ipynb")
	lab.awaitRedraw(slider, nudge)

	t.Log("printing more than the server lets through at once")
	printed := lab.eval(`{
		const code = 'for i := range 100_000 { fmt.Printf("%039d\\n", i) }'
		const cell = ` + panel + `.sessionContext.session.kernel.requestExecute({code})
		let bytes = 0 // Drawing them would take JupyterLab far longer than the rest of this test.
		cell.onIOPub = message => { bytes += message.content.text?.length ?? 0 }
		return cell.done.then(() => String(bytes))
	}`)
	if printed != "4000000" {
		t.Errorf("%s bytes arrived", printed)
	}
}
