package ops

import (
	"kiln/internal/scope"
	"kiln/internal/turn"
	"kiln/ops/internal/pool"
)

// A Graph runs a step that repeats, such as one of training or sampling, as a
// single launch on the GPU.
type Graph struct{ step func() *Tensor }

// capturing is set inside a graph's step.
var capturing = scope.NewKey[bool]()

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
// it. It says where a step ends: all that step asks of the device is fused as one
// batch, and when that matches an earlier run it is replayed at once. A plain training
// loop gets the same without saying. Reading a value inside step is right but slower.
func Capture(step func() *Tensor) *Graph {
	needFunction("Capture", step != nil)
	return &Graph{step: step}
}

// Run calls the step and returns its result.
func (g *Graph) Run() (result *Tensor) {
	needDevice("Run")
	if capturing.Get() { // It becomes part of the step around it.
		return g.step()
	}
	// The turn is kept, or training in the background could change a model in the middle of the step.
	defer turn.Keep()()
	defer capturing.Enter(true)()
	backend.Step(func() { result = g.step() })
	return result
}

// Close returns to the device the memory that steps keep for their temporaries between
// runs. The graph can still run.
func (g *Graph) Close() {
	needDevice("Close")
	backend.Memory((*pool.Pool).DropArena)
}
