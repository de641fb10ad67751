package cuda

import (
	"sync/atomic"
	"unsafe"

	"kiln/kernels"
)

// faults is where kernels report a bad index. See src/fault.cuh.
type faults struct {
	// gate is a word on the device, set from the first fault until the work
	// that follows TakeFault. Updates do nothing while it is set.
	gate kernels.Addr
	// report is host memory, which the device sees at reportAddr.
	report     *faultReport
	reportAddr kernels.Addr
	// taken is set by TakeFault, for the other ranks of a job to hear of.
	taken atomic.Bool
}

type faultReport struct {
	ready              atomic.Int64
	site, index, limit int64
}

// faultArgs is what a kernel needs to raise a fault.
type faultArgs struct {
	gate, report kernels.Addr
	site         int64
}

func (f *faults) at(site int) faultArgs { return faultArgs{f.gate, f.reportAddr, int64(site)} }

func (b *Backend) startFaults() {
	memory, addr, err := b.gpu.AllocHost(int(unsafe.Sizeof(faultReport{})))
	check(err)
	clear(memory)
	b.faults = faults{gate: must(b.alloc(4)), report: (*faultReport)(unsafe.Pointer(&memory[0])), reportAddr: kernels.Addr(addr)}
	b.upload(b.faults.gate, make([]byte, 4))
}

// TakeFault returns and clears the first bad index that finished work met.
// Updates that are already queued still do nothing.
func (b *Backend) TakeFault() *kernels.IndexFault {
	report := b.faults.report
	if report.ready.Load() == 0 {
		return nil
	}
	defer b.enter().leave()
	if report.ready.Swap(0) == 0 {
		return nil
	}
	fault := &kernels.IndexFault{Site: int(report.site), Index: report.index, Limit: report.limit}
	b.upload(b.faults.gate, make([]byte, 4))
	b.faults.taken.Store(true)
	return fault
}
