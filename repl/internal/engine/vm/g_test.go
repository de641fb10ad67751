package vm

import "testing"

// This fails if the runtime keeps the running goroutine, or the top of its stack, elsewhere than g_*.s looks.
func TestTheAssemblyFindsTheGoroutineAndItsStack(t *testing.T) {
	own, differs := goroutine(), make(chan bool)
	go func() { differs <- goroutine() != own }()
	if !<-differs || goroutine() != own {
		t.Error("goroutines are not told apart")
	}
	const frame, depth = 1 << 10, 100
	var descend func(n int) int
	descend = func(n int) int {
		var padding [frame]byte
		if padding[n] = 1; n == 0 {
			return stackInUse()
		}
		return descend(n-1) + int(padding[n-1])
	}
	if top, grown := stackInUse(), descend(depth); top > 16*frame || grown-top < depth*frame || grown-top > 2*depth*frame {
		t.Errorf("%d bytes of stack are in use, and %d at %d frames of %d below", top, grown, depth, frame)
	}
}
