package cuda

import (
	"kiln/kernels"
	"kiln/kernels/internal/intmath"
)

// A workspace is the device memory that calls use for temporary arrays. In a graph,
// neighbouring calls get different parts of it, so that they can run side by side.
type workspace struct {
	workspacePlace
	// The call under way has the bytes [base, base+used).
	base, used int
	// outgrown are earlier workspaces, which work may still be using.
	outgrown []kernels.Addr
	counters kernels.Addr
}

// A workspacePlace is all that decides which memory the next call gets.
type workspacePlace struct {
	addr kernels.Addr
	size int
	// The last call's bytes ended at end, and its counters were in bank.
	end, bank int
}

const (
	workspaceStep = 128 << 20
	// There are counterBanks sets of counterCount counters.
	counterBanks, counterCount = 16, 4096
)

// rewind makes the same calls get the same memory as they did after the last rewind.
func (w *workspace) rewind() { w.end, w.bank = 0, 0 }

// scratch returns memory, aligned to 256 bytes, that is the caller's until leave.
func (b *Backend) scratch(bytes int) kernels.Addr {
	w := &b.workspace
	bytes = intmath.RoundUp(max(bytes, 1), 256)
	if w.used == 0 {
		w.base = w.end
		if b.holder == nil || w.end > w.size/2 || w.end+bytes > w.size {
			w.base = 0
		}
	}
	start := w.base + w.used
	if start+bytes > w.size {
		b.dropWorkspace()
		b.flush() // A graph must not repeat a call that allocates, even if there was no workspace to wait for.
		size := intmath.RoundUp(start+bytes, workspaceStep)
		w.addr, w.size = must(b.alloc(size)), size
	}
	w.used, w.end = w.used+bytes, start+bytes
	return b.borrow(w.addr+kernels.Addr(start), bytes)
}

// releaseScratch takes an earlier value of workspace.used. The call under way may then reuse the scratch memory that it has taken since.
func (b *Backend) releaseScratch(used int) { b.workspace.used = used }

// dropWorkspace frees the workspace, as soon as the call under way is not using it.
func (b *Backend) dropWorkspace() {
	if w := &b.workspace; w.addr != 0 {
		w.outgrown = append(w.outgrown, w.addr)
		w.addr, w.size = 0, 0
		b.wait()
	}
}

func (b *Backend) freeOutgrown() {
	outgrown := b.workspace.outgrown
	b.workspace.outgrown = nil
	b.freeAll(outgrown)
}

func (b *Backend) startCounters() {
	zeros := make([]byte, 4*counterBanks*counterCount)
	b.workspace.counters = must(b.alloc(len(zeros)))
	b.upload(b.workspace.counters, zeros)
}

// counters returns count words that are zero, and that a kernel must leave
// so. Its blocks count there to learn which of them finishes last.
func (b *Backend) counters(count int) kernels.Addr {
	if count > counterCount {
		addr := b.scratch(4 * count)
		b.apply(kernels.Map{Op: kernels.Fill, Dst: kernels.View{Addr: addr, Shape: []int{count}, Strides: []int{1}}})
		return addr
	}
	w := &b.workspace
	w.bank = (w.bank + 1) % counterBanks
	return b.borrow(w.counters+kernels.Addr(4*w.bank*counterCount), 4*counterCount)
}
