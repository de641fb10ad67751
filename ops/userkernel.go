package ops

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"kiln/kernels"
)

// A Kernel is a CUDA function of your own. [CustomGrad] gives it a gradient.
type Kernel struct {
	compiled    kernels.UserKernel
	sharedBytes int
}

// Dim3 is the size of a grid or of a block. Zero fields mean 1.
type Dim3 struct{ X, Y, Z int }

// CompileCUDA compiles CUDA C++ and returns its __global__ functions. Errors are
// reported against name. It needs a GPU, and the NVRTC library.
func CompileCUDA(name, source string) ([]*Kernel, error) {
	if _, err := OpenDevice(); err != nil {
		return nil, err
	}
	compiler, ok := device.(kernels.Compiler)
	if !ok {
		return nil, errors.New("CUDA kernels need a GPU, and the device is the CPU (see kiln doctor)")
	}
	compiled, err := compiler.Compile(name, source)
	all := make([]*Kernel, len(compiled))
	for i, k := range compiled {
		all[i] = &Kernel{compiled: k}
	}
	return all, err
}

// Name returns the function's name.
func (k *Kernel) Name() string { return k.compiled.Name() }

// String returns the function's name and the types of its parameters.
func (k *Kernel) String() string {
	return fmt.Sprintf("%s(%s)", k.Name(), strings.Join(k.compiled.Params(), ", "))
}

// WithShared returns the kernel with so many bytes in its extern __shared__ array,
// as the third value in CUDA's <<<grid, block, bytes>>>.
func (k *Kernel) WithShared(bytes int) *Kernel { return &Kernel{k.compiled, bytes} }

// Launch runs the kernel. A pointer parameter takes a tensor of the matching type,
// or nil, and any other a Go number or bool.
//
// The kernel sees every tensor in row-major order, whatever its layout, and may
// write to those whose pointers are not const. Nothing checks its indexing, and a
// stray access can end the use of the GPU for this process.
func (k *Kernel) Launch(grid, block Dim3, args ...any) {
	var tensors []*Tensor
	for _, arg := range args {
		if t, ok := arg.(*Tensor); ok {
			tensors = append(tensors, t)
		}
	}
	c := beginWith(k.Name(), nil, tensors...)
	defer c.end()
	params := k.compiled.Params()
	if len(args) != len(params) {
		c.failf("%v takes %d arguments, got %d", k, len(params), len(args))
	}
	encoded := make([][]byte, len(args))
	views, changed := make([]kernels.View, len(args)), make([]bool, len(args))
	var written, seen []*Tensor
	for i, param := range params {
		p := parseCParam(param)
		t, _ := args[i].(*Tensor)
		switch {
		case !p.pointer:
			encoded[i] = c.encodeScalar(i, p, args[i])
		case t != nil:
			dense := c.pointee(i, p, t)
			views[i], changed[i] = dense.view(), !p.constant
			if !p.constant {
				written, seen = append(written, t), append(seen, dense)
			}
		case args[i] != nil && args[i] != any(t):
			c.failf("argument %d is %s and needs a tensor, got %T", i+1, param, args[i])
		}
	}
	blocks, threads := c.extent(grid), c.extent(block)
	if err := k.compiled.Check(blocks, threads, k.sharedBytes); err != nil {
		c.failf("%v", err)
	}
	c.working()
	backend.Call(views, changed, func(addrs []kernels.Addr) error {
		for i, addr := range addrs {
			if encoded[i] == nil {
				encoded[i] = binary.LittleEndian.AppendUint64(nil, uint64(addr))
			}
		}
		return k.compiled.Launch(blocks, threads, k.sharedBytes, encoded)
	})
	for i, t := range written {
		if seen[i].store != t.store {
			copyInto(t, seen[i])
		}
		t.store.wrote(false)
	}
	c.reportEdit(written...)
}

func (c *call) extent(d Dim3) [3]int {
	if min(d.X, d.Y, d.Z) < 0 {
		c.failf("sizes cannot be negative, got %+v", d)
	}
	return [3]int{max(d.X, 1), max(d.Y, 1), max(d.Z, 1)}
}

// A cParam is the type of a kernel's parameter.
type cParam struct {
	text, base        string
	pointer, constant bool
}

func parseCParam(text string) cParam {
	pointee, _, pointer := strings.Cut(text, "*")
	p := cParam{text: text, pointer: pointer}
	var words []string
	for word := range strings.FieldsSeq(pointee) {
		if word == "const" {
			p.constant = true
		} else if word != "volatile" {
			words = append(words, word)
		}
	}
	p.base = strings.Join(words, " ")
	return p
}

// cScalars gives the Go type that lies in memory as each C type does.
var cScalars = map[string]any{
	"bool": false, "float": float32(0), "double": float64(0),
	"char": int8(0), "signed char": int8(0), "unsigned char": uint8(0), "short": int16(0), "unsigned short": uint16(0),
	"int": int32(0), "unsigned": uint32(0), "unsigned int": uint32(0),
	"long": int64(0), "long long": int64(0), "int64_t": int64(0),
	"unsigned long": uint64(0), "unsigned long long": uint64(0), "size_t": uint64(0),
}

// cElements lists the C types through which a kernel may see each kind of tensor.
var cElements = map[DType][]string{
	Float32:  {"float", "float2", "float4"},
	BFloat16: {"__nv_bfloat16", "__nv_bfloat162", "nv_bfloat16", "unsigned short"},
	Int64:    {"long long", "long", "int64_t", "unsigned long long", "unsigned long"},
	Bool:     {"bool", "unsigned char"},
}

func (c *call) pointee(i int, p cParam, t *Tensor) *Tensor {
	if names := cElements[t.dtype]; p.base != "void" && !slices.Contains(names, p.base) {
		c.failf("argument %d is %s, but a tensor of %v needs %s *", i+1, p.text, t.dtype, names[0])
	}
	if !p.constant && t.repeats() {
		c.failf("argument %d is an expanded tensor, whose elements share memory; Clone it, or make the pointer const", i+1)
	}
	return c.contiguous(t, t.dtype)
}

func (c *call) encodeScalar(i int, p cParam, arg any) []byte {
	model, ok := cScalars[p.base]
	if !ok {
		c.failf("parameter %d has type %s; only pointers, numbers and bool can be passed", i+1, p.text)
	}
	from, to := reflect.ValueOf(arg), reflect.TypeOf(model)
	if arg == nil || !from.CanConvert(to) {
		c.failf("argument %d is %s, got %T", i+1, p.text, arg)
	}
	value := from.Convert(to)
	changed := !value.Convert(from.Type()).Equal(from) || from.CanInt() && from.Int() < 0 && value.CanUint()
	if changed && !value.CanFloat() {
		c.failf("argument %d is %s, which cannot hold %v", i+1, p.text, arg)
	}
	encoded, err := binary.Append(nil, binary.LittleEndian, value.Interface())
	if err != nil {
		c.failf("argument %d: %v", i+1, err)
	}
	return encoded
}

// DevicePointer waits for the device and returns the address of t's first element,
// for use with another CUDA binding. It is good while t is reachable.
// As t may be written through it, a Backward that needs t's old values fails.
func (t *Tensor) DevicePointer() uint64 {
	c := begin("DevicePointer", t)
	defer c.end()
	Synchronize()
	t.store.wrote(false)
	return uint64(backend.Real(t.view().Addr))
}
