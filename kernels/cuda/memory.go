package cuda

import (
	"errors"
	"fmt"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
)

// Alloc returns memory straight from the driver.
func (b *Backend) Alloc(bytes int) (kernels.Addr, error) {
	defer b.enter().leave()
	addr, err := b.alloc(bytes)
	if !errors.Is(err, kernels.ErrOutOfMemory) {
		check(err)
	}
	return addr, err
}

func (b *Backend) alloc(bytes int) (kernels.Addr, error) {
	addr, err := b.gpu.Alloc(max(bytes, 1))
	if errors.Is(err, driver.OutOfMemory) {
		err = fmt.Errorf("%w: the GPU has no room for %d bytes", kernels.ErrOutOfMemory, bytes)
	}
	return kernels.Addr(addr), err
}

// Free waits for earlier work and returns memory to the driver.
func (b *Backend) Free(addr kernels.Addr, _ int) {
	defer b.enter().leave()
	b.wait()
	check(b.gpu.Free(uint64(addr)))
}

// Sync waits for earlier work.
func (b *Backend) Sync() {
	defer b.enter().leave()
	b.wait()
}

func (b *Backend) wait() {
	b.flush()
	check(b.gpu.Wait(b.stream))
	if b.workspace.used == 0 {
		b.freeOutgrown()
	}
}

// Download waits for earlier work and copies into dst.
func (b *Backend) Download(dst []byte, src kernels.Addr) {
	defer b.enter().leave()
	b.download(dst, src)
}

func (b *Backend) download(dst []byte, src kernels.Addr) {
	b.wait()
	if len(dst) > 0 {
		check(b.gpu.Download(dst, uint64(src)))
	}
}

// A workspace is the device memory that one call of the back end uses in passing.
type workspace struct {
	addr       kernels.Addr
	size, used int
	// outgrown are earlier workspaces, which work may still be using.
	outgrown []kernels.Addr
}

const smallestWorkspace = 32 << 20

// scratch returns memory, aligned to 256 bytes, that is the caller's until leave.
func (b *Backend) scratch(bytes int) kernels.Addr {
	w := &b.workspace
	bytes = roundUp(max(bytes, 1), 256)
	if w.used+bytes > w.size {
		b.growWorkspace(w.used + bytes)
	}
	w.used += bytes
	return w.addr + kernels.Addr(w.used-bytes)
}

func (b *Backend) growWorkspace(bytes int) {
	w := &b.workspace
	if w.addr != 0 {
		w.outgrown = append(w.outgrown, w.addr)
		w.addr, w.size = 0, 0
		b.wait()
	}
	size := roundUp(bytes, smallestWorkspace)
	w.addr, w.size = must(b.alloc(size)), size
}

func (b *Backend) freeOutgrown() {
	outgrown := b.workspace.outgrown
	b.workspace.outgrown = nil
	for _, addr := range outgrown {
		check(b.gpu.Free(uint64(addr)))
	}
}
