// Package nvrtc compiles CUDA C++ at run time, and tells what kernels it defines.
package nvrtc

import (
	"cmp"
	_ "embed" // For the prelude.
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"

	"kiln/kernels/cuda/internal/library"
)

//go:embed prelude.cuh
var prelude string

// standardHeaders may be included, and add nothing to the prelude and to what NVRTC declares.
var standardHeaders = strings.Fields(`cuda.h cuda_runtime.h device_launch_parameters.h
	assert.h float.h limits.h math.h stddef.h stdint.h stdio.h stdlib.h
	string.h cassert cfloat climits cmath cstddef cstdint cstdio cstdlib cstring`)

// A Compiler is the NVRTC library. It is safe for concurrent use.
type Compiler struct {
	headerFolders []string
	// capabilities are those of the GPUs that it knows, in rising order.
	capabilities []int32

	errorString   func(status int32) string
	createProgram func(program *uintptr, source, name string, headers int32, texts, names **byte) int32
	destroy       func(program *uintptr) int32
	addExpression func(program uintptr, expression string) int32
	compile       func(program uintptr, count int32, options **byte) int32
	loweredName   func(program uintptr, expression string, name **byte) int32
	log, ptx      output
	cubin         output
}

// An output is the pair of functions that give one result of a compilation.
type output struct {
	size func(program uintptr, size *uintptr) int32
	read func(program uintptr, into []byte) int32
}

// of returns the result, which is empty if there is none.
func (o output) of(program uintptr) []byte {
	var size uintptr
	if o.size(program, &size) != 0 || size == 0 {
		return nil
	}
	data := make([]byte, size)
	if o.read(program, data) != 0 {
		return nil
	}
	return data
}

// Open loads the NVRTC that suits a driver's version.
func Open(driverVersion int) (*Compiler, error) {
	lib, err := library.Open(library.NVRTC, driverVersion)
	if err != nil {
		return nil, err
	}
	c := &Compiler{headerFolders: lib.HeaderFolders()}
	var countCapabilities, listCapabilities func(into *int32) int32
	for name, function := range map[string]any{
		"nvrtcGetNumSupportedArchs": &countCapabilities, "nvrtcGetSupportedArchs": &listCapabilities,
		"nvrtcGetErrorString": &c.errorString, "nvrtcCreateProgram": &c.createProgram, "nvrtcDestroyProgram": &c.destroy,
		"nvrtcAddNameExpression": &c.addExpression, "nvrtcCompileProgram": &c.compile, "nvrtcGetLoweredName": &c.loweredName,
		"nvrtcGetProgramLogSize": &c.log.size, "nvrtcGetProgramLog": &c.log.read,
		"nvrtcGetPTXSize": &c.ptx.size, "nvrtcGetPTX": &c.ptx.read,
		"nvrtcGetCUBINSize": &c.cubin.size, "nvrtcGetCUBIN": &c.cubin.read,
	} {
		address, err := lib.Symbol(name)
		if err != nil {
			return nil, err
		}
		purego.RegisterFunc(function, address)
	}
	var count int32
	if status := countCapabilities(&count); status != 0 {
		return nil, errors.New(c.errorString(status))
	}
	c.capabilities = make([]int32, count)
	listCapabilities(&c.capabilities[0])
	return c, nil
}

// A Target is the GPU to compile for.
type Target struct {
	// Capability is 10·major + minor.
	Capability int
	// PTX asks for PTX even if machine code can be had.
	PTX bool
}

// architecture names machine code for the GPU. If this NVRTC is too old to know the GPU,
// it names PTX for the latest one before it, which the driver then compiles.
func (c *Compiler) architecture(t Target) string {
	i, known := slices.BinarySearch(c.capabilities, int32(t.Capability))
	switch {
	case !known:
		return fmt.Sprintf("compute_%d", c.capabilities[max(i-1, 0)])
	case t.PTX:
		return fmt.Sprintf("compute_%d", t.Capability)
	case t.Capability == 90:
		return "sm_90a"
	}
	return fmt.Sprintf("sm_%d", t.Capability)
}

// A Program is compiled source.
type Program struct {
	// Image is machine code or PTX, for the driver to load.
	Image []byte
	// Kernels are sorted by name.
	Kernels []Kernel
}

// Compile builds source. Each of its errors starts with "name:line:".
func (c *Compiler) Compile(name, source string, target Target) (*Program, error) {
	if strings.ContainsRune(source, 0) {
		return nil, fmt.Errorf("%s: the source holds a NUL byte", name)
	}
	j := job{name: name, source: strings.TrimPrefix(source, "\ufeff"), architecture: c.architecture(target)}
	built, err := c.run(j)
	if err != nil {
		return nil, err
	}
	symbols := entrySymbols(built.ptx)
	if len(symbols) == 0 {
		return nil, fmt.Errorf("%s: no __global__ function is defined (a template needs an explicit instantiation)", name)
	}
	// The symbol of an extern "C" kernel has no types in it, so a second run asks for them.
	for _, symbol := range symbols {
		if !isMangled(symbol) {
			j.expressions = append(j.expressions, signatureExpression(symbol))
		}
	}
	var asked result
	if len(j.expressions) > 0 {
		if asked, err = c.run(j); err != nil {
			return nil, err
		}
	}
	program := &Program{Image: built.cubin}
	if len(built.cubin) == 0 {
		program.Image = []byte(built.ptx)
	}
	for _, symbol := range symbols {
		kernel, err := describe(symbol, asked.lowered[signatureExpression(symbol)])
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		kernel.NeedsShared = needsShared(built.ptx, symbol)
		program.Kernels = append(program.Kernels, kernel)
	}
	slices.SortFunc(program.Kernels, func(a, b Kernel) int { return cmp.Compare(a.Name, b.Name) })
	return program, nil
}

// A job is one run of the compiler, which also mangles the given expressions.
type job struct {
	name, source, architecture string
	expressions                []string
}

type result struct {
	ptx     string
	cubin   []byte
	lowered map[string]string
}

// The names by which NVRTC knows the texts. The user's name need not suit a file.
const sourceFile, preludeFile = "kiln_source.cu", "kiln_prelude.cuh"

func (c *Compiler) run(j job) (result, error) {
	names := cStrings(append([]string{preludeFile}, standardHeaders...))
	texts := cStrings(append([]string{prelude}, make([]string, len(standardHeaders))...))
	var program uintptr
	if status := c.createProgram(&program, j.source+"\n", sourceFile, int32(len(names)), &texts[0], &names[0]); status != 0 {
		return result{}, errors.New(c.errorString(status))
	}
	defer c.destroy(&program)
	for _, expression := range j.expressions {
		c.addExpression(program, expression) // A failure shows as a missing name.
	}
	arguments := []string{"--gpu-architecture=" + j.architecture, "--std=c++17", "--pre-include=" + preludeFile}
	for _, folder := range c.headerFolders {
		arguments = append(arguments, "--include-path="+folder)
	}
	options := cStrings(arguments)
	if status := c.compile(program, int32(len(options)), &options[0]); status != 0 {
		return result{}, errors.New(cmp.Or(reword(string(c.log.of(program)), j.name), c.errorString(status)))
	}
	r := result{unix.ByteSliceToString(c.ptx.of(program)), c.cubin.of(program), map[string]string{}}
	for _, expression := range j.expressions {
		var lowered *byte
		c.loweredName(program, expression, &lowered)
		r.lowered[expression] = unix.BytePtrToString(lowered)
	}
	return r, nil
}

func cStrings(texts []string) []*byte {
	pointers := make([]*byte, len(texts))
	for i, text := range texts {
		pointers[i] = &append([]byte(text), 0)[0]
	}
	return pointers
}

var (
	position = regexp.MustCompile(regexp.QuoteMeta(sourceFile) + `\((\d+)\)`)
	tally    = regexp.MustCompile(`(?m)^(\d+ .*detected in the compilation of .*|Compilation terminated\.|Remark: The warnings can be suppressed.*)$`)
)

// reword gives a log's positions as name:line, and drops what is not about the source.
func reword(log, name string) string {
	log = tally.ReplaceAllString(position.ReplaceAllString(log, sourceFile+":$1"), "")
	return strings.Trim(strings.ReplaceAll(log, sourceFile, name), "\x00\n")
}
