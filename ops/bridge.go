package ops

import (
	"sync/atomic"

	"kiln/kernels"
	"kiln/ops/internal/bridge"
)

// internals is what packages collective and nn need of this one.
type internals struct{}

func init() { bridge.Ops = internals{} }

// Device returns the back end itself, which records nothing.
func (internals) Device() kernels.Backend {
	needDevice("dist")
	return device
}

// Flush launches all that was recorded.
func (internals) Flush() { backend.Flush() }

// Address launches all that was recorded, and returns where t lies on the device.
func (internals) Address(t *Tensor) kernels.Addr { return backend.Real(t.view().Addr) }

// Record has run called when the recorded work that uses t has been launched, and before any later such work is.
func (internals) Record(op string, t *Tensor, run func()) {
	c := begin(op, t)
	defer c.end()
	backend.Call([]kernels.View{t.view()}, []bool{true}, func([]kernels.Addr) error {
		run()
		return nil
	})
	t.store.wrote(false)
}

// BackwardTo is that of Tensor, but stores the gradient of each of leaves as soon as it is whole, and then calls finished.
func (internals) BackwardTo(t *Tensor, leaves []*Tensor, finished func(leaf *Tensor)) {
	c := begin("BackwardTo", t)
	defer c.end()
	chosen := variablesOf(c.op, leaves)
	store := func(found foundGrad) {
		leaf := chosen[found.of]
		if leaf != nil || found.of.retained {
			found.of.addGrad(c, found.of.makeRoom(c, found.grad))
		}
		if leaf != nil {
			finished(leaf)
		}
	}
	// What the pass returns is the gradients of the inner tensors that had RetainGrad.
	c.storeGrads(c.differentiate(c.rootOf(t), c.unitSeed(t), nil, passOptions{onLeaf: store}))
}

// StoredGrad is Grad, but leaves a gradient in the type in which it is kept.
func (internals) StoredGrad(t *Tensor) *Tensor {
	c := begin("Grad", t)
	defer c.end()
	if g := c.storedGrad(t); g != nil {
		return g.alias()
	}
	return nil
}

// LendGrad is SetGrad without the copy. g must lie as t does.
func (internals) LendGrad(t, g *Tensor) {
	t.changeVariable("SetGrad", func(v *variable) { v.replaceGrad(g) })
}

// CountBatch adds 1 to a batch norm's count of batches, unless Checkpoint is running the norm for the second time.
func (internals) CountBatch(count *Tensor) {
	c := begin("BatchNorm", count)
	defer c.end()
	if c.needWritable(count); movesStatistics(count) {
		run(count, formula{kernels.Affine, 1, 1}, count).store.wrote(false)
	}
}

// FailReads makes every later read fail with err, since tensors may hold anything once collectives have been aborted.
func (internals) FailReads(err error) { readFailure.Store(&err) }

var readFailure atomic.Pointer[error]
