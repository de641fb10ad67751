package kernel

import (
	"context"
	"sync"
)

// An activity holds the request that one of the kernel's lanes is running, if any, so that an interrupt can cancel it.
type activity struct {
	mu      sync.Mutex
	request *request
	cancel  context.CancelFunc
}

// begin returns a context that ends with an interrupt, or with the activity.
func (a *activity) begin(r *request) (ctx context.Context) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.request = r
	ctx, a.cancel = context.WithCancel(context.Background())
	return ctx
}

func (a *activity) end() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.cancel()
	a.request = nil
}

func (a *activity) current() *request {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.request
}

// ifRunning calls f if there is a request. The activity cannot end meanwhile.
func (a *activity) ifRunning(f func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.request != nil {
		f()
	}
}

func (a *activity) interrupt() { a.ifRunning(func() { a.cancel() }) }
