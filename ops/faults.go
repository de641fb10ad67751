package ops

import (
	"slices"
	"sync"

	"kiln/internal/probe"
)

// indexSites names the ops whose kernels check indices.
var indexSites struct {
	sync.Mutex
	ops []string
}

// site returns the number by which a kernel reports a bad index of this op.
func (c *call) site() int {
	indexSites.Lock()
	defer indexSites.Unlock()
	if !slices.Contains(indexSites.ops, c.op) {
		indexSites.ops = append(indexSites.ops, c.op)
	}
	return slices.Index(indexSites.ops, c.op)
}

// cpuIndices keeps one goroutine's bad index from being reported to another, or
// from cancelling its optimizer step.
var cpuIndices sync.Mutex

// watchingIndices launches a kernel that checks indices, or that a bad one would
// cancel. A GPU has not run it on return, so there the next read reports the fault.
func watchingIndices(launch func()) {
	if !onCPU() {
		launch()
		return
	}
	cpuIndices.Lock()
	defer cpuIndices.Unlock()
	launch()
	backend.Flush()
	raiseFault("")
}

// raiseLateFault must follow a wait: taking the fault sooner would let an
// optimizer step that is still queued go ahead.
func raiseLateFault() {
	if err := readFailure.Load(); err != nil {
		panic(Errorf("dist", "%v; collectives were aborted, so tensors may hold anything", *err))
	}
	if !onCPU() && probe.Current() != probe.Display {
		raiseFault("; the GPU met it in an earlier call, and has applied no optimizer step since")
	}
}

func raiseFault(note string) {
	if fault := device.TakeFault(); fault != nil {
		indexSites.Lock()
		defer indexSites.Unlock()
		panic(Errorf(indexSites.ops[fault.Site], "index %d is out of range [0, %d)%s", fault.Index, fault.Limit, note))
	}
}
