package pool

import (
	"runtime"
	"runtime/metrics"
	"sync/atomic"
)

// spareCores is the number of cores from which one can spin without slowing the collector.
const spareCores = 6

// collect runs Go's collector, and returns once weak pointers show what it found.
//
// They do when marking ends, but runtime.GC goes on to sweep the whole heap, waking other threads as it goes.
// With cores to spare, another goroutine does that, and this one spins until the runtime's count of forced
// collections rises, which it does when marking ends. If some other runtime.GC raises it first, a dead buffer
// may be missed until the next collection, but a live one is never taken for dead.
func collect() {
	if runtime.GOMAXPROCS(0) < spareCores {
		runtime.GC()
		return
	}
	sample := []metrics.Sample{{Name: "/gc/cycles/forced:gc-cycles"}}
	marked := func() uint64 {
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	var swept atomic.Bool
	before := marked()
	go func() {
		runtime.GC()
		swept.Store(true)
	}()
	for spins := 1; !swept.Load(); spins++ {
		if spins%1024 == 0 && marked() != before { // Reading the count takes a lock that the collector needs.
			return
		}
	}
}
