package cuda

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"kiln/kernels"
)

var openShared = sync.OnceValues(func() (*Backend, error) { return Open(0) })

// openGPU returns the back end that all tests share, or skips the test.
func openGPU(t testing.TB) *Backend {
	t.Helper()
	b, err := openShared()
	if errors.Is(err, ErrNoDevice) {
		t.Skip("needs a GPU:", err)
	} else if err != nil {
		t.Fatal(err)
	}
	return b
}

// allocate returns device memory that lasts as long as the test.
func allocate(t testing.TB, b *Backend, size int) kernels.Addr {
	t.Helper()
	addr, err := b.Alloc(size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { b.Free(addr, size) })
	return addr
}

func TestUploadsArriveWhole(t *testing.T) {
	b := openGPU(t)
	source := rand.NewChaCha8([32]byte{})
	for _, size := range []int{1, 1024, 1025, slabBytes + 3, 17*slabBytes + 1} {
		want, got := make([]byte, size), make([]byte, size)
		_, _ = source.Read(want)
		addr := allocate(t, b, size)
		b.Upload(addr, want)
		b.Download(got, addr)
		if !bytes.Equal(got, want) {
			t.Errorf("%d bytes came back changed", size)
		}
	}
}

func TestOutOfMemoryIsAnErrorThatPasses(t *testing.T) {
	b := openGPU(t)
	if _, err := b.Alloc(2 * int(b.Capacity())); !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Fatalf("got %v, want ErrOutOfMemory", err)
	}
	allocate(t, b, 1<<20)
}

func TestALargeWorkspaceMakesWayForTensors(t *testing.T) {
	b := openGPU(t)
	b.enter().scratch(2 * workspaceStep)
	b.leave()
	if _, err := b.Alloc(math.MaxInt); err == nil || b.workspace.size > workspaceStep {
		t.Errorf("got %v, with a workspace of %d bytes", err, b.workspace.size)
	}
}

func TestAWorkspaceThatIsOutOfMemorySaysSo(t *testing.T) {
	b := openGPU(t)
	scratch := func(bytes int) *kernels.DeviceError {
		defer b.enter().leave()
		return kernels.Attempt(func() { b.scratch(bytes) })
	}
	if err := scratch(2 * int(b.Capacity())); err == nil || !errors.Is(err, kernels.ErrOutOfMemory) {
		t.Errorf("got %v", err)
	}
	if err := scratch(1); err != nil {
		t.Errorf("afterwards, got %v", err)
	}
}

func TestSizesPast32BitsAreRefused(t *testing.T) {
	b := openGPU(t)
	addr := allocate(t, b, 4)
	row := func(width int) kernels.View {
		return kernels.View{Addr: addr, Shape: []int{1, 1, 1, width}, Strides: []int{width, 1, width, 1}}
	}
	for want, work := range map[string]func(){
		"more than a launch can have": func() { b.Random(row((1<<32+1)*4*flatThreads), kernels.Random{}) },
		"to pool or resize":           func() { b.Resize(row(1), row(1<<32+1), true) },
	} {
		if err := kernels.Attempt(work); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
