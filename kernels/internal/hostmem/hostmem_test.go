package hostmem

import (
	"errors"
	"testing"
	"unsafe"

	"kiln/kernels"
)

func TestBlocksAreAlignedAndApart(t *testing.T) {
	h := New()
	var blocks [][]byte
	for i := range 200 {
		size := []int{1, 256, 257, 5000, largestShared, largestShared + 1}[i%6]
		block, err := h.Alloc(size)
		if err != nil || uintptr(block)%256 != 0 {
			t.Fatalf("%d bytes gave %p, %v", size, block, err)
		}
		blocks = append(blocks, unsafe.Slice((*byte)(block), size))
		blocks[i][0], blocks[i][size-1] = byte(i), byte(i)
	}
	for i, block := range blocks {
		if block[0] != byte(i) || block[len(block)-1] != byte(i) {
			t.Errorf("block %d was overwritten", i)
		}
		if err := h.Free(unsafe.Pointer(&block[0]), len(block)); err != nil {
			t.Error(err)
		}
	}
}

func TestStopsShortOfTheLimitAndRecovers(t *testing.T) {
	const limit, size = 32 << 20, 1 << 20
	h := New()
	h.gauge = func(mapped int64) usage { return usage{limit, limit - mapped} }
	var blocks []unsafe.Pointer
	block, err := h.Alloc(size)
	for ; err == nil && len(blocks) < 100; block, err = h.Alloc(size) {
		blocks = append(blocks, block)
	}
	if !errors.Is(err, kernels.ErrOutOfMemory) || len(blocks) != 30 {
		t.Fatalf("stopped after %d MiB with %v", len(blocks), err)
	}
	working, err := h.AllocWorking(size)
	if err != nil {
		t.Fatalf("no working memory is left: %v", err)
	}
	if err := errors.Join(h.Free(working, size), h.Free(blocks[0], size)); err != nil {
		t.Fatal(err)
	}
	if _, err := h.Alloc(size); err != nil {
		t.Errorf("after freeing a block: %v", err)
	}
}
