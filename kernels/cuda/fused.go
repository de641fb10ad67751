package cuda

import (
	"io/fs"
	"maps"
	"slices"
	"sync"

	"kiln/kernels"
	"kiln/kernels/cuda/internal/archive"
	"kiln/kernels/cuda/internal/driver"
	"kiln/kernels/cuda/internal/ptx"
)

// formulas are the functions that fused kernels are made of.
var formulas = sync.OnceValue(func() *ptx.Formulas {
	members := must(archive.Open(compiled, "compiled/formulas.zip"))
	return ptx.ParseFormulas(string(must(fs.ReadFile(members, archive.PTX))))
})

type fused struct {
	b      *Backend
	kernel *ptx.Kernel
	launch driver.Launch
	// extents gives the memory that each array covers, from its start.
	extents []region
}

// Parts is that of [kernels.Folding].
func (b *Backend) Parts(p *kernels.Program) int { return ptx.Parts(p, b.gpu.Multiprocessors) }

// Fuse writes a kernel for each program. The driver compiles, side by side, those whose
// text is new to this process, and keeps what it compiles in its own cache on disk.
func (b *Backend) Fuse(programs []*kernels.Program) []kernels.Fused {
	defer b.enter().leave()
	target := ptx.Target{Multiprocessors: b.gpu.Multiprocessors, EarlyLaunch: b.earlyLaunch, Formulas: formulas()}
	written, missing := make([]*ptx.Kernel, len(programs)), map[string]bool{}
	for i, p := range programs {
		if written[i] = ptx.Write(p, target); b.generated[written[i].Text] == 0 {
			missing[written[i].Text] = true
		}
	}
	texts := slices.Collect(maps.Keys(missing))
	for i, function := range must(b.gpu.CompileAll(texts, ptx.Entry)) {
		b.generated[texts[i]] = function
	}
	all := make([]kernels.Fused, len(programs))
	for i, k := range written {
		all[i] = &fused{b, k, driver.Launch{
			Function: b.generated[k.Text], Early: b.earlyLaunch,
			Geometry: driver.Geometry{Grid: [3]uint32{uint32(k.Blocks), 1, 1}, Block: [3]uint32{uint32(k.Threads), 1, 1}},
		}, b.extentsOf(programs[i])}
		k.Fit(must(b.gpu.Resident(b.generated[k.Text], k.Threads)) * b.gpu.Multiprocessors)
		k.Text = ""
	}
	return all
}

func (b *Backend) extentsOf(p *kernels.Program) []region {
	extents := make([]region, len(p.Arrays))
	for _, in := range p.Code {
		switch in.Kind {
		case kernels.Load, kernels.Store:
			last := lastOffset(kernels.View{Shape: p.Shape, Strides: p.Arrays[in.Array].Strides})
			extents[in.Array] = region{to: kernels.Addr((last + 1) * in.DType.Size()), written: in.Kind == kernels.Store}
		case kernels.SumColumns:
			batch, _, columns := p.Sizes()
			extents[in.Array] = region{to: kernels.Addr(batch * b.Parts(p) * columns * kernels.Float32.Size()), written: true}
		}
	}
	return extents
}

func (f *fused) Run(arrays []kernels.Addr, words []uint64) {
	b := f.b
	defer b.enter().leave()
	for i, extent := range f.extents {
		b.footprint = append(b.footprint, region{arrays[i], arrays[i] + extent.to, extent.written})
	}
	b.arguments = f.kernel.AppendArguments(b.arguments[:0], arrays, words)
	b.submit(&command{launch: f.launch, data: b.arguments})
}
