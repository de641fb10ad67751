package cuda

import (
	"errors"
	"fmt"
	"math"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/library"
	"kiln/kernels/cuda/internal/nvrtc"
)

func (b *Backend) compileSource(name, source string) (*nvrtc.Program, error) {
	compiler, err := b.compiler()
	if err != nil {
		return nil, fmt.Errorf("compiling CUDA needs NVRTC (%w). %s", err, installAdvice(library.NVRTC))
	}
	return compiler.Compile(name, source, nvrtc.Target{Capability: b.gpu.Capability, PTX: b.gpu.Portable})
}

// Compile builds CUDA C++ with NVRTC. The kernels stay loaded for good.
func (b *Backend) Compile(name, source string) ([]kernels.UserKernel, error) {
	program, err := b.compileSource(name, source)
	if err != nil {
		return nil, err
	}
	var loaded []kernels.UserKernel
	failure := kernels.Attempt(func() {
		defer b.enter().leave()
		module := must(b.loadImage(program.Image))
		for _, k := range program.Kernels {
			handle := must(b.gpu.Function(module, k.Symbol))
			mostShared := b.gpu.SharedBytes - must(b.gpu.StaticShared(handle))
			loaded = append(loaded, &userKernel{b, k, function{handle: handle}, must(b.gpu.MaxThreads(handle)), mostShared})
		}
	})
	if failure != nil {
		return nil, failure
	}
	return loaded, nil
}

type userKernel struct {
	b         *Backend
	signature nvrtc.Kernel
	function  function
	// maxShared is the shared memory that the kernel's arrays of fixed size leave.
	maxThreads, maxShared int
}

func (k *userKernel) Name() string { return k.signature.Name }

func (k *userKernel) Params() []string { return k.signature.Params }

func (k *userKernel) Check(grid, block [3]int, sharedBytes int) error {
	_, err := k.geometry(grid, block, sharedBytes)
	return err
}

func (k *userKernel) Launch(grid, block [3]int, sharedBytes int, args [][]byte) error {
	geometry, err := k.geometry(grid, block, sharedBytes)
	if err != nil {
		return err
	}
	if len(args) != len(k.Params()) {
		return fmt.Errorf("the kernel takes %d arguments, got %d", len(k.Params()), len(args))
	}
	words := make([]byte, driver.WordBytes*len(args))
	for i, arg := range args {
		if len(arg) > driver.WordBytes {
			return fmt.Errorf("argument %d has %d bytes, and the limit is %d", i+1, len(arg), driver.WordBytes)
		}
		copy(words[i*driver.WordBytes:], arg)
	}
	defer k.b.enter().leave()
	if err := kernels.Attempt(func() { k.b.allowShared(&k.function, sharedBytes) }); err != nil {
		return err
	}
	k.b.submit(&command{launch: driver.Launch{Function: k.function.handle, Geometry: geometry, Words: true}, data: words})
	return nil
}

// geometry checks a launch's size now, since a graph may hold the launch back.
func (k *userKernel) geometry(grid, block [3]int, sharedBytes int) (driver.Geometry, error) {
	g := driver.Geometry{SharedBytes: uint32(sharedBytes)}
	gridLimits, blockLimits := [3]int{math.MaxInt32, maxGridYZ, maxGridYZ}, [3]int{1024, 1024, 64}
	for i, axis := range "XYZ" {
		if grid[i] < 1 || grid[i] > gridLimits[i] {
			return g, fmt.Errorf("the grid's %c must be 1 to %d, got %d", axis, gridLimits[i], grid[i])
		}
		if block[i] < 1 || block[i] > blockLimits[i] {
			return g, fmt.Errorf("the block's %c must be 1 to %d, got %d", axis, blockLimits[i], block[i])
		}
		g.Grid[i], g.Block[i] = uint32(grid[i]), uint32(block[i])
	}
	if threads := block[0] * block[1] * block[2]; threads > k.maxThreads {
		return g, fmt.Errorf("a block of this kernel has at most %d threads, got %d", k.maxThreads, threads)
	}
	if sharedBytes < 0 || sharedBytes > k.maxShared {
		return g, fmt.Errorf("a block of this kernel can be given at most %d bytes of shared memory, got %d", k.maxShared, sharedBytes)
	}
	if sharedBytes == 0 && k.signature.NeedsShared {
		return g, errors.New("the kernel has an extern __shared__ array; give its size with WithShared")
	}
	return g, nil
}
