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
	"github.com/go-rod/rod/lib/proto"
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
	go lab.EachEvent(func(*proto.PageJavascriptDialogOpening) { // whether to leave a page with unsaved changes
		_ = proto.PageHandleJavaScriptDialog{Accept: true}.Call(lab.Page)
	})()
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
		lab.screenshot("failure")
		lab.t.Fatalf("%s: %v\n%.3000s", condition, err, lab.eval("("+panel+"?.node ?? document.body).innerText"))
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

// pictureIn returns an expression for the source of the last picture that can be seen in an element.
func pictureIn(element string) string {
	return "[..." + element + ".querySelectorAll('img')].findLast(picture => picture.checkVisibility())?.src"
}

// screenshot saves the page in the folder that KILN_SCREENSHOTS names, if any, for people to look at.
func (lab *jupyterLab) screenshot(name string) {
	if folder := os.Getenv("KILN_SCREENSHOTS"); folder != "" {
		write(lab.t, filepath.Join(folder, name+".png"), string(lab.MustScreenshot()))
	}
}

func (lab *jupyterLab) save() {
	lab.eval("window.jupyterapp.commands.execute('docmanager:save')")
}

// openCopy saves the open notebook, and opens an edited copy of it with no kernel.
func (lab *jupyterLab) openCopy(notebook, name string, edit *strings.Replacer) {
	lab.save()
	saved, err := os.ReadFile(filepath.Join(lab.dir, notebook))
	if err != nil {
		lab.t.Fatal(err)
	}
	write(lab.t, filepath.Join(lab.dir, name), edit.Replace(string(saved)))
	lab.eval("window.jupyterapp.commands.execute('docmanager:open', {path: '" + name + "', kernelPreference: {shouldStart: false}}).then(() => 0)")
	lab.await(fmt.Sprintf("%s.title.label == %q && %[1]s.content.widgets[1]?.node.querySelector('.jp-OutputArea')", panel, name))
}

// create opens a new, empty notebook.
func (lab *jupyterLab) create(notebook string) {
	write(lab.t, filepath.Join(lab.dir, notebook),
		`{"cells": [], "metadata": {"kernelspec": {"name": "kiln", "display_name": "kiln"}}, "nbformat": 4, "nbformat_minor": 5}`)
	lab.open(notebook)
}

// awaitRedraw calls act, and waits until the picture in an output is another.
func (lab *jupyterLab) awaitRedraw(output string, act func()) {
	lab.t.Helper()
	picture := pictureIn(output)
	lab.await("window.earlier = " + picture)
	act()
	lab.await(picture + " && " + picture + " != window.earlier")
}

func TestJupyterLab(t *testing.T) {
	lab := startLab(t)
	lab.trainAndInterrupt()
	lab.keepOutputInPlace()
	lab.useWidgets()
	lab.debugAForward()
	lab.exportAsHTML()
}

func (lab *jupyterLab) trainAndInterrupt() {
	t := lab.t
	lab.create("training.ipynb")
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

	t.Log("reloading the page under a live plot")
	live := lab.run("plot.Live(trainer)\ntrainer.Start(1_000_000)")
	lab.awaitText(live, " left")
	lab.save()
	lab.open("training.ipynb")
	lab.await("atob(" + live + ".querySelector('img').src.split(',')[1]).includes('call plot.Live again')")
	if os.Getenv("KILN_SCREENSHOTS") != "" {
		lab.eval(live + ".scrollIntoView()")
		time.Sleep(6 * time.Second) // for the note to appear
		lab.screenshot("reloaded-plot")
	}
	lab.awaitText(lab.run("trainer.Stop()\n6 * 7"), "42")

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

func (lab *jupyterLab) keepOutputInPlace() {
	lab.t.Log("printing and clearing from an earlier cell's goroutine")
	lab.create("output.ipynb")
	early := lab.run("wake := make(chan bool)\nfmt.Println(\"first\")\ngo func() { <-wake; display.Clear(); fmt.Println(\"from the goroutine\") }()")
	lab.awaitText(early, "first")
	late := lab.run("fmt.Println(\"mine\")\nclose(wake)\ntime.Sleep(100 * time.Millisecond)")
	lab.await(early + ".innerText.trim() == 'from the goroutine' && " + late + ".innerText.trim() == 'mine'")

	lab.t.Log("skipping a cell after an error")
	failing, skipped := lab.write("time.Sleep(time.Second)\npanic(\"oops\")"), lab.write("1 + 1")
	lab.do("notebook:extend-marked-cells-above")
	lab.do("notebook:run-cell")
	lab.awaitText(failing+".querySelector('.jp-OutputArea')", "oops")
	lab.await(skipped + ".querySelector('.jp-InputPrompt').textContent == '[ ]:'")
}

func (lab *jupyterLab) useWidgets() {
	t := lab.t
	t.Log("moving a slider")
	lab.create("widgets.ipynb")
	view := lab.run(`widget.Interact(func(n int, name string) any {
	fmt.Println("drawing", name, n)
	return plot.Lines([]float64{0, 1, float64(n)}).Title(name)
}, widget.Slider("n", 0, 9), widget.Dropdown("name", "linear", "cosine"))`)
	nudge := func() {
		lab.MustElement(".noUi-handle").MustFocus()
		lab.Keyboard.MustType(input.ArrowRight)
	}
	lab.awaitRedraw(view, nudge)

	t.Log("changing a dropdown while a cell runs, and interrupting that")
	busy := lab.run("fmt.Println(\"busy\")\nfor {}")
	lab.awaitText(busy, "busy")
	lab.MustElement(".widget-dropdown select").MustSelect("cosine")
	time.Sleep(time.Second) // for the change to reach the session, where it waits
	lab.do("notebook:interrupt-kernel")
	lab.awaitText(view, "drawing cosine 5")
	lab.screenshot("widget")

	t.Log("reopening the notebook with no kernel")
	seen := lab.eval(pictureIn(view))
	lab.openCopy("widgets.ipynb", "copy.ipynb", strings.NewReplacer())
	lab.await(fmt.Sprintf("%s == %q", pictureIn(view), seen))
	lab.await(view + ".innerText.includes('n = 5, name = cosine') && !" + view + ".innerText.includes('Loading')")
	lab.screenshot("widget-without-kernel")

	t.Log("moving the slider in a reloaded page")
	lab.open("widgets.ipynb")
	lab.awaitRedraw(view, nudge)
	lab.await(view + ".innerText.includes('drawing cosine 6') && !" + view + ".innerText.includes('cosine 5')")
	lab.screenshot("widget-reloaded")
}

func (lab *jupyterLab) exportAsHTML() {
	lab.t.Log("exporting as HTML, sanitized as JupyterLab suggests")
	lab.create("export.ipynb")
	lab.awaitText(lab.run(`net := nn.NewSequential(nn.NewLinear(40, 8), nn.NewTanh())
still := diffusion.ModelFunc(func(x, _ *ops.Tensor) *ops.Tensor { return x.Scale(0.9) })
path := diffusion.NewSampler("ddim", still, diffusion.Linear(100), ops.Randn(4, 1, 16, 16), 9).Trajectory()
display.Show(ops.Randn(30, 40), nn.Summary(net, ops.Ones(2, 40)), plot.Animate(path), nn.State(net), "end")`), "end")

	lab.openCopy("export.ipynb", "untrusted.ipynb", strings.NewReplacer("net :=", "net  :="))
	untrusted := panel + ".content.widgets[1].node"
	lab.await(untrusted + ".innerText.split('328 parameters').length == 2 && " + untrusted + ".querySelector('summary').checkVisibility()")
	lab.screenshot("untrusted")

	lab.MustNavigate(fmt.Sprintf("%s/nbconvert/html/export.ipynb?sanitize_html=true&token=%s", lab.url, lab.token))
	const outputs = "document.querySelector('.jp-OutputArea')"
	lab.await(outputs + "?.innerText.includes('328 parameters') && " + pictureIn(outputs))
	lab.screenshot("export")
	if text := lab.eval(outputs + ".innerText"); strings.Contains(text, "<") || !strings.Contains(text, "Tensor [30 40]") {
		lab.t.Errorf("the export reads:\n%.3000s", text)
	}
}
