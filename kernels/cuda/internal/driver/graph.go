package driver

import (
	"errors"
	"slices"
	"unsafe"
)

// A Graph is captured work, ready to launch.
type Graph struct{ template, executable uintptr }

// Node is a CUgraphNode.
type Node uintptr

const (
	captureRelaxed  = 2 // CU_STREAM_CAPTURE_MODE_RELAXED
	setDependencies = 1 // CU_STREAM_SET_CAPTURE_DEPENDENCIES
)

// Capture returns what work puts on the stream as a graph, running none of it.
func (c *Context) Capture(s Stream, work func() error) (g Graph, err error) {
	if err := c.call("cuStreamBeginCapture_v2", uintptr(s), captureRelaxed); err != nil {
		return g, err
	}
	err = work()
	c.out[0] = 0
	if ended := c.call("cuStreamEndCapture", uintptr(s), addressOf(&c.out[0])); ended != nil {
		return g, errors.Join(err, ended)
	}
	g.template = uintptr(c.out[0])
	if err == nil {
		g.executable, err = c.get("cuGraphInstantiateWithFlags", g.template, 0)
	}
	if err != nil {
		return Graph{}, errors.Join(err, c.call("cuGraphDestroy", g.template))
	}
	return g, nil
}

// Ends returns the nodes that the next work on a capturing stream would follow.
// After a launch that is its node alone.
func (c *Context) Ends(s Stream) ([]Node, error) {
	status, nodes, count := &c.out[0], &c.out[1], &c.out[2]
	err := c.call("cuStreamGetCaptureInfo_v2", uintptr(s), addressOf(status), 0, 0, addressOf(nodes), addressOf(count))
	if err != nil {
		return nil, err
	}
	return slices.Clone(unsafe.Slice(pointerIn[Node](nodes), *count)), nil
}

// Branch makes the next work on a capturing stream follow just the given nodes.
func (c *Context) Branch(s Stream, after []Node) error {
	c.launch.after = after
	return c.call("cuStreamUpdateCaptureDependencies", uintptr(s), addressOf(unsafe.SliceData(after)), uintptr(len(after)), setDependencies)
}

// Patch changes a kernel's size and arguments for later launches of the graph.
func (c *Context) Patch(g Graph, n Node, l *Launch, args []byte) error {
	c.launch.node = nodeParams{function: l.Function, geometry: l.Geometry, parameters: c.parameters(l, args)}
	return c.call("cuGraphExecKernelNodeSetParams_v2", g.executable, uintptr(n), addressOf(&c.launch.node))
}

// LaunchGraph queues a graph.
func (c *Context) LaunchGraph(s Stream, g Graph) error {
	return c.call("cuGraphLaunch", g.executable, uintptr(s))
}

// DestroyGraph releases a graph once its launches have finished.
func (c *Context) DestroyGraph(g Graph) error {
	return errors.Join(c.call("cuGraphExecDestroy", g.executable), c.call("cuGraphDestroy", g.template))
}
