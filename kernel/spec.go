package kernel

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/renameio/v2"
)

//go:embed logo.svg
var logo []byte

// UserDataDir returns where Jupyter keeps the current user's kernels and other data.
func UserDataDir() (string, error) {
	if dir := os.Getenv("JUPYTER_DATA_DIR"); dir != "" {
		return dir, nil
	}
	home, err := os.UserHomeDir()
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Jupyter"), err
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "jupyter"), err
}

// PrefixDataDir returns where the Jupyter of a conda or virtual environment keeps its data.
func PrefixDataDir(prefix string) string { return filepath.Join(prefix, "share", "jupyter") }

// Install registers the kernel as "kiln" in one of Jupyter's data directories, and returns the folder that it wrote.
// Jupyter will run command with the path of a connection file added.
func Install(dataDir string, command []string) (string, error) {
	dir := filepath.Join(dataDir, "kernels", "kiln")
	spec, err := json.MarshalIndent(object{
		"argv":           append(command[:len(command):len(command)], "{connection_file}"),
		"display_name":   "Go (kiln)",
		"language":       "go",
		"interrupt_mode": "message",
		"metadata":       object{"debugger": false},
	}, "", " ")
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	if err := renameio.WriteFile(filepath.Join(dir, "logo-svg.svg"), logo, 0o644); err != nil {
		return "", err
	}
	return dir, renameio.WriteFile(filepath.Join(dir, "kernel.json"), append(spec, '\n'), 0o644)
}
