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
