package ops

import (
	"runtime"
	"sync"

	"kiln/internal/turn"
	"kiln/kernels"
	"kiln/ops/internal/pool"
)

// A Graph runs a step that repeats, such as one of training or sampling, as a
// single launch on the GPU.
type Graph struct {
	step   func() *Tensor
	arena  pool.Arena
	device kernels.Graph
	// cleanup closes device if the graph is dropped.
	cleanup runtime.Cleanup
}

// capturing is held while any graph runs.
var capturing sync.Mutex

// Capture returns a graph of step, which may return nil.
//
//	step := ops.Capture(func() *ops.Tensor {
//		loss := ops.MSE(net.Forward(batches.Next()), target)
//		opt.ZeroGrad()
//		loss.Backward()
//		opt.Step()
//		return loss
//	})
//	for range 1000 {
//		step.Run()
//	}
//
// Capturing changes speed and nothing else. Every Run calls step, so batches,
// random numbers, learning rates and Go variables change as they would without
// it. What step asks of the device is held back, and when that matches the last
// run it is replayed at once. Reading a value inside step is right but slow.
//
// A graph keeps the memory of one whole step between runs.
func Capture(step func() *Tensor) *Graph {
	needFunction("Capture", step != nil)
	return &Graph{step: step}
}

// Run calls the step and returns its result.
func (g *Graph) Run() *Tensor {
	needDevice("Run")
	// Inside another graph's step, this one becomes part of that.
	if !capturing.TryLock() {
		return g.step()
	}
	defer capturing.Unlock()
	defer turn.Keep()() // or steps in the background would become part of this one
	if g.device == nil {
		g.device = backend.NewGraph()
		g.cleanup = runtime.AddCleanup(g, closeQuietly, g.device)
	}
	memory.BeginArena(&g.arena)
	failed := true
	defer func() { g.leaveArena(failed) }()
	g.device.Begin()
	defer g.device.End()
	result := g.step()
	failed = false
	return result
}

// leaveArena moves out the tensors that outlive a run, so that the next cannot
// overwrite them. A run that failed keeps no memory: it may have taken all there is.
func (g *Graph) leaveArena(failed bool) {
	if failed {
		memory.EndArena(false)
		memory.CloseArena(&g.arena)
		return
	}
	alone := addressesInUse.TryLock()
	if alone {
		defer addressesInUse.Unlock()
	}
	memory.EndArena(alone)
}

// closeQuietly is for cleanups, whose panic on a failed device would end the process.
func closeQuietly[T interface{ Close() }](resource T) {
	defer func() { _ = recover() }()
	resource.Close()
}

// Close returns the graph's memory now, sooner than the collector would. The graph
// can still run, and is then captured afresh.
func (g *Graph) Close() {
	// While a graph runs, which may be this one, the collector has to do.
	if !capturing.TryLock() {
		return
	}
	defer capturing.Unlock()
	if g.device != nil {
		g.cleanup.Stop()
		g.device.Close()
		g.device = nil
		memory.CloseArena(&g.arena)
	}
}
