// Compile turns each changed src/NAME.cu into compiled/NAME.zip. It runs in
// kernels/cuda, through go generate. Names given as arguments narrow it to those.
//
// It uses $NVCC, or nvcc from the PATH. What CUDA 12 compiles loads on drivers
// for 12 and 13, so commit that.
package main

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"kiln/kernels/cuda/internal/archive"
)

func main() {
	log.SetFlags(0)
	sources, _ := fs.Glob(os.DirFS("src"), "*.cu")
	for _, source := range sources {
		name := strings.TrimSuffix(source, ".cu")
		if len(os.Args) > 1 && !slices.Contains(os.Args[1:], name) {
			continue
		}
		if err := refresh(source, "compiled/"+name+".zip"); err != nil {
			log.Fatalf("%s: %v", source, err)
		}
	}
}

// refresh compiles source unless the archive at path is of its present text.
func refresh(source, path string) error {
	hash, err := archive.Hash(os.DirFS("src"), source)
	if err != nil {
		return err
	}
	if old, err := archive.Open(os.DirFS("."), path); err == nil && old.Comment == hash {
		return nil
	}
	log.Println("compiling", source)
	folder, err := os.MkdirTemp("", "kiln-nvcc")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	if err := compile(filepath.Join("src", source), folder); err != nil {
		return err
	}
	packed, err := pack(folder, hash)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, packed, 0o644)
}

// compile writes each of an archive's members into folder. The code for sm_80 is made
// from the PTX as the oldest driver gets it, which shows that such a driver can take it.
func compile(source, folder string) error {
	backdated := filepath.Join(folder, "backdated.ptx")
	arguments := map[string][]string{
		archive.PTX:    {"-ptx", "-arch=compute_80", source},
		archive.Ampere: {"-cubin", "-arch=sm_80", backdated},
		archive.Hopper: {"-cubin", "-gencode=arch=compute_90a,code=sm_90a", source},
	}
	for _, member := range archive.Members {
		common := []string{"-std=c++17", "-Xptxas=--warn-on-spills", "-o", filepath.Join(folder, member)}
		nvcc := exec.Command(cmp.Or(os.Getenv("NVCC"), "nvcc"), append(common, arguments[member]...)...)
		nvcc.Stdout, nvcc.Stderr = os.Stdout, os.Stderr
		if err := nvcc.Run(); err != nil {
			return fmt.Errorf("making %s: %w", member, err)
		}
		if member == archive.PTX {
			ptx, err := os.ReadFile(filepath.Join(folder, member))
			if err = errors.Join(err, os.WriteFile(backdated, archive.Backdated(ptx), 0o644)); err != nil {
				return err
			}
		}
	}
	return nil
}

func pack(folder, hash string) ([]byte, error) {
	var packed bytes.Buffer
	writer := zip.NewWriter(&packed)
	for _, member := range archive.Members {
		data, err := os.ReadFile(filepath.Join(folder, member))
		if err != nil {
			return nil, err
		}
		file, err := writer.Create(member)
		if err != nil {
			return nil, err
		}
		if _, err := file.Write(data); err != nil {
			return nil, err
		}
	}
	if err := writer.SetComment(hash); err != nil {
		return nil, err
	}
	err := writer.Close()
	return packed.Bytes(), err
}
