package repl

import (
	"context"
	"errors"
	"fmt"
	"go/token"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"kiln/ops"
	"kiln/repl/internal/cell"
	"kiln/repl/internal/engine"
	"kiln/repl/wire"
)

// Banner says which device the session uses, once it is open.
func (s *Session) Banner() (string, error) {
	device, err := ops.OpenDevice()
	if err != nil {
		return "", err
	}
	s.deviceOpen.Store(true)
	return "Tensors are on the " + device + ".", nil
}

// settle waits for the work that a cell queued, so that a fault in it is that cell's error.
func (s *Session) settle() {
	if s.deviceOpen.Load() {
		ops.Synchronize()
	}
}

// diagnose adds what the device and the variables can tell to the outcome of a cell that failed.
func (r run) diagnose(failure error) {
	if e, ok := errors.AsType[*engine.Error](failure); !ok || e.Kind != engine.Panic {
		return
	}
	if err := r.deviceLost(); err != nil {
		r.outcome.Fatal = fmt.Sprintf("the CUDA context was lost, and every tensor with it (%v)", err)
	} else if strings.Contains(r.outcome.Error.Message, "out of memory") {
		r.aside(context.Background(), func() {
			table := r.memoryTable()
			for _, row := range table.Rows[:min(len(table.Rows), 5)] {
				r.outcome.Error.Trace = append(r.outcome.Error.Trace, fmt.Sprintf("%s holds %s", row[0], row[1]))
			}
		})
	}
}

// cuda compiles the rest of the cell, and declares a variable for each kernel.
func (r run) cuda(part cell.Part) ([]any, error) {
	if strings.TrimSpace(part.Heading()) != part.Name || part.Text() == "" {
		return nil, usageErrorf("%%%%cuda stands alone on its line, above CUDA C++")
	}
	kernels, err := ops.CompileCUDA(r.name, part.Source())
	if err != nil {
		return nil, cudaError(err)
	}
	if len(kernels) == 0 {
		return nil, errors.New("the cell has no __global__ function")
	}
	return nil, r.defineKernels(kernels)
}

func (r run) defineKernels(kernels []*ops.Kernel) error {
	names := r.packageNames(r.engine.Load().Scope())
	prefix := names.qualify(types.NewPackage("kiln/ops", "ops"))
	var source strings.Builder
	for _, d := range names.declarations() {
		source.WriteString(d.Source + "\n")
	}
	for _, k := range kernels {
		if !token.IsIdentifier(k.Name()) {
			return fmt.Errorf("a kernel becomes a Go variable, which cannot be named %s", k.Name())
		}
		fmt.Fprintf(&source, "var %s *%s.Kernel\n", k.Name(), prefix)
	}
	if _, err := r.code(source.String()); err != nil {
		return err
	}
	for _, v := range r.engine.Load().Scope().Variables() {
		if i := slices.IndexFunc(kernels, func(k *ops.Kernel) bool { return k.Name() == v.Name }); i >= 0 {
			v.Value.Set(reflect.ValueOf(kernels[i]))
			r.printf("%v\n", kernels[i])
		}
	}
	return nil
}

// NVRTC writes a place as name(line), and Go as name:line.
var nvrtcPlace = regexp.MustCompile(`(?m)^(\S+)\((\d+)\): `)

func cudaError(err error) error {
	if !nvrtcPlace.MatchString(err.Error()) {
		return err
	}
	lines := strings.Split(strings.TrimSpace(nvrtcPlace.ReplaceAllString(err.Error(), "$1:$2: ")), "\n")
	first := max(slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, "error") }), 0)
	return &wire.Error{Name: errorNames[engine.Compile], Message: lines[first], Trace: lines}
}
