//go:build screenshots

package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/go-rod/rod/lib/proto"
)

// TestScreenshots saves a picture of each notebook in each theme, for people to look at:
//
//	KILN_SCREENSHOTS=/some/folder go test -tags screenshots -run TestScreenshots ./cmd/kiln
func TestScreenshots(t *testing.T) {
	folder := os.Getenv("KILN_SCREENSHOTS")
	if folder == "" {
		t.Fatal("KILN_SCREENSHOTS names no folder")
	}
	lab := startLab(t)
	paths, _ := filepath.Glob(filepath.Join(lab.dir, "*.ipynb"))
	for _, path := range paths {
		if needsGPU(t, path) {
			continue
		}
		lab.MustSetViewport(1100, 900, 1, false)
		lab.open(filepath.Base(path))
		lab.eval("window.jupyterapp.commands.execute('notebook:run-all-cells')")
		lab.eval("window.jupyterapp.commands.execute('docmanager:save')")
		for _, theme := range []string{"Dark", "Light"} {
			lab.eval("window.jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab " + theme + "'})")
			lab.await("document.body.dataset.jpThemeName == 'JupyterLab " + theme + "' && !document.querySelector('#jupyterlab-splash')")
			height := lab.MustEval("() => " + panel + ".content.viewportNode.offsetHeight").Int()
			lab.MustSetViewport(1100, height+200, 1, false).MustWaitStable()
			picture, err := lab.Screenshot(false, &proto.PageCaptureScreenshot{})
			if err != nil {
				t.Fatal(err)
			}
			write(t, filepath.Join(folder, strings.TrimSuffix(filepath.Base(path), "ipynb")+strings.ToLower(theme)+".png"), string(picture))
		}
	}
}
