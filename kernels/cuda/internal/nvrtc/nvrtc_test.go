package nvrtc

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"kiln/kernels/cuda/internal/library"
)

func open(t *testing.T) *Compiler {
	t.Helper()
	c, err := Open(13000)
	if errors.Is(err, library.ErrNotFound) {
		t.Skip("needs NVRTC, which comes with a GPU toolkit")
	} else if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestKernelsAndTheirParameters(t *testing.T) {
	program, err := open(t).Compile("cell", "\ufeff"+`#include <stdint.h>
#include <cuda_runtime.h>
#include <cuda_bf16.h>
typedef float real;
// __global__ void commented(int)
extern "C" __global__ void plain(const real* __restrict__ x, float* y, const int n, int64_t step) { y[0] = INFINITY; }
__global__ void mangled(__nv_bfloat16* x, bool flag, size_t n) { printf("%d", flag); }
namespace space { __global__ void none() {} }
template <class T> __global__ void generic(const T* x, T y) {}
template __global__ void generic<double>(const double*, double);
`, 90)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, k := range program.Kernels {
		got = append(got, fmt.Sprintf("%s(%s)", k.Name, strings.Join(k.Params, ", ")))
	}
	want := "generic<double>(const double *, double); mangled(__nv_bfloat16 *, bool, unsigned long); plain(const float *, float *, int, long long); space::none()"
	if strings.Join(got, "; ") != want {
		t.Errorf("got  %s\nwant %s", strings.Join(got, "; "), want)
	}
	if !strings.HasPrefix(string(program.Cubin), "\x7fELF") {
		t.Error("the cubin is not an ELF file")
	}
}

func TestErrorsPointAtTheSource(t *testing.T) {
	c := open(t)
	for source, want := range map[string]string{
		"__global__ void f() {\n\n  missing = 1;\n}": `In [3] $1:3: error: identifier "missing" is undefined`,
		"\r\n#include <nothing.h>\r\n":               "In [3] $1:2: catastrophic error",
		"__device__ int f() { return 1; }":           "In [3] $1: no __global__ function",
		"a\x00":                                      "In [3] $1: the source holds a NUL",
	} {
		_, err := c.Compile("In [3] $1", source, 80)
		if err == nil || !strings.HasPrefix(err.Error(), want) || strings.Contains(err.Error(), "compilation of") {
			t.Errorf("%q: got %v, want %s", source, err, want)
		}
	}
}

func TestDescribe(t *testing.T) {
	for _, c := range []struct{ symbol, signature, want string }{
		{"_Z5scalePKfPfi", "", "{scale _Z5scalePKfPfi [const float * float * int]}"},
		{"fill", "_Z14kiln_signatureIFvPxdEEvv", "{fill fill [long long * double]}"},
	} {
		if got, err := describe(c.symbol, c.signature); err != nil || fmt.Sprint(got) != c.want {
			t.Errorf("got %v, %v, want %s", got, err, c.want)
		}
	}
	if _, err := describe("fill", ""); err == nil {
		t.Error("a kernel with no signature was described")
	}
}
