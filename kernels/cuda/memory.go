package cuda

import (
	"errors"
	"fmt"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/internal/hostmem"
)

// Alloc returns memory straight from the driver. It leaves some free for what
// kernels need: their code, the workspace, and the libraries' own memory.
func (b *Backend) Alloc(bytes int) (kernels.Addr, error) {
	defer b.enter().leave()
	fits := func() bool { return int64(bytes) <= b.available() }
	if !fits() && b.workspace.size > workspaceStep {
		b.dropWorkspace()
	}
	if !fits() {
		return 0, noRoom(bytes)
	}
	addr, err := b.alloc(bytes)
	if !errors.Is(err, kernels.ErrOutOfMemory) {
		check(err)
	}
	return addr, err
}

// Available is about how many more bytes Alloc can give.
func (b *Backend) Available() int64 {
	defer b.enter().leave()
	return b.available()
}

func (b *Backend) available() int64 { return b.freeMemory() - min(1<<30, b.gpu.Memory/32) }

// freeMemory returns the bytes that could be allocated. Where the GPU shares the system's
// memory the driver counts the page cache as used, though Linux would give it up.
func (b *Backend) freeMemory() int64 {
	if b.gpu.Integrated {
		return hostmem.Available()
	}
	return must(b.gpu.FreeMemory())
}

func (b *Backend) alloc(bytes int) (kernels.Addr, error) {
	addr, err := b.gpu.Alloc(max(bytes, 1))
	if errors.Is(err, driver.OutOfMemory) {
		err = noRoom(bytes)
	}
	return kernels.Addr(addr), err
}

func noRoom(bytes int) error {
	return fmt.Errorf("%w: the GPU has no room for %d bytes", kernels.ErrOutOfMemory, bytes)
}

// Free waits for earlier work and returns memory to the driver.
func (b *Backend) Free(addr kernels.Addr, _ int) {
	defer b.enter().leave()
	b.wait()
	check(b.gpu.Free(uint64(addr)))
}

func (b *Backend) freeAll(addrs []kernels.Addr) {
	for _, addr := range addrs {
		check(b.gpu.Free(uint64(addr)))
	}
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
