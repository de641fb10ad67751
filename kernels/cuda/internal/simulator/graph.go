package simulator

import (
	"slices"
	"unsafe"
)

// A graph is captured work. The handle of a node is its index plus 1.
type graph struct{ nodes []node }

type node struct {
	work  func(*device)
	after []int // handles
}

type stream struct {
	capturing *graph
	// ends are the nodes that the next captured launch will follow.
	ends []int
}

func (s *stream) mustNotCapture() {
	if s.capturing != nil {
		fail(invalidValue, "the stream is capturing")
	}
}

func (d *device) beginCapture(a []uintptr) {
	s := find[stream](d, a[0])
	s.mustNotCapture()
	s.capturing = new(graph)
}

func (d *device) endCapture(a []uintptr) {
	s := find[stream](d, a[0])
	d.create(a[1], s.capturing)
	*s = stream{}
}

func (d *device) captureInfo(a []uintptr) {
	s := find[stream](d, a[0])
	*at[uintptr](a[4]), *at[int](a[5]) = addressOf(s.ends), len(s.ends)
}

func (d *device) setDependencies(a []uintptr) {
	find[stream](d, a[0]).ends = slices.Clone(unsafe.Slice(at[int](a[1]), a[2]))
}

func (d *device) instantiate(a []uintptr) {
	d.create(a[0], &graph{slices.Clone(find[graph](d, a[1]).nodes)})
}

func (d *device) patch(a []uintptr) {
	params := at[struct { // a CUDA_KERNEL_NODE_PARAMS_v2
		function uintptr
		geometry
		pointers uintptr
	}](a[2])
	l := newLaunch(find[kernel](d, params.function), params.geometry, params.pointers)
	find[graph](d, a[0]).nodes[a[1]-1].work = func(d *device) { d.run(l) }
}

// launchGraph starts from the last node, and runs before each only what it depends on.
// A dependency that is missing therefore changes the order.
func (d *device) launchGraph(a []uintptr) {
	nodes := find[graph](d, a[0]).nodes
	done := make([]bool, len(nodes))
	var run func(i int)
	run = func(i int) {
		if done[i] {
			return
		}
		done[i] = true
		for _, handle := range slices.Backward(nodes[i].after) {
			run(handle - 1)
		}
		nodes[i].work(d)
	}
	for i := range slices.Backward(nodes) {
		run(i)
	}
}
