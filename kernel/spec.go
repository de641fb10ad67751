package kernel

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"

	"kiln/internal/atomicfile"
)

//go:embed logo.svg
var logo []byte

// userDataDir returns where Jupyter keeps the current user's kernels and other data.
func userDataDir() (string, error) {
	if dir := os.Getenv("JUPYTER_DATA_DIR"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Jupyter"), err
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "jupyter"), err
}

// specDir returns the kernel's folder in the environment at prefix, or the user's own if prefix is empty.
func specDir(prefix string) (dir string, err error) {
	if dir = filepath.Join(prefix, "share", "jupyter"); prefix == "" {
		dir, err = userDataDir()
	}
	return filepath.Join(dir, "kernels", "kiln"), err
}

// Install registers the kernel as "kiln" in the conda or virtual environment at prefix, or for the user if that is empty.
// Jupyter will run command with the path of a connection file added. It returns the folder that it wrote.
func Install(prefix string, command []string) (string, error) {
	dir, err := specDir(prefix)
	if err != nil {
		return "", err
	}
	spec, err := json.MarshalIndent(object{
		"argv":           append(slices.Clip(command), "{connection_file}"),
		"display_name":   "Go (kiln)",
		"language":       "go",
		"interrupt_mode": "message",
		"metadata":       object{"debugger": true},
	}, "", " ")
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := atomicfile.SaveBytes(filepath.Join(dir, "logo-svg.svg"), logo); err != nil {
		return "", err
	}
	return dir, atomicfile.SaveBytes(filepath.Join(dir, "kernel.json"), append(spec, '\n'))
}

// searchPath returns the folders in which Jupyter looks for kernels, in its order.
func searchPath() []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("JUPYTER_PATH")), func(dir string) bool { return dir == "" })
	if jupyter, err := exec.LookPath("jupyter"); err == nil { // Its environment is the folder above bin.
		dirs = append(dirs, filepath.Join(filepath.Dir(filepath.Dir(jupyter)), "share", "jupyter"))
	}
	if user, err := userDataDir(); err == nil {
		dirs = append(dirs, user)
	}
	return append(dirs, "/usr/local/share/jupyter", "/usr/share/jupyter")
}

// Installed returns the folder where Jupyter will find the kernel, or why it would fail to start it.
func Installed() (string, error) {
	for _, dataDir := range searchPath() {
		dir := filepath.Join(dataDir, "kernels", "kiln")
		data, err := os.ReadFile(filepath.Join(dir, "kernel.json"))
		if err != nil {
			continue
		}
		var spec struct{ Argv []string }
		if json.Unmarshal(data, &spec) != nil || len(spec.Argv) == 0 {
			return "", fmt.Errorf("the kernel.json in %s is damaged", dir)
		}
		if _, err := exec.LookPath(spec.Argv[0]); err != nil {
			return "", fmt.Errorf("%s names %s, which is gone", dir, spec.Argv[0])
		}
		return dir, nil
	}
	return "", errors.New("not registered with Jupyter")
}
