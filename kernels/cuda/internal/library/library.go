// Package library finds and opens NVIDIA's optional libraries: on the loader's
// path, under CUDA_HOME, or in a conda or pip environment.
package library

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
)

// Setting is the environment variable that says where cuDNN and cuBLASLt are: a
// list of folders to search first, or "none" to do without both.
const Setting = "KILN_CUDA_LIBRARIES"

// Kind is one of the optional libraries.
type Kind string

// The optional libraries.
const (
	CuBLASLt Kind = "cuBLASLt"
	CuDNN    Kind = "cuDNN"
	NVRTC    Kind = "NVRTC"
	NCCL     Kind = "NCCL"
)

// Why [Open] may fail, besides a library that does not load.
var (
	ErrNotFound  = errors.New("not found")
	ErrTurnedOff = errors.New("turned off by " + Setting + "=none")
)

// A Library is an open shared library.
type Library struct {
	// Path is a bare file name if the loader found the library by itself.
	Path   string
	handle uintptr
}

// Symbol returns the address of a function, for purego.SyscallN or RegisterFunc.
func (l *Library) Symbol(name string) (uintptr, error) { return purego.Dlsym(l.handle, name) }

// Open loads a library that suits a driver, whose version is 1000·major +
// 10·minor. That can take half a second.
func Open(kind Kind, driverVersion int) (*Library, error) {
	if turnedOff(kind) {
		return nil, ErrTurnedOff
	}
	if kind == CuDNN {
		// cuDNN loads these by name when an engine needs them, and does without otherwise.
		_, _ = Open(CuBLASLt, driverVersion)
		_, _ = Open(NVRTC, driverVersion)
	}
	failure := ErrNotFound
	for _, path := range candidates(fileNames(kind, driverVersion)) {
		handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
		if err == nil {
			openCompanions(kind, path)
			return &Library{Path: path, handle: handle}, nil
		}
		// A bare name that the loader has no file for is no failure. One that lacks a dependency is.
		if !strings.HasPrefix(err.Error(), path+": cannot open") || filepath.IsAbs(path) {
			failure = err
		}
	}
	return nil, failure
}

func turnedOff(kind Kind) bool {
	return (kind == CuBLASLt || kind == CuDNN) && os.Getenv(Setting) == "none"
}

// loaderCache lists the libraries in the system's folders.
const loaderCache = "/etc/ld.so.cache"

// Installed reports whether [Open] has a file to try. It loads nothing, and so is quick.
func Installed(kind Kind, driverVersion int) bool {
	names := fileNames(kind, driverVersion)
	cache, _ := os.ReadFile(loaderCache)
	return !turnedOff(kind) && slices.ContainsFunc(candidates(names), func(path string) bool {
		return filepath.IsAbs(path) || bytes.Contains(cache, []byte(path+"\x00")) ||
			len(within(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), names)) > 0
	})
}

// openCompanions loads what the library at path will later ask for by name,
// which the loader would not find beside it.
func openCompanions(kind Kind, path string) {
	if kind != NVRTC || !filepath.IsAbs(path) {
		return
	}
	for _, builtins := range glob(filepath.Dir(path), "libnvrtc-builtins.so.*") {
		_, _ = purego.Dlopen(builtins, purego.RTLD_LAZY) // NVRTC reports it if this was needed.
	}
}

// fileNames lists the versions of a library that a driver can run, newest first.
func fileNames(kind Kind, driverVersion int) []string {
	if kind == CuDNN {
		return []string{"libcudnn.so.9"}
	}
	if kind == NCCL {
		return []string{"libnccl.so.2"}
	}
	stem := map[Kind]string{CuBLASLt: "libcublasLt", NVRTC: "libnvrtc"}[kind]
	var names []string
	for major := min(driverVersion/1000, 13); major >= 12; major-- {
		names = append(names, fmt.Sprintf("%s.so.%d", stem, major))
	}
	return names
}

// candidates lists what to give the loader, best first.
func candidates(names []string) []string {
	return slices.Concat(within(filepath.SplitList(os.Getenv(Setting)), names), names, within(installFolders(), names))
}

// within lists the files of those names in the folders.
func within(folders, names []string) (paths []string) {
	for _, folder := range folders {
		for _, name := range names {
			path, _ := filepath.Abs(filepath.Join(folder, name))
			if _, err := os.Stat(path); err == nil {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// installFolders lists where toolkits and Python environments keep libraries.
func installFolders() []string {
	roots := []string{os.Getenv("CUDA_HOME"), os.Getenv("CUDA_PATH"), os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")}
	for _, name := range []string{"python3", "python"} {
		// A link is not followed: it leads out of a virtual environment.
		if python, err := exec.LookPath(name); err == nil {
			roots = append(roots, filepath.Dir(filepath.Dir(python)))
		}
	}
	if home, err := os.UserHomeDir(); err == nil {
		roots = append(roots, filepath.Join(home, ".local"))
	}
	var folders []string
	for _, root := range append(roots, "/usr/local", "/usr/local/cuda") {
		if root != "" {
			folders = append(folders, filepath.Join(root, "lib64"), filepath.Join(root, "lib"))
			folders = append(folders, glob(root, "lib/python3*/*-packages/nvidia/*/lib")...)
		}
	}
	return folders
}

// HeaderFolders lists the folders that hold CUDA's headers, nearest to l first.
func (l *Library) HeaderFolders() []string {
	libraries := installFolders()
	if filepath.IsAbs(l.Path) {
		libraries = slices.Insert(libraries, 0, filepath.Dir(l.Path))
	}
	var folders []string
	for _, folder := range append(libraries, "/usr/lib") {
		root := filepath.Dir(folder)
		for _, header := range append(glob(root, "include/cuda_bf16.h"), glob(root, "targets/*/include/cuda_bf16.h")...) {
			// CUDA 13 moved the C++ libraries into cccl.
			folders = append(folders, filepath.Dir(header), filepath.Join(filepath.Dir(header), "cccl"))
		}
	}
	return folders
}

// glob matches a pattern below root, whose own name is no pattern.
func glob(root, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(root), pattern)
	for i, match := range matches {
		matches[i] = filepath.Join(root, match)
	}
	return matches
}
