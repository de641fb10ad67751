package driver

import "unsafe"

// A TensorMap is a CUtensorMap: how Hopper's copy engine sees an array.
type TensorMap [16]uint64

// A BoxedArray is a bfloat16 array of four axes, innermost first, with the box
// that one copy moves. In shared memory the box has the 128-byte swizzle.
type BoxedArray struct {
	Addr  uint64
	Shape [4]uint64
	// Strides are in bytes, for all but the innermost axis.
	Strides [3]uint64
	Box     [4]uint32
}

const (
	tensorMapBFloat16    = 9 // a CUtensorMapDataType
	tensorMapSwizzle128  = 3 // a CUtensorMapSwizzle
	tensorMapPromote128  = 2 // a CUtensorMapL2promotion
	tensorMapAlignedSize = 128
)

// tensorMapState is the memory that the driver reads and writes to make a TensorMap.
type tensorMapState struct {
	array BoxedArray
	steps [4]uint32
	room  [2 * tensorMapAlignedSize]byte
}

// TensorMap describes an array to the copy engine.
func (c *Context) TensorMap(array BoxedArray) (TensorMap, error) {
	s := &c.tensorMap
	s.array, s.steps = array, [4]uint32{1, 1, 1, 1}
	result := (*TensorMap)(unsafe.Pointer(&s.room[-addressOf(&s.room)%tensorMapAlignedSize]))
	*result = TensorMap{}
	err := c.call("cuTensorMapEncodeTiled", addressOf(result), tensorMapBFloat16, uintptr(len(array.Shape)), uintptr(array.Addr),
		addressOf(&s.array.Shape), addressOf(&s.array.Strides), addressOf(&s.array.Box), addressOf(&s.steps),
		0, tensorMapSwizzle128, tensorMapPromote128, 0)
	return *result, err
}
