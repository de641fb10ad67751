package cuda

import "kiln/kernels"

// pending stands for the kernels that are not written yet.
type pending struct {
	kernels.Elementwise
	kernels.Indexing
	kernels.Rows
	kernels.Norms
	kernels.Imaging
	kernels.Optimizing
}

var _ kernels.Backend = (*Backend)(nil)

func (b *Backend) CopyAll([]kernels.Transfer) { panic("not written yet") }
