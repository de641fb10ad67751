package queue

import (
	"kiln/kernels"
	"kiln/ops/internal/plan"
)

// These are the calls that are not recorded, or not always.

// Real launches all that was recorded, and returns the address that a virtual one stands for.
// It stays so while the buffer lives.
func (q *Queue) Real(addr kernels.Addr) kernels.Addr {
	defer q.drain()()
	return q.expose(addr)
}

// expose returns the real address of memory that the caller may write without recording a call.
func (q *Queue) expose(addr kernels.Addr) kernels.Addr {
	id, _ := split(addr)
	q.pool.Entry(id).Blank = false
	return q.real(addr)
}

// real returns the address that a virtual one stands for, giving the buffer memory if it has none.
func (q *Queue) real(addr kernels.Addr) kernels.Addr {
	id, offset := split(addr)
	if id == 0 {
		return 0
	}
	err := q.pool.Entry(id).Lost
	if err == nil {
		err = q.pool.Place(id)
	}
	if err != nil {
		panic(&kernels.DeviceError{Call: "using a tensor", Err: err})
	}
	return q.pool.Entry(id).Addr() + kernels.Addr(offset)
}

// largestRecordedUpload is what fits among a kernel's arguments.
const largestRecordedUpload = 1024

// Upload copies src to the device. The caller may reuse src at once.
func (q *Queue) Upload(dst kernels.Addr, src []byte) {
	if len(src) <= largestRecordedUpload {
		q.upload(dst, src)
		return
	}
	// The upload may go ahead of the recorded calls, unless one of them uses its buffer.
	q.mu.Lock()
	if id, _ := split(dst); q.pool.Entry(id).Pin != 0 {
		q.flushOrUnlock()
	}
	defer q.mu.Unlock()
	q.device.Upload(q.expose(dst), src)
}

// Download waits for earlier work and copies into dst.
func (q *Queue) Download(dst []byte, src kernels.Addr) {
	defer q.drain()()
	q.device.Download(dst, q.real(src))
}

// Sync waits for earlier work.
func (q *Queue) Sync() {
	defer q.drain()()
	q.device.Sync()
}

// Summarize waits and describes src.
func (q *Queue) Summarize(src kernels.View) (summary kernels.Summary) {
	defer q.drain()()
	src.Addr = q.real(src.Addr)
	q.retry(true, func() { summary = q.device.Summarize(src) })
	return summary
}

// Histogram waits and counts src's finite values in equal bins.
func (q *Queue) Histogram(src kernels.View, lo, hi float64, bins int) (counts []int) {
	defer q.drain()()
	src.Addr = q.real(src.Addr)
	q.retry(true, func() { counts = q.device.Histogram(src, lo, hi, bins) })
	return counts
}

// Call records work that the back end has no method for, such as a user's kernel. When its batch
// runs, run gets the real address of each view. It may change the views for which changed is
// set, and must not use the queue. The call is never dropped.
func (q *Queue) Call(views []kernels.View, changed []bool, run func(addrs []kernels.Addr) error) {
	c := q.begin(foreign)
	for i := range views {
		if changed[i] {
			c.operand(&views[i], plan.Read|plan.Write)
		} else {
			c.reads(&views[i])
		}
	}
	index := len(q.batch.foreign)
	q.batch.foreign = append(q.batch.foreign, run)
	flags(c, &index)
	c.end()
}
